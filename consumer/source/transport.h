/*
 * A transport fetches a plugin's messages from the slot, and moves the slot when it is told to.
 *
 * It is opened by the publishing thread, and then used only by the reading thread.
 */
#ifndef WALFERRY_SOURCE_TRANSPORT_H
#define WALFERRY_SOURCE_TRANSPORT_H

#include "source/connection.h"
#include "source/plugin.h"

typedef struct Packet {
    /* A message of the plugin, inside `memory`, which the receiver frees with packet_free(). */
    Bytes message;
    void *memory;
    bool ends_transaction;

    /* Or, with no message: every transaction whose commit starts before this has been passed on. */
    Lsn progress;
} Packet;

typedef enum ReadResult { READ_PACKET, READ_NOTHING, READ_FAILED } ReadResult;

typedef struct Feed Feed;

struct Feed {
    /* Gives a packet that has already arrived. */
    ReadResult (*read)(Feed *feed, Packet *packet, Error *error);

    /*
     * Does what is due, then sleeps until `wake_fd` is readable or there may be more to do. Unless
     * `wants_input`, what the server sends is left in the socket.
     */
    bool (*wait)(Feed *feed, int wake_fd, bool wants_input, Error *error);

    /* Confirms `stored` one last time, and releases the slot. */
    bool (*finish)(Feed *feed, Error *error);

    void (*close)(Feed *feed);

    /* What the sink has stored, and so how far the slot may go. The reading thread raises it. */
    Lsn stored;
};

/* Both take the slot on `connection`, and pass on the transactions that commit after `start`. */
Feed *stream_open(Connection *connection, const char *slot, const Plugin *plugin, Lsn start,
                  Error *error);
Feed *peek_open(Connection *connection, const char *slot, const Plugin *plugin, Lsn start,
                Error *error);

static inline void packet_free(Packet *packet)
{
    PQfreemem(packet->memory);
}

#endif
