/*
 * Declares the settings, and the open sections, whose keys the user chooses. The functions parse,
 * print and compare a setting's member of Config according to its declaration.
 */
#ifndef WALFERRY_CONFIG_SETTINGS_H
#define WALFERRY_CONFIG_SETTINGS_H

#include "base/buffer.h"
#include "config/config.h"

/* Beside each type of setting is the C type of its member of Config. */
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

/* This says when a change takes effect in a daemon that reloads its settings. */
typedef enum ReloadEffect { EFFECT_NEW_SESSION, EFFECT_AT_ONCE, EFFECT_RESTART } ReloadEffect;

typedef struct Setting {
    const char *section;
    const char *name;
    size_t offset;       /* in Config */
    const char *initial; /* the default, as a user would write it */
    SettingType type;

    int parts;   /* for patterns: the most parts that a name has */
    int64_t min; /* for counts, sizes and durations */
    int64_t max;
    const char *const *choices;                    /* ends with NULL */
    bool (*check)(const char *text, Error *error); /* for text; may be NULL */
    bool is_secret;                                /* for text, which is then never shown */

    ReloadEffect effect;
    const char *help;
} Setting;

typedef struct OpenSection {
    const char *name;
    size_t offset; /* of its Properties in Config */
    bool (*check)(const char *key, const char *value, Error *error);

    bool names_topics; /* its keys are topics */
    bool keeps_case;   /* Its keys keep their letter case, so variables cannot spell them. */
    int parts;         /* not 0 if the values are patterns */
    bool (*is_secret)(const char *key);
} OpenSection;

/* Each table ends with a row whose name is NULL. The rows of a section are adjacent. */
extern const Setting settings[];
extern const OpenSection open_sections[];

/* These ignore letter case, and return NULL for an unknown name. */
const Setting *setting_find(const char *section, const char *name);
const OpenSection *open_section_find(const char *name);

bool section_exists(const char *name);

/* Like strchr(), this returns what only the owner of a changeable Config may change. */
Properties *open_section_properties(const OpenSection *section, const Config *config);

/* Returns a copy of the name in lower case, for free(). */
char *name_in_lower_case(const char *name);

/* Stores the value in the setting's member, which on failure keeps its old value. */
bool setting_parse(const Setting *setting, const char *text, Config *config,
                   Error *error) MUST_CHECK;

/* Adds the setting's value as text, with secrets masked. */
void setting_print(const Setting *setting, const Config *config, Buffer *out);

/* Says in a few words which values the setting accepts. */
void setting_describe(const Setting *setting, Buffer *out);

bool setting_is_same(const Setting *setting, const Config *a, const Config *b);

void setting_free(const Setting *setting, Config *config);

#endif
