/*
 * Gives each column a field. A column keeps its field through a rename, and a table that replaces
 * another, or is restored from a dump, takes over the fields by name. A column whose values need
 * another type gets a new field, and no number is ever given to a second column.
 *
 * A new field gets its column's attnum if that has never been used. So `walferry schema` is right
 * about a table that has had no row yet, and the commonest fields have the shortest tags.
 */
#include "format/typed/typed.h"

#include <stdlib.h>

#include "event/message.h"
#include "event/text_value.h"
#include "observe/log.h"

/* PostgreSQL's attnums end at 1,600. */
enum { FIRST_SPARE = 1601, MAX_NAMES = 16 };

char *numbering_name(TableTopic topic, const char *package)
{
    return topic.is_shared ? xprintf("%s/%s", topic.name, package) : xstrdup(topic.name);
}

const char *field_column_name(const NumberedField *field, uint32_t version)
{
    size_t count = field->n_names;

    while (count > 1 && field->names[count - 1]->since > version)
        count--;
    return count > 0 ? field->names[count - 1]->name : "";
}

static ValueKind field_kind(const Column *column)
{
    ValueKind kind = value_kind_of_type(column->details->base_id);

    switch (kind) {
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
    case VALUE_FLOAT4:
    case VALUE_FLOAT8:
    case VALUE_BYTEA:
    case VALUE_TIMESTAMP:
    case VALUE_TIMESTAMPTZ:
        return kind;
    default:
        return VALUE_TEXT;
    }
}

static bool suits(const NumberedField *field, const Column *column)
{
    ValueKind kind = field_kind(column);

    return field->is_array == column->details->is_array &&
           (field->kind == kind ||
            (field->is_recovered && field->kind == VALUE_TIMESTAMPTZ && kind == VALUE_TIMESTAMP));
}

typedef struct Assignment {
    const Table *table;
    Numbering *numbering;   /* a copy, each of whose parts is allocated */
    NumberedField **chosen; /* for each column, or NULL */
    bool *is_taken;         /* by number */
    bool knows_attnums;     /* If not, the fields keep theirs, and columns go by name alone. */
} Assignment;

static uint32_t own_attnum(const Column *column)
{
    return column->number != 0 ? column->number : column->details->number;
}

static uint32_t attnum_of(const Assignment *assignment, const Column *column)
{
    return assignment->knows_attnums ? own_attnum(column) : 0;
}

static void choose(Assignment *assignment, size_t column, NumberedField *field)
{
    assignment->chosen[column] = field;
    assignment->is_taken[field->number] = true;
}

/* A retired field is found too, since a column can be left out for a time, or by one partition. */
static NumberedField *find_by_attnum(const Numbering *numbering, uint32_t attnum)
{
    for (size_t i = 0; attnum != 0 && i < numbering->n_fields; i++) {
        if (numbering->fields[i]->column == attnum)
            return numbering->fields[i];
    }
    return NULL;
}

static void match_by_attnum(Assignment *assignment, bool only_exact)
{
    for (size_t i = 0; i < assignment->table->column_count; i++) {
        const Column *column = &assignment->table->columns[i];
        NumberedField *field = find_by_attnum(
            assignment->numbering, only_exact ? column->number : attnum_of(assignment, column));

        if (assignment->chosen[i] == NULL && field != NULL && !assignment->is_taken[field->number])
            choose(assignment, i, field);
    }
}

/* A recovered field has only the name that choose_names() gave it. The surest match comes first. */
typedef enum Likeness {
    LIKE_ITSELF,
    LIKE_WITH_ATTNUM,
    LIKE_WITH_NUMBER,
    LIKE_ADJUSTED,
    LIKENESSES
} Likeness;

static bool has_name(const NumberedField *field, const Column *column, Likeness likeness)
{
    const char *name = field_column_name(field, UINT32_MAX);
    char *adjusted;
    char *numbered;
    bool has;

    if (likeness == LIKE_ITSELF || !field->is_recovered)
        return likeness == LIKE_ITSELF && strcmp(name, column->name) == 0;
    adjusted = proto_field_name(column->name);
    numbered = proto_numbered_name(adjusted, field->number);
    has = strcmp(name, likeness == LIKE_ADJUSTED ? adjusted : numbered) == 0 &&
          (likeness != LIKE_WITH_ATTNUM || field->number == own_attnum(column));
    free(numbered);
    free(adjusted);
    return has;
}

