/* Kafka records of either format, through the JSON view, as `tail` reads them. */
#include "fuzz.h"
#include "subscribe/parsed_record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ParsedRecord record = {0}; /* reused, so that what one record leaves behind meets the next */
    Bytes input = {data, size};
    Bytes value = {0};

    while (next_part(&input, &value)) {
        Buffer view = {0};

        if (parsed_record_read(&record, value) == RECORD_READ &&
            parsed_record_add_json(&record, &view))
            check_json(buffer_bytes(&view));
        buffer_reset(&view);
        tombstone_add_json("topic", value, &view);
        check_json(buffer_bytes(&view));
        buffer_reset(&view);
        payload_add_json("topic", value, value, &view);
        check_json(buffer_bytes(&view));
        buffer_reset(&view);
        if (flat_row_add_json(value, &view))
            check_json(buffer_bytes(&view));
        buffer_free(&view);
    }
    parsed_record_free(&record);
    return 0;
}
