#include "source/replication_message.h"

#include <endian.h>

#include "base/clock.h"

/* The type byte, then: start, end and time for XLogData; end, time and a flag for a keepalive. */
enum { XLOG_DATA_HEADER = 25, KEEPALIVE_SIZE = 18 };

static uint64_t get_number(const uint8_t *in)
{
    uint64_t number;

    memcpy(&number, in, sizeof(number));
    return be64toh(number);
}

static uint8_t *put_number(uint8_t *out, uint64_t number)
{
    number = htobe64(number);
    memcpy(out, &number, sizeof(number));
    return out + sizeof(number);
}

bool server_message_parse(Bytes bytes, ServerMessage *message)
{
    if (bytes.size >= XLOG_DATA_HEADER && bytes.data[0] == 'w') {
        *message =
            (ServerMessage){.data = {bytes.data + XLOG_DATA_HEADER, bytes.size - XLOG_DATA_HEADER}};
        return true;
    }
    if (bytes.size >= KEEPALIVE_SIZE && bytes.data[0] == 'k') {
        *message = (ServerMessage){.is_keepalive = true,
                                   .wal_end = get_number(bytes.data + 1),
                                   .wants_reply = bytes.data[KEEPALIVE_SIZE - 1] != 0};
        return true;
    }
    return false;
}

void status_message_build(uint8_t *out, Lsn written, Lsn flushed, bool wants_reply)
{
    *out++ = 'r';
    out = put_number(out, written);
    out = put_number(out, flushed);
    out = put_number(out, flushed); /* applied */
    out = put_number(out, (uint64_t)(clock_wall_micros() - POSTGRES_EPOCH_MICROS));
    *out = wants_reply;
}
