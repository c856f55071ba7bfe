#include "format/record.h"

#include "format/format.h"
#include "format/record_parsers.h"

RecordStatus record_read(ParsedRecord *record, Bytes value)
{
    record->event = (Event){0};
    record->json = (Bytes){0};
    record->table = (Table){0};
    buffer_reset(&record->text);
    buffer_reset(&record->columns);
    buffer_reset(&record->items);
    /* As a protobuf tag, a brace would open a group, which proto3 does not have. */
    if (value.size > 0 && value.data[0] == '{')
        return record_parse_json(record, value);
    return record_parse_protobuf(record, value);
}

bool record_add_json(const ParsedRecord *record, Buffer *out)
{
    if (record->json.size == 0)
        return json_format.encode_value(&record->event, out);
    buffer_add(out, record->json.data, record->json.size);
    return true;
}

void record_free(ParsedRecord *record)
{
    buffer_free(&record->text);
    buffer_free(&record->columns);
    buffer_free(&record->items);
}
