/*
 * Parses walferry.v1.Event. An Event holds its values encoded, so they are left where they lie;
 * protobuf-c would unpack each one only for it to be packed again.
 */
#include "event/op_names.h"
#include "format/field_numbers.h"
#include "format/record_parsers.h"
#include "wire.h"

/* What a message held under one field number. */
typedef struct Slot {
    uint64_t number; /* the last occurrence, which is the one that counts */
    Bytes bytes;
    size_t count;    /* of occurrences */
    WireReader rest; /* from the first occurrence on */
} Slot;

/* Each message's wire types by field number. A field that is not listed is a varint. */
static const WireType event_types[EVENT_KEY_LEAF + 1] = {
    [EVENT_SCHEMA] = WIRE_BYTES,       [EVENT_TABLE] = WIRE_BYTES,
    [EVENT_LEAF_SCHEMA] = WIRE_BYTES,  [EVENT_LEAF_TABLE] = WIRE_BYTES,
    [EVENT_COMMIT_LSN] = WIRE_FIXED64, [EVENT_COMMIT_TIME] = WIRE_FIXED64,
    [EVENT_ORIGIN] = WIRE_BYTES,       [EVENT_KEY] = WIRE_BYTES,
    [EVENT_BEFORE] = WIRE_BYTES,       [EVENT_AFTER] = WIRE_BYTES,
    [EVENT_OLD_KEY] = WIRE_BYTES,      [EVENT_NEW_KEY] = WIRE_BYTES,
    [EVENT_NOTIFICATION] = WIRE_BYTES, [EVENT_MESSAGE] = WIRE_BYTES,
    [EVENT_TABLE_SCHEMA] = WIRE_BYTES, [EVENT_TRANSACTION] = WIRE_BYTES,
    [EVENT_LARGE] = WIRE_BYTES,        [EVENT_PIECE] = WIRE_BYTES,
};
static const WireType column_types[COLUMN_VALUE + 1] = {
    [COLUMN_NAME] = WIRE_BYTES, [COLUMN_VALUE] = WIRE_BYTES};
static const WireType notification_types[NOTIFICATION_PID + 1] = {
    [NOTIFICATION_CHANNEL] = WIRE_BYTES, [NOTIFICATION_PAYLOAD] = WIRE_BYTES};
static const WireType message_types[MESSAGE_TRANSACTIONAL + 1] = {
    [MESSAGE_PREFIX] = WIRE_BYTES, [MESSAGE_CONTENT] = WIRE_BYTES};
static const WireType schema_types[SCHEMA_REPLICA_IDENTITY + 1] = {
    [SCHEMA_COLUMNS] = WIRE_BYTES, [SCHEMA_KEY] = WIRE_BYTES};
static const WireType column_schema_types[COLUMN_SCHEMA_GENERATED + 1] = {
    [COLUMN_SCHEMA_NAME] = WIRE_BYTES, [COLUMN_SCHEMA_TYPE] = WIRE_BYTES};
static const WireType summary_types[SUMMARY_TABLES + 1] = {[SUMMARY_TABLES] = WIRE_BYTES};
static const WireType count_types[COUNT_EVENTS + 1] = {
    [COUNT_SCHEMA] = WIRE_BYTES, [COUNT_TABLE] = WIRE_BYTES};
static const WireType large_types[LARGE_CRC32 + 1] = {
    [LARGE_TOPIC] = WIRE_BYTES, [LARGE_CRC32] = WIRE_FIXED32};
static const WireType piece_types[PIECE_DATA + 1] = {[PIECE_DATA] = WIRE_BYTES};

/* Fills `count` slots, by field number. Higher numbers are a later release's, and are skipped. */
static bool read_slots(Bytes message, const WireType *types, Slot *slots, size_t count)
{
    WireReader reader = wire_reader(message.data, message.size);
    WireField field;

    memset(slots, 0, count * sizeof(*slots));
    for (WireReader before = reader; wire_next(&reader, &field); before = reader) {
        Slot *slot;

        if (field.number >= count)
            continue;
        if (field.type != types[field.number])
            return false;
        slot = &slots[field.number];
        slot->number = field.value;
        slot->bytes = (Bytes){field.data, field.size};
        if (slot->count++ == 0)
            slot->rest = before;
    }
    return !reader.malformed;
}

/* Steps through a repeated field. Call it slots[number].count times. */
static Bytes next_item(Slot *slots, uint32_t number)
{
    WireField field;

    while (wire_next(&slots[number].rest, &field)) {
        if (field.number == number)
            return (Bytes){field.data, field.size};
    }
    return (Bytes){0};
}

/*
 * Copies a name, to give it a terminator. record->text was reserved to the size of the record and
 * never moves: each name is copied once, and its tag makes up for its terminator. Empty names,
 * which may have no tag, share the first byte.
 */
static bool read_name(ParsedRecord *record, Bytes bytes, char **name)
{
    *name = (char *)record->text.data;
    if (bytes.size == 0)
        return true;
    *name += record->text.size;
    buffer_add(&record->text, bytes.data, bytes.size);
    buffer_add_char(&record->text, '\0');
    return strlen(*name) == bytes.size;
}