/* A column with an attnum that the table has not had before is new, whatever its name is. */
static void match_by_name(Assignment *assignment, Likeness likeness)
{
    const Numbering *numbering = assignment->numbering;

    for (size_t i = 0; i < assignment->table->column_count; i++) {
        const Column *column = &assignment->table->columns[i];
        uint32_t attnum = assignment->chosen[i] == NULL ? attnum_of(assignment, column) : 0;
        bool is_new = attnum != 0 && find_by_attnum(numbering, attnum) == NULL;

        for (size_t at = 0; assignment->chosen[i] == NULL && at < numbering->n_fields; at++) {
            NumberedField *field = numbering->fields[at];

            if (!field->is_retired && !assignment->is_taken[field->number] &&
                (field->column == 0 || !is_new) && has_name(field, column, likeness))
                choose(assignment, i, field);
        }
    }
}

/* Returns a number above LAST_FIELD if there is none left. */
static uint32_t find_free_number(const Numbering *numbering, uint32_t attnum)
{
    uint32_t spare = FIRST_SPARE;

    for (size_t i = 0; i < numbering->n_fields; i++) {
        uint32_t number = numbering->fields[i]->number;

        attnum = number == attnum ? 0 : attnum;
        spare = number >= spare ? number + 1 : spare;
    }
    return attnum != 0 && attnum < FIRST_SPARE ? attnum : spare;
}

/* The new field follows any that it replaces, so that the fields keep the table's order. */
static NumberedField *add_field(Numbering *numbering, uint32_t number, NumberedField *replaced)
{
    NumberedField empty = WALFERRY__V1__NUMBERED_FIELD__INIT;
    size_t place = numbering->n_fields++;

    numbering->fields = xrealloc(numbering->fields, numbering->n_fields, sizeof(NumberedField *));
    for (size_t i = 0; replaced != NULL && i < place; i++) {
        NumberedField *field = numbering->fields[i];

        if (field == replaced || field->successor == replaced->number) {
            field->successor = number;
            field->column = 0;
        }
    }
    for (; replaced != NULL && numbering->fields[place - 1] != replaced; place--)
        numbering->fields[place] = numbering->fields[place - 1];
    empty.number = number;
    return numbering->fields[place] = message_copy(&empty.base);
}

static void set_name(NumberedField *field, char *name, uint32_t version)
{
    FieldName next = WALFERRY__V1__FIELD_NAME__INIT;

    if (field->n_names > 0 && strcmp(field_column_name(field, UINT32_MAX), name) == 0)
        return;
    if (field->n_names >= MAX_NAMES || (field->is_recovered && field->n_names > 0)) {
        message_free(field->names[0]);
        memmove(field->names, field->names + 1, --field->n_names * sizeof(FieldName *));
    }
    next.name = name;
    next.since = version;
    field->names = xrealloc(field->names, field->n_names + 1, sizeof(FieldName *));
    field->names[field->n_names++] = message_copy(&next.base);
}

/* Makes the fields that are lacking, and has each chosen one describe its column. */
static bool settle(Assignment *assignment, Error *error)
{
    Numbering *numbering = assignment->numbering;
    const Table *table = assignment->table;

    for (size_t i = 0; i < table->column_count; i++) {
        const Column *column = &table->columns[i];
        NumberedField *field = assignment->chosen[i];
        NumberedField *holder = find_by_attnum(numbering, attnum_of(assignment, column));

        if (field == NULL || !suits(field, column)) {
            uint32_t number = find_free_number(numbering, numbering->version == 0
                                                              ? own_attnum(column)
                                                              : attnum_of(assignment, column));

            if (number > LAST_FIELD)
                return fail(error, ERROR_OPERATOR,
                            "table \"%s\".\"%s\" has used up its %d field numbers; give it a new "
                            "topic under [routes]",
                            table->schema, table->name, LAST_FIELD);
            field = assignment->chosen[i] = add_field(numbering, number, field);
        }
        if (holder != NULL)
            holder->column = 0;
        if (attnum_of(assignment, column) != 0)
            field->column = attnum_of(assignment, column);
        set_name(field, column->name, numbering->version + 1);
        field->kind = field_kind(column);
        field->is_array = column->details->is_array;
        field->is_recovered = false;
    }
    for (size_t i = 0; i < numbering->n_fields; i++)
        numbering->fields[i]->is_retired = true;
    for (size_t i = 0; i < table->column_count; i++)
        assignment->chosen[i]->is_retired = false;
    return true;
}

