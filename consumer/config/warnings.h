/*
 * Finds the settings that are accepted but do not do what they seem to say, and fills in the
 * config's warnings. Call these once every value is settled.
 */
#ifndef WALFERRY_CONFIG_WARNINGS_H
#define WALFERRY_CONFIG_WARNINGS_H

#include "config/config.h"

/* Makes patterns for channels, prefixes and origins also match their capitals as written. */
void patterns_keep_capitals(Config *config);

/* Warns of each setting that is given, and that the others leave without effect. */
void warn_of_idle_settings(Config *config);

#endif
