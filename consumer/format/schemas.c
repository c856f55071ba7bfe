#include "format/schemas.h"

#include <jansson.h>
#include <stdlib.h>

#include "observe/log.h"

/* The list of changes leaves room in an error for the ways out. */
enum { CHANGES_SHOWN = 400 };

bool schema_take_frame(Bytes *bytes, uint32_t *id)
{
    if (bytes->size < FRAME_SIZE || bytes->data[0] != 0)
        return false;
    *id = 0;
    for (size_t i = 1; i < FRAME_SIZE; i++)
        *id = *id << 8 | bytes->data[i];
    *bytes = (Bytes){bytes->data + FRAME_SIZE, bytes->size - FRAME_SIZE};
    return true;
}

char *schema_subject(TableTopic topic, bool is_key, const char *record)
{
    return xprintf("%s-%s", topic.name, topic.is_shared ? record : is_key ? "key" : "value");
}

static void add_change(Buffer *out, const char *field, const char *was, const char *is)
{
    if (out->size > CHANGES_SHOWN || (was != NULL && is != NULL && strcmp(was, is) == 0))
        return;
    buffer_printf(out, "%sfield \"%s\" ", out->size > 0 ? ", " : "", field);
    if (was == NULL)
        buffer_printf(out, "is new (%s)", is);
    else if (is == NULL)
        buffer_add_text(out, "is gone");
    else
        buffer_printf(out, "has changed from %s to %s", was, is);
}

/* Returns in words how a schema differs from the subject's latest, for free(). */
static char *describe_changes(const Format *format, const char *latest, const char *text)
{
    json_t *before = latest != NULL ? format->list_fields(latest) : NULL;
    json_t *after = format->list_fields(text);
    Buffer changes = {0};
    const char *field;
    json_t *type;

    if (before != NULL) {
        json_object_foreach(after, field, type)
            add_change(&changes, field, json_string_value(json_object_get(before, field)),
                       json_string_value(type));
        json_object_foreach(before, field, type)
        {
            if (json_object_get(after, field) == NULL)
                add_change(&changes, field, json_string_value(type), NULL);
        }
    }
    if (changes.size == 0)
        buffer_add_text(&changes, latest == NULL   ? "the subject has no version yet"
                                  : before == NULL ? "the subject holds another kind of schema"
                                                   : "no field of the row has changed");
    json_decref(before);
    json_decref(after);
    return buffer_take_text(&changes);
}

/* The error holds the registry's reason. `table` is NULL for a schema that is not a table's. */
static void explain_refusal(const Encoder *encoder, const Table *table, const Schema *schema,
                            const Schema *latest, Error *error)
{
    char *changes = describe_changes(encoder->format, latest->text, schema->text);
    char *owner = table != NULL ? xprintf("table \"%s\".\"%s\"", table->schema, table->name)
                                : xstrdup("the pipeline's own records");

    error_set(error, ERROR_OPERATOR,
              "the registry refuses the schema of %s for subject \"%s\": %.*s (the registry says: "
              "%s); %s%s",
              owner, schema->subject, 2 * CHANGES_SHOWN, changes, error->message,
              registry_found_incompatible(encoder->registry)
                  ? "if the subscribers can take the change, set that subject's compatibility to "
                    "NONE until it is registered"
                  : "mend that in the registry, such as by lifting a limit or a read-only mode",
              table != NULL ? ", or else give the table a new topic under [routes], or list it in "
                              "source.exclude_tables"
                            : "");
    free(owner);
    free(changes);
}

typedef struct Submission {
    Encoder *encoder;
    const Table *table;
    bool only_checks;
    Error *warning; /* NULL unless a new id moves the table's rows */
} Submission;

/* Looking first spares a login that may only read, and a subject that is closed to changes. */
static bool submit(Submission how, Schema *schema, Error *error)
{
    Registry *registry = how.encoder->registry;
    Schema latest = {0};
    uint32_t version;
    bool is_found = schema->text == NULL;
    bool ok = is_found || registry_look_up(registry, schema, &is_found, error);

    if (ok && (!is_found || (how.warning != NULL && schema->text != NULL)))
        ok = registry_read_latest(registry, schema->subject, &latest, &version, error);
    if (ok && !is_found)
        ok = !how.only_checks ? registry_add(registry, schema, error)
                              : latest.text == NULL || registry_check(registry, schema, error);
    if (!ok && error->kind == ERROR_OPERATOR)
        explain_refusal(how.encoder, how.table, schema, &latest, error);
    if (ok && how.warning != NULL && latest.text != NULL && latest.id != schema->id) {
        char *changes = describe_changes(how.encoder->format, latest.text, schema->text);

        error_set(how.warning, ERROR_OPERATOR,
                  "the key of table \"%s\".\"%s\" has another schema than the latest of subject "
                  "\"%s\" (%s), and every key holds its schema's id, so rows can move to other "
                  "partitions, and compaction keeps their old records; if that is not meant, "
                  "restore the settings and the key's defaults, and otherwise give the table a new "
                  "topic under [routes]",
                  how.table->schema, how.table->name, schema->subject, changes);
        free(changes);
    }
    schema_free(&latest);
    return ok;
}

static bool submit_both(Submission how, void *prepared, Error *warning, Error *error)
{
    TableSchemas *schemas = how.encoder->format->schemas(prepared);

    if (!submit(how, &schemas->value, error))
        return false;
    how.warning = schemas->key_id_moves_rows ? warning : NULL;
    return submit(how, &schemas->key, error);
}

void *encoder_prepare(Encoder *encoder, const Table *table, TableTopic topic, Error *error)
{
    const Format *format = encoder->format;
    void *prepared = format->prepare(encoder, table, topic, error);
    Error warning = {0};

    if (prepared == NULL || format->schemas == NULL)
        return prepared;
    if (encoder->registry != NULL &&
        !submit_both((Submission){encoder, table, false, NULL}, prepared, &warning, error)) {
        format->release(prepared);
        return NULL;
    }
    if (warning.message[0] != '\0')
        log_warning("%s", warning.message);
    if (format->adopt != NULL)
        format->adopt(encoder, table, topic, prepared);
    /* Records need only the ids, and a pipeline can have thousands of tables. */
    schema_free(&format->schemas(prepared)->key);
    schema_free(&format->schemas(prepared)->value);
    return prepared;
}

bool encoder_register(Encoder *encoder, Schema *schema, Error *error)
{
    bool ok = submit((Submission){.encoder = encoder}, schema, error);

    schema_free(schema);
    return ok;
}

bool encoder_check_schemas(Encoder *encoder, const Table *table, void *prepared, Error *warning,
                           Error *error)
{
    return submit_both((Submission){encoder, table, true, NULL}, prepared, warning, error);
}