/* Returns what a new numbering starts from, for message_free(). */
static Numbering *begin_numbering(Encoder *encoder, const char *subject, uint64_t origin,
                                  Error *error)
{
    Numbering empty = WALFERRY__V1__NUMBERING__INIT;
    const Numbering *earlier;
    Numbering *recovered;
    Schema latest = {0};
    uint32_t version = 0;

    if (encoder->registry != NULL &&
        !registry_read_latest(encoder->registry, subject, &latest, &version, error))
        return NULL;
    recovered = latest.text != NULL ? proto_read_fields(latest.text) : NULL;
    schema_free(&latest);
    if (recovered != NULL) {
        recovered->version = version;
        return recovered;
    }
    /* A table that is renamed, or is given another topic, brings its numbers along. */
    earlier = numberings_find_origin(encoder->fields.numberings, origin);
    return message_copy(earlier != NULL ? &earlier->base : &empty.base);
}

static bool is_same(const Numbering *a, const Numbering *b)
{
    Buffer first = {0};
    Buffer second = {0};
    bool same;

    message_pack(&a->base, &first);
    message_pack(&b->base, &second);
    same = bytes_equal(buffer_bytes(&first), buffer_bytes(&second));
    buffer_free(&first);
    buffer_free(&second);
    return same;
}

static void store(Numberings *numberings, Numbering next, const char *name, const Table *table)
{
    const Numbering *stored = numberings_find(numberings, name);
    size_t topic = strcspn(name, "/");

    if (strcspn(next.name, "/") != topic || strncmp(next.name, name, topic) != 0)
        next.key_columns = next.key_form = 0;
    next.name = (char *)name;
    next.schema = table->schema;
    next.table = table->name;
    if (stored != NULL && is_same(stored, &next))
        return;
    next.version++;
    next.changed_at = clock_wall_micros();
    numberings_change(numberings, name, &next);
}

static bool assign(Assignment *assignment, const FieldStore *fields, uint64_t origin, Error *error)
{
    Numbering *numbering = assignment->numbering;

    for (size_t i = 0; i < numbering->n_fields; i++) {
        if (numbering->fields[i]->number > LAST_FIELD)
            return fail(error, ERROR_FAILED, "the stored fields of topic \"%s\" are damaged",
                        numbering->name);
        if (origin != 0 && origin != numbering->origin)
            numbering->fields[i]->column = 0;
    }
    numbering->origin = origin != 0 ? origin : numbering->origin;
    /* A catalog that lacks one of the columns has moved on, and may have given its name away. */
    assignment->knows_attnums = origin != 0;
    for (size_t i = 0; i < assignment->table->column_count; i++)
        assignment->knows_attnums &= own_attnum(&assignment->table->columns[i]) != 0;
    /* Today's catalog may be ahead even so, and its attnums only tell what the names cannot. */
    if (fields->has_exact_numbers && assignment->knows_attnums)
        match_by_attnum(assignment, true);
    for (Likeness likeness = 0; likeness < LIKENESSES; likeness++)
        match_by_name(assignment, likeness);
    match_by_attnum(assignment, false);
    return settle(assignment, error);
}

const Numbering *numbering_assign(Encoder *encoder, const Table *table, const char *name,
                                  const char *subject, size_t *fields, Error *error)
{
    const FieldStore *kept = &encoder->fields;
    const Numbering *stored = numberings_find(kept->numberings, name);
    uint64_t origin = kept->origin != NULL ? kept->origin(kept->context, table) : 0;
    Numbering *numbering = stored != NULL ? message_copy(&stored->base)
                                          : begin_numbering(encoder, subject, origin, error);
    Assignment assignment = {table, numbering, xcalloc(table->column_count, sizeof(void *)),
                             xcalloc(LAST_FIELD + 1, sizeof(bool)), false};
    bool ok =
        numbering != NULL && (table->is_only_names || assign(&assignment, kept, origin, error));

    for (size_t i = 0; ok && i < table->column_count; i++) {
        fields[i] = 0;
        while (numbering->fields[fields[i]] != assignment.chosen[i])
            fields[i]++;
    }
    if (ok)
        store(kept->numberings, *numbering, name, table);
    free(assignment.chosen);
    free(assignment.is_taken);
    message_free(numbering);
    return ok ? numberings_find(kept->numberings, name) : NULL;
}

/* A key whose columns have changed is left to healing, which truncates the topic's rows. */
void numbering_note_key(Encoder *encoder, const Table *table, const char *name, uint64_t columns,
                        uint64_t form)
{
    Numbering next = *numberings_find(encoder->fields.numberings, name);

    if (next.key_columns == columns && next.key_form == form)
        return;
    if (next.key_columns == columns)
        log_warning("the Kafka keys of table \"%s\".\"%s\" have other bytes than before, since its "
                    "route, the registry or its field numbers have changed, so compaction keeps a "
                    "row under each key; restore the settings, or run `walferry snapshot "
                    "--truncate` for it",
                    table->schema, table->name);
    next.key_columns = columns;
    next.key_form = form;
    numberings_change(encoder->fields.numberings, name, &next);
}
