#include "format/flat.h"

#include <jansson.h>

#include "base/json_text.h"

#define DELETED "__deleted"

static const struct {
    const char *name;
    const char *type;
} flat_fields[FLAT_FIELD_COUNT] = {
    [FLAT_OP] = {"__op", "string"},
    [FLAT_DB] = {"__db", "string"},
    [FLAT_SCHEMA] = {"__schema", "string"},
    [FLAT_TABLE] = {"__table", "string"},
    [FLAT_LSN] = {"__lsn", "int64"},
    [FLAT_XID] = {"__txId", "int64"},
    [FLAT_COMMIT_TIME] = {"__source_ts_ms", "int64"},
    [FLAT_TIME] = {"__ts_ms", "int64"},
};

FlatExtras flat_extras_of(const SinkConfig *config)
{
    FlatExtras extras = {.marks_deletes = config->flat_deletes == FLAT_DELETES_MARK};

    extras.count = flat_fields_read(config->flat_fields, extras.fields);
    return extras;
}

const char *operation_letter(Op op)
{
    static const char *const letters[OP_LIMIT] = {
        [OP_INSERT] = "c", [OP_UPDATE] = "u",   [OP_DELETE] = "d",
        [OP_READ] = "r",   [OP_TRUNCATE] = "t", [OP_TRUNCATE_PARTITION] = "t"};

    return letters[op];
}

const char *flat_extra_name(const FlatExtras *extras, size_t index)
{
    if (extras->marks_deletes && index-- == 0)
        return DELETED;
    return flat_fields[extras->fields[index]].name;
}

size_t flat_read_extras(const FlatExtras *extras, const Encoder *encoder, const Event *event,
                        int64_t now, FlatValue values[MAX_FLAT_VALUES])
{
    const Layout *layout = encoder->format->layout;
    const char *texts[FLAT_FIELD_COUNT] = {[FLAT_OP] = operation_letter(event->op),
                                           [FLAT_DB] = encoder->database,
                                           [FLAT_SCHEMA] = layout_schema(layout, event->table),
                                           [FLAT_TABLE] = layout_name(layout, event->table)};
    int64_t numbers[FLAT_FIELD_COUNT] = {[FLAT_LSN] = (int64_t)event->id.commit_lsn,
                                         [FLAT_XID] = (uint32_t)event->xid,
                                         [FLAT_COMMIT_TIME] = event->commit_time / 1000,
                                         [FLAT_TIME] = now / 1000};
    size_t count = 0;

    if (extras->marks_deletes)
        values[count++] =
            (FlatValue){.name = DELETED, .text = event->op == OP_DELETE ? "true" : "false"};
    for (size_t i = 0; i < extras->count; i++) {
        FlatField field = extras->fields[i];

        values[count++] = (FlatValue){flat_fields[field].name, texts[field], numbers[field],
                                      field == FLAT_XID && event->xid == 0};
    }
    return count;
}

void flat_add_extras(Buffer *out, const FlatExtras *extras, const Encoder *encoder,
                     const Event *event, int64_t now)
{
    FlatValue values[MAX_FLAT_VALUES];
    size_t count = flat_read_extras(extras, encoder, event, now, values);

    out->size--; /* the closing brace */
    for (const FlatValue *value = values; value < values + count; value++) {
        buffer_printf(out, "%s\"%s\":", out->data[out->size - 1] == '{' ? "" : ",", value->name);
        if (value->text != NULL)
            json_add_name(out, bytes_of(value->text));
        else if (value->is_null)
            buffer_add_text(out, "null");
        else
            json_add_signed(out, value->number);
    }
    buffer_add_char(out, '}');
}

static void add_schema(Buffer *fields, const char *name, const char *type)
{
    buffer_printf(fields, "%s{\"type\":\"%s\",\"optional\":true,\"field\":\"%s\"}",
                  fields->size > 0 ? "," : "", type, name);
}

void flat_add_schemas(Buffer *fields, const FlatExtras *extras)
{
    if (extras->marks_deletes)
        add_schema(fields, DELETED, "string");
    for (size_t i = 0; i < extras->count; i++)
        add_schema(fields, flat_fields[extras->fields[i]].name,
                   flat_fields[extras->fields[i]].type);
}

json_t *flat_view(json_t *row, bool keyless)
{
    const char *mark = json_string_value(json_object_get(row, DELETED));
    bool is_delete = mark != NULL && strcmp(mark, "true") == 0;

    if (!json_is_object(row)) {
        json_decref(row);
        return NULL;
    }
    return allocated(json_pack("{ss sb so s[] s[] ss}", "op", is_delete ? "delete" : "insert",
                               "keyless", keyless, is_delete ? "before" : "after", row, "unchanged",
                               "omitted", "commit_lsn", "0/0"));
}
