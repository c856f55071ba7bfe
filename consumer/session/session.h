/*
 * A session is one hold on a pipeline: the connection with the slot's lock, the sink, and the state
 * as read from it. Nothing in it survives an error; recovery is a new session.
 */
#ifndef WALFERRY_SESSION_SESSION_H
#define WALFERRY_SESSION_SESSION_H

#include "drift/tracker.h"
#include "format/format.h"
#include "position/state.h"
#include "postgres/slot.h"
#include "service/reload.h"
#include "sink/sink.h"
#include "source/source.h"

/* If an update of the publication has left something undone, the next waits this long. */
#define PREPARE_AGAIN_AFTER SECONDS(60)

typedef struct Session {
    const Config *config;
    Reloader *reloader; /* NULL unless the command follows SIGHUP */
    bool will_publish;  /* The command sends records, and not only the state. */
    Connection *connection;
    Sink *sink;
    State state;
    Rulebook rules;
    Tracker tracker;
    bool has_seal;        /* The state's seal has been made from the settings. */
    bool plugin_is_later; /* The plugin is ours, and of a later release than 0.1.0. */
    bool settled;         /* no newer state can be hidden behind an open Kafka transaction */
    Server server;
    Slot slot;
    Source source; /* with the plugin of `slot`, or else the one that a new slot gets */

    /* The earliest time to end this session so that the next one can update the publication. */
    Millis may_prepare_at;
    /* That time has come, and the publication needs an update, so this session is to end. */
    bool must_prepare;
    /* These tables were missing from the publication at the last attempt; see Catalog.additions. */
    uint64_t tried_additions;
    /* The sink has found this topic with fewer partitions than it has had. It may be NULL. */
    const char *shrunk_topic;

    /*
     * These hold the warnings of the two guards that may be unable to check. Each message is empty
     * if its guard could.
     */
    Error history_unchecked;
    Error restore_unchecked;
} Session;

/* The source that these settings make of a slot. `slot_plugin` is empty if there is no slot. */
Source source_of(const Config *config, const char *slot_plugin);

/* Touches no server yet. Always pair it with session_close(). */
void session_open(Session *session, const Config *config);
void session_close(Session *session);

/* Fails, as transient, once reloaded settings or `must_prepare` ask for a new session. */
bool session_check_current(Session *session, Error *error) MUST_CHECK;

/* Returns false, with the error by which a session makes way for one that takes up a change. */
bool session_end_for(const char *change, Error *error);

/* Connects in the way that source.transport asks for. */
bool session_connect(Session *session, Error *error) MUST_CHECK;

/* Gives the state the key of mask.key_file. Reading the state does this by itself. */
bool session_make_seal(Session *session, Error *error) MUST_CHECK;

/* Binds the rules to the tables as they are now. The session's connection must be idle. */
bool session_begin_rules(Session *session, Error *error) MUST_CHECK;

/* Reads the state, or what has been added to it since the last call. */
bool session_read_state(Session *session, Error *error) MUST_CHECK;

/*
 * Does the same for a command that needs a pipeline on the inspected server, and fails if there is
 * none. A request under a mistyped prefix would wait for ever.
 */
bool session_read_pipeline(Session *session, Error *error) MUST_CHECK;

/* Reads `server` and `slot`, and points `source` at the slot's plugin. */
bool session_inspect(Session *session, Error *error) MUST_CHECK;

bool session_prepare_source(Session *session, Error *error) MUST_CHECK;

/* Waits for the transactions that are open, and then reads `server` and `slot` again. */
bool session_create_slot(Session *session, Error *error) MUST_CHECK;

/* Writes the state and commits it, together with whatever has been sent. */
bool session_commit(Session *session, Error *error) MUST_CHECK;

/* Gives a format the numberings of the session's state. */
FieldStore session_field_store(Session *session);

/* Checks that the schema registry answers, if the settings use one. */
bool session_probe_registry(const Session *session, Error *error) MUST_CHECK;

OptionHashes session_hash_options(const Session *session);

/* Points the position at this server, slot and LSN, with this process as its owner. */
bool session_bind(Session *session, Lsn lsn, Error *error) MUST_CHECK;

/*
 * Calls session_bind(), and adds to the state the copies and the drift that are then due. It reads
 * the catalog, which the caller frees.
 */
bool session_begin_at(Session *session, Lsn lsn, TrackingMethod method, Catalog *catalog,
                      Error *error) MUST_CHECK;

/* What this process calls itself in the state. */
uint64_t session_owner_id(void);

#endif
