/* Checks the settings that hide or shape data against the tables as they are now. */
#ifndef WALFERRY_PRIVACY_AUDIT_H
#define WALFERRY_PRIVACY_AUDIT_H

#include "catalog/catalog.h"
#include "position/state.h"

typedef enum Weight {
    WEIGHT_ADVICE, /* Only `doctor` gives it. */
    WEIGHT_WARNING,
    WEIGHT_REFUSAL
} Weight;

typedef struct Objection {
    const char *id; /* doctor's name for it */
    Weight weight;
    const Error *words; /* which end in the fix */
} Objection;

typedef struct Audit {
    const Config *config;
    const State *state; /* It is only read, and may be absent. */
    Connection *connection;
    const Catalog *catalog;
    const char *publication; /* that the plugin reads through, or NULL */

    /* Each distinct objection comes once. */
    void (*take)(void *context, const Objection *objection);
    void *context;

    /* This gets each table whose chosen key can repeat. It may be NULL. */
    void (*take_repeating_key)(void *context, const Table *table);
} Audit;

/* Fails only if it cannot look. */
bool audit_rules(const Audit *audit, Error *error) MUST_CHECK;

#endif
