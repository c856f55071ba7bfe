/*
 * settings.h
 *		The fixed settings under which values and type names are printed.
 */
#ifndef WALFERRY_SETTINGS_H
#define WALFERRY_SETTINGS_H

typedef struct FixedSettings
{
	int nest_level; /* 0 while the caller's own settings are in force */
} FixedSettings;

/* Takes effect until settings_restore(), and costs nothing the second time. */
extern void settings_fix(FixedSettings *settings);

/* Must be called before the transaction ends. After an error, its abort does the same. */
extern void settings_restore(FixedSettings *settings);

#endif
