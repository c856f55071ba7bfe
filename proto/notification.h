/*
 * A relayed notification, as the content of a transactional logical message with the prefix
 * "walferry". It is stored in WAL, so a later release must still read it.
 *
 *     version (1 byte) | flags (1 byte) | pid (4 bytes, big-endian) | channel | 0 | payload
 *
 * Plain SQL can build it, for servers that load no library. So can any role: a reader trusts
 * nothing here, and must still check the text's encoding.
 */
#ifndef WALFERRY_NOTIFICATION_H
#define WALFERRY_NOTIFICATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define NOTIFICATION_PREFIX "walferry"

enum {
    NOTIFICATION_VERSION = 1,
    NOTIFICATION_HEADER_SIZE = 6,
    /* NAMEDATALEN - 1 characters, which may have grown on their way to UTF-8. */
    NOTIFICATION_MAX_CHANNEL = 63 * 4,
    NOTIFICATION_MAX_PAYLOAD = 64 * 1024 * 1024
};

/* Any other message is matched by this much of its prefix, and rejected if there is more. */
#define MESSAGE_MAX_PREFIX 8192
#define MESSAGE_PREFIX_TOO_LONG "a message's prefix is longer than 8192 bytes"

enum {
    NOTIFICATION_NATIVE = 1, /* it copies a NOTIFY, so listeners on a standby hear it */
    NOTIFICATION_BYTEA = 2,  /* the payload is not text */
    NOTIFICATION_UTF8 = 4,   /* text is UTF-8, whatever the database's encoding */
    NOTIFICATION_FLAGS = 7
};

/* Points into the content that it was read from. */
typedef struct WalNotification {
    uint8_t flags;
    uint32_t pid;
    const char *channel;
    const char *payload; /* not terminated */
    size_t payload_size;
} WalNotification;

static inline size_t notification_size(const WalNotification *notification)
{
    return NOTIFICATION_HEADER_SIZE + strlen(notification->channel) + 1 +
           notification->payload_size;
}

/* `out` has room for notification_size() bytes. */
static inline void notification_write(const WalNotification *notification, char *out)
{
    size_t channel_size = strlen(notification->channel) + 1;

    *out++ = NOTIFICATION_VERSION;
    *out++ = (char)notification->flags;
    for (int shift = 24; shift >= 0; shift -= 8)
        *out++ = (char)(notification->pid >> shift);
    memcpy(out, notification->channel, channel_size);
    memcpy(out + channel_size, notification->payload, notification->payload_size);
}

/* Returns NULL, or what is wrong with the content. */
static inline const char *notification_read(const char *content, size_t size,
                                            WalNotification *notification)
{
    const uint8_t *header = (const uint8_t *)content;
    const char *channel_end;

    if (size <= NOTIFICATION_HEADER_SIZE)
        return "a notification is cut short";
    if (header[0] != NOTIFICATION_VERSION || (header[1] & ~NOTIFICATION_FLAGS) != 0)
        return "a notification has an unknown version or flag";
    notification->flags = header[1];
    notification->pid = 0;
    for (int i = 2; i < NOTIFICATION_HEADER_SIZE; i++)
        notification->pid = notification->pid << 8 | header[i];
    notification->channel = content + NOTIFICATION_HEADER_SIZE;
    channel_end = memchr(notification->channel, 0, size - NOTIFICATION_HEADER_SIZE);
    if (channel_end == NULL || channel_end == notification->channel ||
        channel_end - notification->channel > NOTIFICATION_MAX_CHANNEL)
        return "a notification's channel is empty, too long or has no end";
    notification->payload = channel_end + 1;
    notification->payload_size = size - (size_t)(notification->payload - content);
    if (notification->payload_size > NOTIFICATION_MAX_PAYLOAD)
        return "a notification's payload is longer than 64 MB";
    return NULL;
}

/* This is like notification_read(), but also refuses what the stream must not carry. */
static inline const char *notification_accept(bool transactional, const char *content, size_t size,
                                              WalNotification *notification)
{
    const char *problem = notification_read(content, size, notification);

    if (problem != NULL)
        return problem;
    if (!transactional)
        return "a notification is not transactional";
    if (!(notification->flags & NOTIFICATION_BYTEA) &&
        memchr(notification->payload, '\0', notification->payload_size) != NULL)
        return "a notification's text holds a zero byte";
    return NULL;
}

#endif
