/* Lines of COPY's text format, and the values in them, on their way to `read` events. */
#include "event/value.h"
#include "format/json_value.h"
#include "fuzz.h"
#include "snapshot/chunk.h"

enum { COLUMNS = 2, IS_ARRAY = 0x20, SEMICOLON = 0x40, SMALL_ROWS = 0x80 };

/* Every typed form, and one type that has none. seeds.py has the same order. */
static const uint32_t type_oids[] = {16,   17,   20,   25,   114,  700,  701,  1082,
                                     1083, 1114, 1184, 1186, 1266, 1700, 2950, 600};

static ValueType type_of(uint8_t choice)
{
    return (ValueType){.kind = value_kind_of_type(type_oids[choice % LENGTH_OF(type_oids)]),
                       .is_array = (choice & IS_ARRAY) != 0,
                       .delimiter = (choice & SEMICOLON) != 0 ? ';' : ',',
                       .may_be_invalid = true};
}

static void check_value(Bytes encoded)
{
    Buffer view = {0};
    Value value;

    assert(value_decode(encoded, &value));
    /* The server has checked a json value, so it is taken on trust. */
    if (json_add_value(&view, &value) && value.kind != VALUE_JSON && value.kind != VALUE_ARRAY)
        check_json(buffer_bytes(&view));
    buffer_free(&view);
}

static bool check_event(void *context, Event *event, Error *error)
{
    size_t *events = context;

    (void)error;
    assert(event->key.count == 1 && event->after.count == COLUMNS);
    for (size_t i = 0; i < COLUMNS; i++)
        check_value(event->after.fields[i].value);
    ++*events;
    return true;
}

static void read_line(uint8_t choice, Bytes line)
{
    Column columns[COLUMNS] = {{.name = (char[]){"k"}, .name_length = 1},
                               {.name = (char[]){"v"}, .name_length = 1}};
    ValueType types[COLUMNS] = {{.kind = VALUE_TEXT, .may_be_invalid = true}, type_of(choice)};
    Table table = {
        .columns = columns, .column_count = COLUMNS, .key = (uint32_t[]){0}, .key_count = 1};
    Relation relation = {.table = &table, .types = types};
    Chunk chunk = {.relation = &relation, .name = (char[]){"t"}};
    size_t events = 0;
    Error error;

    if (chunk_add_row(&chunk, (char *)line.data, line.size, &error)) {
        assert(chunk_emit_rows(&chunk, &(Event){.table = &table},
                               (choice & SMALL_ROWS) != 0 ? 16 : SIZE_MAX, check_event, &events,
                               &error));
        assert(events == 1);
    }
    buffer_free(&chunk.values);
    buffer_free(&chunk.cursor);
}

/* The first byte chooses the type. Each part is tried as a bare value, and then as a line. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Bytes input;
    Bytes part = {0};
    ValueType type;

    if (size == 0)
        return 0;
    input = (Bytes){data + 1, size - 1};
    type = type_of(data[0]);
    while (next_part(&input, &part)) {
        Buffer encoded = {0};

        if (text_to_value(&type, part, &encoded))
            check_value(buffer_bytes(&encoded));
        buffer_free(&encoded);
        read_line(data[0], part);
    }
    return 0;
}
