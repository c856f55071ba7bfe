#include "event/op_names.h"

static const char *const names[] = {
    [OP_INSERT] = "insert",
    [OP_UPDATE] = "update",
    [OP_DELETE] = "delete",
    [OP_TRUNCATE] = "truncate",
    [OP_TRUNCATE_PARTITION] = "truncate_partition",
    [OP_READ] = "read",
    [OP_SNAPSHOT_START] = "snapshot_start",
    [OP_SNAPSHOT_END] = "snapshot_end",
    [OP_NOTIFY] = "notify",
    [OP_MESSAGE] = "message",
    [OP_SCHEMA] = "schema",
    [OP_REWRITE] = "rewrite",
    [OP_COMMIT] = "commit",
    [OP_LARGE] = "large",
    [OP_PIECE] = "piece",
};

const char *op_name(uint64_t number)
{
    return number < LENGTH_OF(names) ? names[number] : NULL;
}

bool op_from_name(Bytes name, Op *op)
{
    for (size_t i = OP_INSERT; i < LENGTH_OF(names); i++) {
        if (bytes_equal(name, bytes_of(names[i]))) {
            *op = (Op)i;
            return true;
        }
    }
    return false;
}
