#include "source/logical_message.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "notification.h"
#include "observe/rejections.h"
#include "pattern.h"
#include "wire.h"

static bool reject(const Event *event, const char *reason)
{
    rejection_note(event->id.commit_lsn, bytes_of(reason));
    return false;
}

static bool select_name(MessageReader *reader, const char *patterns, const char *raw, size_t limit)
{
    char *start = xmemdup(raw, strnlen(raw, limit));

    free(reader->name);
    reader->name = utf8_name(start);
    free(start);
    return pattern_list_matches(patterns, (const char *const *)&reader->name, 1);
}

static bool is_ascii(Bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] >= 0x80)
            return false;
    }
    return true;
}

/* The server converts no message's content, and we cannot. */
static ValueKind kind_of_payload(const MessageReader *reader, uint8_t flags, Bytes payload)
{
    bool meant_as_utf8 = reader->utf8_database || (flags & NOTIFICATION_UTF8) != 0;

    if (flags & NOTIFICATION_BYTEA)
        return VALUE_BYTEA;
    return (meant_as_utf8 ? utf8_is_valid(payload) : is_ascii(payload)) ? VALUE_TEXT
                                                                        : VALUE_RAW_TEXT;
}

static bool read_notification(MessageReader *reader, const LogicalMessage *message, Event *event)
{
    const char *channels = reader->config->notify_channels;
    WalNotification found;
    const char *problem;
    Bytes payload;

    if (pattern_list_is_empty(channels))
        return false;
    problem = notification_accept(message->transactional, (const char *)message->content.data,
                                  message->content.size, &found);
    if (problem != NULL)
        return reject(event, problem);
    if (!select_name(reader, channels, found.channel, NOTIFICATION_MAX_CHANNEL))
        return false;
    payload = (Bytes){(const uint8_t *)found.payload, found.payload_size};
    buffer_reset(&reader->payload);
    buffer_end_at(&reader->payload,
                  wire_put_bytes(buffer_room(&reader->payload, WIRE_MAX_HEADER + payload.size),
                                 kind_of_payload(reader, found.flags, payload), payload.data,
                                 payload.size));
    event->op = OP_NOTIFY;
    event->notification =
        (Notification){bytes_of(reader->name), buffer_bytes(&reader->payload), found.pid};
    return true;
}

bool logical_message_read(MessageReader *reader, const LogicalMessage *message, Event *event)
{
    if (strcmp(message->prefix, NOTIFICATION_PREFIX) == 0)
        return read_notification(reader, message, event);
    if (!select_name(reader, reader->config->message_prefixes, message->prefix, MESSAGE_MAX_PREFIX))
        return false;
    if (strlen(message->prefix) > MESSAGE_MAX_PREFIX)
        return reject(event, MESSAGE_PREFIX_TOO_LONG);
    event->op = OP_MESSAGE;
    event->message = (Message){bytes_of(reader->name), message->content, message->transactional};
    return true;
}

void message_reader_free(MessageReader *reader)
{
    free(reader->name);
    buffer_free(&reader->payload);
}
