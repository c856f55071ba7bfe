/*
 * Declares the commands, and what several of them share. A command that fails returns false with an
 * error, which main() logs and turns into the exit code.
 */
#ifndef WALFERRY_CLI_COMMANDS_H
#define WALFERRY_CLI_COMMANDS_H

#include "base/lsn.h"
#include "config/load.h"

/* These are the flags that are not settings. Only the commands named beside one accept it. */
typedef struct Options {
    bool adopt;          /* run, init */
    bool from_beginning; /* tail */
    bool exit_at_end;    /* tail --exit */
    bool tombstones;     /* tail */
    const char *topic;   /* tail; NULL if not given */
    bool truncate;       /* snapshot */
    bool key;            /* schema */
    bool repair;         /* verify */
    bool yes;            /* position set, drop */
    bool json;           /* position show, doctor, status, verify */
    bool watch;          /* status */
    bool check;          /* status */
    Lsn lsn;             /* wait, position set; 0 if not given */
    Millis timeout;      /* wait, init, verify; 0 if not given */

    const char *progress_trace; /* run, init; NULL if not given */

    const char **arguments; /* the words after the command's name, if its row allows any */
    size_t argument_count;

    const ConfigSources *sources; /* of the settings, for a command that reads them again */
} Options;

bool command_run(const Config *config, const Options *options, Error *error);
bool command_init(const Config *config, const Options *options, Error *error);
bool command_watch(const Config *config, const Options *options, Error *error);
bool command_tail(const Config *config, const Options *options, Error *error);
bool command_wait(const Config *config, const Options *options, Error *error);
bool command_snapshot(const Config *config, const Options *options, Error *error);
bool command_verify(const Config *config, const Options *options, Error *error);
bool command_schema(const Config *config, const Options *options, Error *error);
bool command_position_show(const Config *config, const Options *options, Error *error);
bool command_position_set(const Config *config, const Options *options, Error *error);
bool command_drop(const Config *config, const Options *options, Error *error);
bool command_status(const Config *config, const Options *options, Error *error);
bool command_doctor(const Config *config, const Options *options, Error *error);
bool command_config(const Config *config, const Options *options, Error *error);

/* Returns when --timeout runs out if it is counted from now, or NEVER if it is not given. */
Millis timeout_deadline(const Options *options);

/* Writes the text to standard output, and frees it. */
bool print_output(Buffer *text, Error *error) MUST_CHECK;

/* Returns the arguments as one list of table patterns, for free(), or NULL if one is no pattern. */
char *join_table_arguments(const Options *options, Error *error);

/* Runs a command, and shows its progress for as long as it runs. */
bool with_progress(bool (*command)(const Config *, const Options *, Error *), const Config *config,
                   const Options *options, Error *error) MUST_CHECK;

#endif
