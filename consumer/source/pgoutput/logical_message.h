/*
 * What pg_logical_emit_message() wrote, as a notification or a message, by the rules that our own
 * plugin applies in the server. Any role can write one, so none may stop the stream.
 */
#ifndef WALFERRY_SOURCE_PGOUTPUT_LOGICAL_MESSAGE_H
#define WALFERRY_SOURCE_PGOUTPUT_LOGICAL_MESSAGE_H

#include "event/event.h"
#include "event/selection.h"

typedef struct LogicalMessage {
    const char *prefix;
    Bytes content;
    bool transactional;
} LogicalMessage;

/*
 * A reader owns the memory that its latest event points to. The caller sets `selection` and
 * `utf8_database`, and zeroes the rest.
 */
typedef struct MessageReader {
    const Selection *selection;
    bool utf8_database; /* or SQL_ASCII, where valid UTF-8 is taken as that */
    char *name;
    Buffer payload;
    Message message;
} MessageReader;

/* Completes the event. False if the message is not selected, or is malformed and was counted. */
bool logical_message_read(MessageReader *reader, const LogicalMessage *message, Event *event);

void message_reader_free(MessageReader *reader);

#endif
