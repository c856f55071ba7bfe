/* Chooses the partition of a record that may go to any. */
#ifndef WALFERRY_RECORD_SPREAD_H
#define WALFERRY_RECORD_SPREAD_H

#include <endian.h>

#include "event/event.h"
#include "sink/sink.h"

/* Partitions take turns. But a repeat must meet its first copy, so then the identity chooses. */
static inline int32_t spread_partition(const SinkConfig *config, Topic *topic, EventId id)
{
    uint32_t turn = topic->turn++;
    uint64_t lsn = htole64(id.commit_lsn);

    if (is_at_least_once(config))
        turn = bytes_crc32((Bytes){(const uint8_t *)&lsn, sizeof(lsn)}) + (uint32_t)id.ordinal +
               id.part;
    return (int32_t)(turn % (uint32_t)topic->partitions);
}

#endif