/* An operation fills each buffer with one array, so it is aligned and does not move either. */
static void *reserve_array(Buffer *buffer, size_t count, size_t size)
{
    return buffer_room(buffer, count * size);
}

static bool read_field(ParsedRecord *record, Bytes message, Field *field, Column *column)
{
    Slot slots[LENGTH_OF(column_types)];

    if (!read_slots(message, column_types, slots, LENGTH_OF(slots)))
        return false;
    *column = (Column){.name_length = slots[COLUMN_NAME].bytes.size};
    *field = (Field){column, slots[COLUMN_VALUE].bytes};
    return field->value.size > 0 && read_name(record, slots[COLUMN_NAME].bytes, &column->name);
}

static bool read_rows(ParsedRecord *record, Slot *slots)
{
    Event *event = &record->event;
    Row *rows[] = {&event->key, &event->before, &event->after, &event->old_key, &event->new_key};
    size_t total = 0;
    Field *field;
    Column *column;

    for (uint32_t number = EVENT_KEY; number <= EVENT_NEW_KEY; number++)
        total += slots[number].count;
    field = reserve_array(&record->items, total, sizeof(*field));
    column = reserve_array(&record->columns, total, sizeof(*column));
    for (uint32_t number = EVENT_KEY; number <= EVENT_NEW_KEY; number++) {
        *rows[number - EVENT_KEY] = (Row){field, slots[number].count};
        for (size_t i = 0; i < slots[number].count; i++) {
            if (!read_field(record, next_item(slots, number), field++, column++))
                return false;
        }
    }
    return true;
}

static bool read_notification(Bytes message, Notification *notification)
{
    Slot slots[LENGTH_OF(notification_types)];

    if (!read_slots(message, notification_types, slots, LENGTH_OF(slots)))
        return false;
    *notification =
        (Notification){slots[NOTIFICATION_CHANNEL].bytes, slots[NOTIFICATION_PAYLOAD].bytes,
                       (uint32_t)slots[NOTIFICATION_PID].number};
    return true;
}

static bool read_message(Bytes encoded, Message *message)
{
    Slot slots[LENGTH_OF(message_types)];

    if (!read_slots(encoded, message_types, slots, LENGTH_OF(slots)))
        return false;
    *message = (Message){slots[MESSAGE_PREFIX].bytes, slots[MESSAGE_CONTENT].bytes,
                         slots[MESSAGE_TRANSACTIONAL].number != 0};
    return true;
}

static bool read_column_schema(ParsedRecord *record, Bytes message, Column *column)
{
    Slot slots[LENGTH_OF(column_schema_types)];

    if (!read_slots(message, column_schema_types, slots, LENGTH_OF(slots)))
        return false;
    column->name_length = slots[COLUMN_SCHEMA_NAME].bytes.size;
    column->not_null = slots[COLUMN_SCHEMA_NOT_NULL].number != 0;
    column->generated = slots[COLUMN_SCHEMA_GENERATED].number != 0;
    return read_name(record, slots[COLUMN_SCHEMA_NAME].bytes, &column->name) &&
           read_name(record, slots[COLUMN_SCHEMA_TYPE].bytes, &column->type);
}

static bool find_column(const Table *table, Bytes name, uint32_t *index)
{
    for (*index = 0; *index < table->column_count; ++*index) {
        if (bytes_equal(name, bytes_of(table->columns[*index].name)))
            return true;
    }
    return false;
}

static bool read_table_schema(ParsedRecord *record, Bytes message)
{
    /* PostgreSQL's limit on columns, which here bounds the search for the key's. */
    enum { MAX_COLUMNS = 1600 };
    Slot slots[LENGTH_OF(schema_types)];
    Table *table = &record->table;

    if (!read_slots(message, schema_types, slots, LENGTH_OF(slots)) ||
        slots[SCHEMA_COLUMNS].count > MAX_COLUMNS)
        return false;
    if (slots[SCHEMA_REPLICA_IDENTITY].number <= IDENTITY_NOTHING)
        table->identity = (ReplicaIdentity)slots[SCHEMA_REPLICA_IDENTITY].number;
    table->column_count = slots[SCHEMA_COLUMNS].count;
    table->columns = reserve_array(&record->columns, table->column_count, sizeof(Column));
    for (size_t i = 0; i < table->column_count; i++) {
        if (!read_column_schema(record, next_item(slots, SCHEMA_COLUMNS), &table->columns[i]))
            return false;
    }
    table->key_count = slots[SCHEMA_KEY].count;
    table->key = reserve_array(&record->items, table->key_count, sizeof(uint32_t));
    for (size_t i = 0; i < table->key_count; i++) {
        if (!find_column(table, next_item(slots, SCHEMA_KEY), &table->key[i]))
            return false;
    }
    return true;
}

