/*
 * Declares the checks, and what they share. A check adds its findings to the examination, and fails
 * only if it could not look.
 */
#ifndef WALFERRY_DOCTOR_EXAMINATION_H
#define WALFERRY_DOCTOR_EXAMINATION_H

#include "doctor/findings.h"
#include "postgres/hosting.h"
#include "postgres/slot.h"
#include "source/source.h"

#define SQL_RELOAD "SELECT pg_reload_conf();"

/* This describes an ordinary table or a leaf partition that the selection picks. */
typedef struct ExaminedTable {
    char *name;   /* qualified and quoted for SQL */
    char *schema; /* quoted for SQL */
    char *topic;
    char *columns; /* " (a, b)" if an unreadable table has others that are left out, or NULL */
    bool unlogged;
    bool schema_usable;
    bool readable;
    bool row_security;
    bool keyed;
    bool has_primary_key; /* one that could serve as the replica identity */
    bool full_identity;
    bool toasts; /* it has a column that can be stored out of line */
} ExaminedTable;

typedef struct Examination {
    const Config *config;
    Findings *findings;

    Connection *connection; /* an ordinary one; NULL if the server cannot be reached */
    const Hosting *hosting; /* NULL unless a managed service runs the server */
    Server server;
    Slot slot;
    Source source;
    Buffer role;     /* quoted for SQL */
    Buffer database; /* quoted for SQL */
    bool superuser;
    bool replicates;

    /* These are for the role that copies tables, which snapshot.dsn can name. */
    Connection *copier; /* NULL if that login fails */
    Buffer copy_role;   /* quoted for SQL */

    ExaminedTable *tables; /* in the order of their topics */
    size_t table_count;

    /* After a refusal, the later checks that would only repeat it are left out. */
    bool publication_refused;
    bool rules_refused;
    bool state_readable; /* no finding stands in the way of reading the position */
} Examination;

/* server.c */
bool check_wal_level(Examination *exam, Error *error);
bool check_role(Examination *exam, Error *error);
bool check_capacity(Examination *exam, Error *error);
bool check_wal_limit(Examination *exam, Error *error);
bool check_synchronous(Examination *exam, Error *error);
bool check_standby(Examination *exam, Error *error);
bool check_failover(Examination *exam, Error *error);

/* plugin.c */
bool check_plugin(Examination *exam, Error *error);
bool check_notifications(Examination *exam, Error *error);

/* publication.c */
bool check_publication_usable(Examination *exam, Error *error);
void report_left_out(Examination *exam, const LeftOut *left_out, const char *table);

/* tables.c; the first fills `copier` and `copy_role`, and the second `tables` */
bool check_copy_role(Examination *exam, Error *error);
bool check_tables(Examination *exam, Error *error);
void free_examined_tables(Examination *exam);

/* kafka.c */
bool check_kafka(Examination *exam, Error *error);

/* rules.c */
bool check_rules(Examination *exam, Error *error);

/* registry.c */
bool check_registry(Examination *exam, Error *error);

/* position.c */
bool check_position(Examination *exam, Error *error);

#endif
