/*
 * A session is one hold on a pipeline: the connection with the slot's lock, the sink, and the state
 * as read from it. Nothing in it survives an error; recovery is a new session.
 */
#ifndef WALFERRY_PIPELINE_SESSION_H
#define WALFERRY_PIPELINE_SESSION_H

#include "position/state.h"
#include "service/reload.h"
#include "sink/sink.h"
#include "source/plugin.h"
#include "source/slot.h"

typedef struct Session {
    const Config *config;
    Reloader *reloader; /* NULL unless the command follows SIGHUP */
    Connection *connection;
    Sink *sink;
    State state;
    bool settled; /* no newer state can be hidden behind an open Kafka transaction */
    Server server;
    Slot slot;
    Millis may_prepare_at; /* the plugin again, by way of a new session */
    bool must_prepare;     /* so this session is to end */
} Session;

/* Touches no server yet. Always pair it with session_close(). */
void session_open(Session *session, const Config *config);
void session_close(Session *session);

/* Fails, as transient, once reloaded settings or `must_prepare` ask for a new session. */
bool session_check_current(Session *session, Error *error) MUST_CHECK;

/* Connects in the way that source.transport asks for. */
bool session_connect(Session *session, Error *error) MUST_CHECK;

/* Reads the state, or what has been added to it since the last call. */
bool session_read_state(Session *session, Error *error) MUST_CHECK;

/* Reads `server` and `slot`. */
bool session_inspect(Session *session, Error *error) MUST_CHECK;

/* The slot's as it was last read, or else the one that a new slot gets. */
const Plugin *session_plugin(const Session *session);

bool session_prepare_plugin(Session *session, Error *error) MUST_CHECK;

/* Waits for the transactions that are open, and then reads `server` and `slot` again. */
bool session_create_slot(Session *session, Error *error) MUST_CHECK;

/* Writes the state and commits it, together with whatever has been sent. */
bool session_commit(Session *session, Error *error) MUST_CHECK;

/* Points the position at this server, slot and LSN, with this process as its owner. */
bool session_bind(Session *session, Lsn lsn, Error *error) MUST_CHECK;

/* session_bind(), and the copies that are then due. Reads the catalog, for the caller to free. */
bool session_begin_at(Session *session, Lsn lsn, Catalog *catalog, Error *error) MUST_CHECK;

/* What this process calls itself in the state. */
uint64_t session_owner_id(void);

#endif