static bool read_table_count(ParsedRecord *record, Bytes message, TableCount *count)
{
    Slot slots[LENGTH_OF(count_types)];
    char *schema;
    char *table;

    if (!read_slots(message, count_types, slots, LENGTH_OF(slots)) ||
        !read_name(record, slots[COUNT_SCHEMA].bytes, &schema) ||
        !read_name(record, slots[COUNT_TABLE].bytes, &table))
        return false;
    *count = (TableCount){schema, table, slots[COUNT_EVENTS].number};
    return true;
}

static bool read_summary(ParsedRecord *record, Bytes message)
{
    Slot slots[LENGTH_OF(summary_types)];
    TableCount *tables;
    size_t count;

    if (!read_slots(message, summary_types, slots, LENGTH_OF(slots)))
        return false;
    count = slots[SUMMARY_TABLES].count;
    tables = reserve_array(&record->items, count, sizeof(*tables));
    record->event.summary = (Summary){slots[SUMMARY_EVENTS].number, tables, count};
    for (size_t i = 0; i < count; i++) {
        if (!read_table_count(record, next_item(slots, SUMMARY_TABLES), &tables[i]))
            return false;
    }
    return true;
}

static bool read_large(ParsedRecord *record, Bytes message)
{
    Slot slots[LENGTH_OF(large_types)];
    char *topic;

    /* librdkafka would take a negative offset for one of its own, such as "the end". */
    if (!read_slots(message, large_types, slots, LENGTH_OF(slots)) ||
        !read_name(record, slots[LARGE_TOPIC].bytes, &topic) ||
        slots[LARGE_OFFSET].number > INT64_MAX)
        return false;
    record->event.large = (LargeRecord){
        .topic = topic,
        .offset = (int64_t)slots[LARGE_OFFSET].number,
        .pieces = (uint32_t)slots[LARGE_PIECES].number,
        .size = slots[LARGE_SIZE].number,
        .crc32 = (uint32_t)slots[LARGE_CRC32].number,
    };
    return true;
}

static bool read_piece(Bytes message, Piece *piece)
{
    Slot slots[LENGTH_OF(piece_types)];

    if (!read_slots(message, piece_types, slots, LENGTH_OF(slots)))
        return false;
    *piece = (Piece){(uint32_t)slots[PIECE_INDEX].number, slots[PIECE_DATA].bytes};
    return true;
}

static bool read_details(ParsedRecord *record, Slot *slots)
{
    switch (record->event.op) {
    case OP_NOTIFY:
        return read_notification(slots[EVENT_NOTIFICATION].bytes, &record->event.notification);
    case OP_MESSAGE:
        return read_message(slots[EVENT_MESSAGE].bytes, &record->event.message);
    case OP_SCHEMA:
        return read_table_schema(record, slots[EVENT_TABLE_SCHEMA].bytes);
    case OP_COMMIT:
        return read_summary(record, slots[EVENT_TRANSACTION].bytes);
    case OP_LARGE:
        return read_large(record, slots[EVENT_LARGE].bytes);
    case OP_PIECE:
        return read_piece(slots[EVENT_PIECE].bytes, &record->event.piece);
    default:
        return read_rows(record, slots);
    }
}

static bool read_table_names(ParsedRecord *record, const Slot *slots)
{
    Table *table = &record->table;

    if (slots[EVENT_TABLE].bytes.size > 0)
        record->event.table = table;
    table->id = (uint32_t)slots[EVENT_KEY_LEAF].number;
    table->key_needs_leaf = table->id != 0;
    return read_name(record, slots[EVENT_SCHEMA].bytes, &table->schema) &&
           read_name(record, slots[EVENT_TABLE].bytes, &table->name) &&
           read_name(record, slots[EVENT_LEAF_SCHEMA].bytes, &table->leaf_schema) &&
           read_name(record, slots[EVENT_LEAF_TABLE].bytes, &table->leaf_name);
}

RecordStatus record_parse_protobuf(ParsedRecord *record, Bytes value)
{
    Slot slots[LENGTH_OF(event_types)];
    Event *event = &record->event;

    if (!read_slots(value, event_types, slots, LENGTH_OF(slots)) || slots[EVENT_OP].number == 0)
        return RECORD_MALFORMED;
    if (op_name(slots[EVENT_OP].number) == NULL)
        return RECORD_UNKNOWN;
    event->op = (Op)slots[EVENT_OP].number;
    event->id = (EventId){(uint32_t)slots[EVENT_EPOCH].number, slots[EVENT_COMMIT_LSN].number,
                          slots[EVENT_ORDINAL].number, (uint32_t)slots[EVENT_PART].number};
    event->xid = slots[EVENT_XID].number;
    event->commit_time = (int64_t)slots[EVENT_COMMIT_TIME].number;
    event->origin = slots[EVENT_ORIGIN].bytes;
    event->keyless = slots[EVENT_KEYLESS].number != 0;
    *buffer_room(&record->text, value.size + 1) = '\0';
    record->text.size = 1;
    if (!read_table_names(record, slots) || !read_details(record, slots))
        return RECORD_MALFORMED;
    return RECORD_READ;
}
