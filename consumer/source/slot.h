/* The replication slot and its lock. Slot names need no quoting: the configuration checks them. */
#ifndef WALFERRY_SOURCE_SLOT_H
#define WALFERRY_SOURCE_SLOT_H

#include "source/server.h"

typedef struct Slot {
    bool exists;
    char plugin[NAME_SIZE]; /* empty for a physical slot */
    uint32_t database_oid;
    char database[NAME_SIZE];
    bool temporary;
    bool synced; /* a copy that a standby keeps of its primary's slot */
    bool failover;
    int active_pid;
    Lsn confirmed;         /* 0 while the slot is being created */
    int64_t held_bytes;    /* the WAL that the server keeps for it */
    bool has_limit;        /* max_slot_wal_keep_size is set, and the slot still holds its WAL */
    int64_t room_bytes;    /* the WAL that can be written before that limit is passed */
    char invalidation[64]; /* why it can no longer be read, or empty */
} Slot;

bool slot_read(Connection *connection, const char *name, Slot *slot, Error *error) MUST_CHECK;

/* "missing", "invalidated", "active" or "idle". */
const char *slot_status_name(const Slot *slot);

/* Waits for the transactions that are open. If that is interrupted, no slot is left. */
bool slot_create(Connection *connection, const char *name, const char *plugin, bool temporary,
                 Error *error) MUST_CHECK;

bool slot_drop(Connection *connection, const char *name, Error *error) MUST_CHECK;

/*
 * Tries the advisory lock that lets one process at a time act for the slot. It lasts as long as the
 * connection, which from then on the server ends if it is silent for source.timeout.
 */
bool slot_try_lock(Connection *connection, const char *name, bool *locked, Error *error) MUST_CHECK;

/* The server process that holds that lock, or 0. */
bool slot_find_lock_holder(Connection *connection, const char *name, int *pid,
                           Error *error) MUST_CHECK;

/* Whether the server would not decode because of its WAL level, or its primary's. */
bool slot_refused_for_level(const Error *error);

/* Adds the fix to an error from creating or reading a slot, where one is known. Returns false. */
bool slot_explain_failure(const Connection *connection, Error *error);

#endif
