/* The declarations of the flags. */
#ifndef WALFERRY_CLI_ARGUMENTS_FLAGS_H
#define WALFERRY_CLI_ARGUMENTS_FLAGS_H

#include "cli/arguments.h"

/* The first four set the member of Invocation at `offset`, whose type is beside them. */
typedef enum FlagType {
    FLAG_SWITCH,   /* bool */
    FLAG_TEXT,     /* const char * */
    FLAG_LSN,      /* Lsn */
    FLAG_DURATION, /* Millis */
    FLAG_SETTING,  /* overrides `setting`; with "on" if the flag takes no value */
    FLAG_SET       /* overrides the setting that its value names */
} FlagType;

typedef struct Flag {
    const char *name;
    const char *value; /* as help shows it; NULL if the flag takes none */
    FlagType type;
    const char *help;

    size_t offset;
    const char *setting;
    const char *short_name;
    const char *commands; /* with ", " between them; NULL for all */
} Flag;

/* Ends with a row whose name is NULL. */
extern const Flag flags[];

/* By its long or its short name. NULL if there is none. */
const Flag *flag_find(const char *name);

bool flag_applies_to(const Flag *flag, const Command *command);

/* `value` is NULL for a flag that takes none. */
bool flag_store(const Flag *flag, const char *value, Invocation *invocation,
                Error *error) MUST_CHECK;

#endif
