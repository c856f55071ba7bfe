#include "format/flat.h"

#include <jansson.h>

#include "format/json_value.h"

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

static void add_member(Buffer *out, const char *name)
{
    buffer_printf(out, "%s\"%s\":", out->data[out->size - 1] == '{' ? "" : ",", name);
}

static void add_field(Buffer *out, FlatField field, const Encoder *encoder, const Event *event,
                      int64_t now)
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

    add_member(out, flat_fields[field].name);
    if (texts[field] != NULL)
        json_add_name(out, bytes_of(texts[field]));
    else if (field == FLAT_XID && event->xid == 0)
        buffer_add_text(out, "null");
    else
        json_add_signed(out, numbers[field]);
}

void flat_add_extras(Buffer *out, const FlatExtras *extras, const Encoder *encoder,
                     const Event *event, int64_t now)
{
    out->size--; /* the closing brace */
    if (extras->marks_deletes) {
        add_member(out, DELETED);
        buffer_add_text(out, event->op == OP_DELETE ? "\"true\"" : "\"false\"");
    }
    for (size_t i = 0; i < extras->count; i++)
        add_field(out, extras->fields[i], encoder, event, now);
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
