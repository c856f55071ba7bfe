/* The messages of the streaming replication protocol, as they travel inside CopyData. */
#ifndef WALFERRY_SOURCE_REPLICATION_MESSAGE_H
#define WALFERRY_SOURCE_REPLICATION_MESSAGE_H

#include "base/buffer.h"
#include "base/lsn.h"

#define STATUS_MESSAGE_SIZE 34

typedef struct ServerMessage {
    bool is_keepalive;
    Bytes data;       /* XLogData: what the plugin wrote */
    Lsn wal_end;      /* keepalive: how far the server has decoded */
    bool wants_reply; /* keepalive */
} ServerMessage;

bool server_message_parse(Bytes bytes, ServerMessage *message) MUST_CHECK;

/* A standby status update. The slot moves to `flushed`, unless that is 0. */
void status_message_build(uint8_t *out, Lsn written, Lsn flushed, bool wants_reply);

#endif
