#include "event/operation.h"

#include "walferry/v1/event.pb-c.h"

const Operation operations[OP_LIMIT] = {
    [OP_INSERT] = {"insert", ROLE_TABLE, KEY_OF_ROW, .is_row = true, .is_counted = true},
    [OP_UPDATE] = {"update", ROLE_TABLE, KEY_OF_ROW, .is_row = true, .is_counted = true},
    [OP_DELETE] = {"delete", ROLE_TABLE, KEY_OF_ROW, .is_row = true, .is_counted = true},
    [OP_TRUNCATE] = {"truncate", ROLE_TABLE, KEY_OF_TABLE, .to_every_partition = true,
                     .is_counted = true},
    [OP_TRUNCATE_PARTITION] = {"truncate_partition", ROLE_TABLE, KEY_OF_TABLE,
                               .to_every_partition = true, .is_counted = true},
    [OP_READ] = {"read", ROLE_TABLE, KEY_OF_ROW, .is_row = true},
    [OP_SNAPSHOT_START] = {"snapshot_start", ROLE_TABLE, KEY_OF_TABLE, .to_every_partition = true},
    [OP_SNAPSHOT_END] = {"snapshot_end", ROLE_TABLE, KEY_OF_TABLE, .to_every_partition = true},
    [OP_NOTIFY] = {"notify", ROLE_NOTIFY, KEY_OF_NAME, .is_counted = true},
    [OP_MESSAGE] = {"message", ROLE_MESSAGES, KEY_OF_NAME, .is_counted = true,
                    .details = "message"},
    [OP_SCHEMA] = {"schema", ROLE_SCHEMAS, KEY_OF_TABLE, .details = "table_schema"},
    [OP_REWRITE] = {"rewrite", ROLE_SCHEMAS, KEY_OF_TABLE, .is_counted = false},
    [OP_COMMIT] = {"commit", ROLE_TRANSACTIONS, KEY_OF_EVENT, .details = "transaction"},
    /* A stub takes the topic and the key of the event that it stands for. */
    [OP_LARGE] = {"large", ROLE_TABLE, KEY_NONE, .is_carrier = true, .details = "large"},
    [OP_PIECE] = {"piece", ROLE_LARGE, KEY_NONE, .is_carrier = true, .details = "piece"},
    [OP_HEARTBEAT] = {"heartbeat", ROLE_HEARTBEAT, KEY_OF_TABLE, .is_counted = false},
};

const char *op_name(uint64_t number)
{
    return number < OP_LIMIT ? operations[number].name : NULL;
}

bool op_from_name(Bytes name, Op *op)
{
    for (size_t i = OP_INSERT; i < OP_LIMIT; i++) {
        if (bytes_equal(name, bytes_of(operations[i].name))) {
            *op = (Op)i;
            return true;
        }
    }
    return false;
}

const ProtobufCFieldDescriptor *op_details_field(Op op)
{
    if (operations[op].details == NULL)
        return NULL;
    return protobuf_c_message_descriptor_get_field_by_name(&walferry__v1__event__descriptor,
                                                           operations[op].details);
}
