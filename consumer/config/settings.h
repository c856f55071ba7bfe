/* The declarations of the settings and of the open sections, whose keys are the user's. */
#ifndef WALFERRY_CONFIG_SETTINGS_H
#define WALFERRY_CONFIG_SETTINGS_H

#include "config/config.h"

/* Beside each is the type of its member of Config. */
typedef enum SettingType {
    SETTING_TEXT,     /* char * */
    SETTING_DSN,      /* char * */
    SETTING_PATTERNS, /* char * */
    SETTING_CHOICES,  /* char *: one or more of `choices`, in their order, joined by commas */
    SETTING_CHOICE,   /* int: an index into `choices` */
    SETTING_SWITCH,   /* bool */
    SETTING_COUNT,    /* int64_t */
    SETTING_SIZE,     /* int64_t */
    SETTING_DURATION  /* Millis */
} SettingType;

/* When a daemon that reloads its settings follows a change. */
typedef enum Effect { EFFECT_NEW_SESSION, EFFECT_AT_ONCE, EFFECT_RESTART } Effect;

typedef struct Setting {
    const char *section;
    const char *name;
    size_t offset;       /* in Config */
    const char *initial; /* the default, as a user would write it */
    SettingType type;

    int parts;   /* patterns */
    int64_t min; /* counts, sizes and durations */
    int64_t max;
    const char *const *choices;                    /* ends with NULL */
    bool (*check)(const char *text, Error *error); /* text; optional */

    Effect effect;
    const char *help;
} Setting;

typedef struct OpenSection {
    const char *name;
    size_t offset; /* of its Properties in Config */
    bool (*check)(const char *key, const char *value, Error *error);

    bool names_topics; /* its keys are topics */
    bool keeps_case;   /* of keys, which variables therefore cannot spell */
    int parts;         /* not 0 if the values are patterns */
    bool (*is_secret)(const char *key);
} OpenSection;

/* Each ends with a row whose name is NULL. The rows of a section are adjacent. */
extern const Setting settings[];
extern const OpenSection open_sections[];

/* These ignore letter case, and return NULL for an unknown name. */
const Setting *setting_find(const char *section, const char *name);
const OpenSection *open_section_find(const char *name);

bool section_exists(const char *name);

#endif
