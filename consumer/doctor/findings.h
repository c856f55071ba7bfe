/* What `doctor` has found, and how to mend each thing. Ids and step kinds are public names. */
#ifndef WALFERRY_DOCTOR_FINDINGS_H
#define WALFERRY_DOCTOR_FINDINGS_H

#include "base/buffer.h"
#include "base/error.h"

typedef enum Severity {
    SEVERITY_ERROR,  /* blocks a start */
    SEVERITY_WARNING /* may do harm later, or could not be checked */
} Severity;

typedef enum StepKind {
    STEP_SQL,         /* one statement, for a superuser in the source database */
    STEP_PRIMARY_SQL, /* one statement for the primary, which may be another server */
    STEP_REPLICATION, /* a command for a replication connection */
    STEP_PARAMETER,   /* name=value, for a managed service's settings of the server */
    STEP_RESTART,     /* of PostgreSQL */
    STEP_SETTING,     /* section.key=value, of walferry */
    STEP_SHELL
} StepKind;

typedef struct Step {
    StepKind kind;
    char *text;
} Step;

typedef struct Finding {
    const char *id;
    Severity severity;
    char *problem;
    char *fix;
    Step *steps; /* the fix, or its first alternative, where that can be spelled out */
    size_t step_count;
    size_t subject_count;
} Finding;

/* All zeroes is an empty list. */
typedef struct Findings {
    Finding **items;
    size_t count;
} Findings;

Finding *findings_add(Findings *findings, const char *id, Severity severity, const char *fix,
                      const char *problem, ...) PRINTF_LIKE(5, 6);

/* Adds a finding from an error whose message ends in its fix. */
Finding *findings_add_error(Findings *findings, const char *id, Severity severity,
                            const Error *error);

/*
 * Adds `subject` to the one finding that all tables or topics with this problem share. The
 * finding's text names the first few of them.
 */
Finding *findings_add_once(Findings *findings, const char *id, Severity severity, const char *fix,
                           const char *problem, const char *subject);

/* Returns NULL if no finding has this id. */
Finding *findings_find(const Findings *findings, const char *id);

/* A step that the finding has already is left out. */
void finding_add_step(Finding *finding, StepKind kind, const char *format, ...) PRINTF_LIKE(3, 4);

size_t findings_count(const Findings *findings, Severity severity);

void findings_print_text(const Findings *findings, Buffer *out);
void findings_print_json(const Findings *findings, Buffer *out);

void findings_free(Findings *findings);

#endif
