/*
 * Turns a record or a row into the slots of an entry, and an entry's key back into text.
 *
 * Only the columns that the table has now count. A column that a record lacks is thus NULL to a
 * subscriber that has no value for it, and a column that the table has lost is passed over.
 */
#include <jansson.h>
#include <stdlib.h>

#include "base/lsn.h"
#include "event/value.h"
#include "subscribe/parsed_record.h"
#include "verify/verification.h"

enum { NO_COLUMN = -1 };

/* Records list their columns in the table's order, so the search starts at `guess`. */
static ptrdiff_t find_column(const Target *target, Bytes name, size_t guess)
{
    for (size_t step = 0; step < target->column_count; step++) {
        size_t index = guess + step;
        const TargetColumn *column;

        index = index < target->column_count ? index : index % target->column_count;
        column = &target->columns[index];
        if (column->length == name.size && memcmp(column->name, name.data, name.size) == 0)
            return (ptrdiff_t)index;
    }
    return NO_COLUMN;
}

static void start_slots(const Target *target, uint32_t *slots)
{
    slots[0] = SLOT_NULL;
    for (uint32_t i = 1; i < target->slot_count; i++)
        slots[i] = SLOT_ABSENT;
}

/* The shared slot is a sum, to which NULL adds nothing, so the order of columns does not matter. */
static void put_mark(const Target *target, ptrdiff_t column, uint32_t mark, uint32_t *slots)
{
    if (column != NO_COLUMN && target->columns[column].slot != 0)
        slots[target->columns[column].slot] = mark;
}

static void put_value(const Target *target, ptrdiff_t column, Bytes value, uint32_t *slots)
{
    uint32_t hash = (uint32_t)ledger_hash_key((uint32_t)column, value);
    uint32_t slot = target->columns[column].slot;

    hash = slot == 0 ? slots[0] + hash : hash;
    slots[slot] = slot == 0 || hash >= SLOT_FIRST_HASH ? hash : hash + SLOT_FIRST_HASH;
}

static uint32_t *digest_row(const Target *target, Row row, uint32_t *slots)
{
    ptrdiff_t column = NO_COLUMN;

    start_slots(target, slots);
    for (const Field *field = row.fields; field < row.fields + row.count; field++) {
        Bytes name = {(const uint8_t *)field->column->name, field->column->name_length};
        ValueKind kind = value_kind(field->value);

        column = find_column(target, name, (size_t)(column + 1));
        if (kind == VALUE_NULL)
            put_mark(target, column, SLOT_NULL, slots);
        else if (kind == VALUE_UNCHANGED || kind == VALUE_OMITTED)
            put_mark(target, column, kind == VALUE_OMITTED ? SLOT_OMITTED : SLOT_UNCHANGED, slots);
        else if (column != NO_COLUMN)
            put_value(target, column, field->value, slots);
    }
    return slots;
}

static uint64_t hash_identifying(const Target *target, Bytes name, Bytes value)
{
    ptrdiff_t column = find_column(target, name, 0);

    return column != NO_COLUMN && target->columns[column].identifies
               ? ledger_hash_key((uint32_t)column, value)
               : 0;
}

static uint64_t identify_row(const Digest *digest, Row row)
{
    uint64_t sum = digest->leaf;

    for (const Field *field = row.fields; field < row.fields + row.count; field++)
        sum += hash_identifying(
            digest->target,
            (Bytes){(const uint8_t *)field->column->name, field->column->name_length},
            field->value);
    return sum | 1;
}

void digest_event(Verification *verification, const Event *event, Digest *digest)
{
    const Table *table = event->table;
    Target *target =
        table != NULL ? targets_look_up(verification, table->schema, table->name) : NULL;

    *digest =
        (Digest){.target = target, .op = event->op, .keyless = event->keyless, .id = event->id};
    if (target == NULL)
        return;
    digest->leaf = leaf_name_hash(table_names(table));
    if (target->keys_repeat)
        digest->identity =
            identify_row(digest, event->op == OP_DELETE ? event->before : event->after);
    if (op_is_row(event->op) && event->op != OP_DELETE)
        digest->after = digest_row(target, event->after, verification->slots);
    if (event->keyless && event->before.count > 0)
        digest->before =
            digest_row(target, event->before, verification->slots + verification->most_slots);
}

static const char *text_of(const json_t *object, const char *member)
{
    const char *text = json_string_value(json_object_get(object, member));

    return text != NULL ? text : "";
}

static void put_listed(const Target *target, const json_t *names, uint32_t mark, uint32_t *slots)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));

        if (name != NULL)
            put_mark(target, find_column(target, bytes_of(name), 0), mark, slots);
    }
}

static void put_json(const Target *target, ptrdiff_t column, const json_t *value, uint32_t *slots)
{
    char *text;

    if (json_is_string(value)) {
        put_value(target, column,
                  (Bytes){(const uint8_t *)json_string_value(value), json_string_length(value) + 1},
                  slots);
    } else {
        text = allocated(json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT));
        put_value(target, column, bytes_of(text), slots);
        free(text);
    }
}

static uint32_t *digest_object(const Target *target, json_t *row, uint32_t *slots)
{
    ptrdiff_t column = NO_COLUMN;

    start_slots(target, slots);
    for (void *at = json_object_iter(row); at != NULL; at = json_object_iter_next(row, at)) {
        const json_t *value = json_object_iter_value(at);

        column = find_column(target, bytes_of(json_object_iter_key(at)), (size_t)(column + 1));
        if (json_is_null(value))
            put_mark(target, column, SLOT_NULL, slots);
        else if (column != NO_COLUMN)
            put_json(target, column, value, slots);
    }
    return slots;
}

static uint64_t identify_object(const Digest *digest, json_t *row)
{
    uint64_t sum = digest->leaf;

    for (void *at = json_object_iter(row); at != NULL; at = json_object_iter_next(row, at)) {
        char *text =
            allocated(json_dumps(json_object_iter_value(at), JSON_ENCODE_ANY | JSON_COMPACT));

        sum += hash_identifying(digest->target, bytes_of(json_object_iter_key(at)), bytes_of(text));
        free(text);
    }
    return sum | 1;
}

static bool digest_view(Verification *verification, const json_t *view, TableNames names,
                        Digest *digest)
{
    json_t *before = json_object_get(view, "before");
    json_t *after = json_object_get(view, "after");
    Target *target;

    *digest = (Digest){.keyless = json_is_true(json_object_get(view, "keyless")),
                       .leaf = leaf_name_hash(names),
                       .id.epoch = (uint32_t)json_integer_value(json_object_get(view, "epoch")),
                       .id.ordinal = (uint64_t)json_integer_value(json_object_get(view, "ordinal")),
                       .id.part = (uint32_t)json_integer_value(json_object_get(view, "part"))};
    if (*text_of(view, "op") == '\0' ||
        !lsn_parse(text_of(view, "commit_lsn"), &digest->id.commit_lsn))
        return false;
    if (!op_from_name(bytes_of(text_of(view, "op")), &digest->op))
        return true; /* A subscriber skips what a later release has added. */
    target = digest->target = targets_look_up(verification, names.schema, names.name);
    if (target != NULL && target->keys_repeat)
        digest->identity = identify_object(digest, digest->op == OP_DELETE ? before : after);
    if (target != NULL && json_is_object(after)) {
        digest->after = digest_object(target, after, verification->slots);
        put_listed(target, json_object_get(view, "unchanged"), SLOT_UNCHANGED, digest->after);
        put_listed(target, json_object_get(view, "omitted"), SLOT_OMITTED, digest->after);
    }
    if (target != NULL && digest->keyless && json_is_object(before))
        digest->before =
            digest_object(target, before, verification->slots + verification->most_slots);
    return true;
}

/* Returns a copy for free(), or NULL. */
static char *header_text(const Headers *headers, const char *name)
{
    Bytes value;

    return headers_find(headers, name, &value) && value.size > 0 ? xmemdup(value.data, value.size)
                                                                 : NULL;
}

bool digest_json(Verification *verification, JsonRecord record, Digest *digest)
{
    json_t *view = verification->format->read_view(record.key, record.value, record.headers);
    char *leaf_schema = header_text(record.headers, LEAF_SCHEMA_HEADER);
    char *leaf_table = header_text(record.headers, LEAF_TABLE_HEADER);
    bool is_flat = verification->format->layout->is_flat;
    TableNames names = {is_flat ? record.presumed->schema : text_of(view, "schema"),
                        is_flat ? record.presumed->name : text_of(view, "table"),
                        leaf_schema != NULL ? leaf_schema : text_of(view, "leaf_schema"),
                        leaf_table != NULL ? leaf_table : text_of(view, "leaf_table")};
    bool ok = view != NULL && digest_view(verification, view, names, digest);

    json_decref(view);
    free(leaf_schema);
    free(leaf_table);
    return ok;
}

Bytes digest_key(Verification *verification, const Digest *digest, Bytes kafka_key)
{
    Buffer *key = &verification->key;

    if (verification->format->bare_key != NULL)
        kafka_key = verification->format->bare_key(kafka_key);
    if (!digest->target->keys_repeat)
        return kafka_key;
    key->size = 0;
    buffer_add(key, kafka_key.data, kafka_key.size);
    buffer_add(key, &digest->identity, sizeof(digest->identity));
    return buffer_bytes(key);
}

static bool enter_keyless(Verification *verification, Entry *entry, const uint32_t *slots,
                          Error *error)
{
    uint8_t key[1 + sizeof(uint64_t)] = {KEYLESS_BYTE};
    uint64_t hash = ledger_hash_key(entry->leaf, (Bytes){0});

    for (uint32_t i = 0; i < verification->targets[entry->target]->slot_count; i++) {
        uint32_t slot = i > 0 && slots[i] < SLOT_FIRST_HASH ? SLOT_NULL : slots[i];

        hash = bytes_hash(hash, (Bytes){(const uint8_t *)&slot, sizeof(slot)});
    }
    memcpy(key + 1, &hash, sizeof(hash));
    entry->key_size = sizeof(key);
    return ledger_add(verification->ledger, entry, (Bytes){key, sizeof(key)}, NULL, error);
}

static bool enter(Verification *verification, Entry entry, const Digest *digest, Bytes key,
                  const uint32_t *slots, Error *error)
{
    entry.target = digest->target->index;
    entry.leaf = digest->leaf;
    if (digest->keyless)
        return slots == NULL || enter_keyless(verification, &entry, slots, error);
    /* A tombstone does not say which of its key's rows is gone, but the delete before it has. */
    if (digest->target->keys_repeat && digest->identity == 0)
        return true;
    key = digest_key(verification, digest, key);
    entry.key_size = (uint32_t)key.size;
    entry.slot_count = slots != NULL ? (uint16_t)digest->target->slot_count : 0;
    return ledger_add(verification->ledger, &entry, key, slots, error);
}

bool digest_enter_record(Verification *verification, const Digest *digest, Bytes key,
                         int32_t partition, Moment moment, Error *error)
{
    Entry entry = {.lsn = moment.lsn,
                   .order = moment.order,
                   .ordinal = moment.ordinal,
                   .partition = partition,
                   .kind = ENTRY_REMOVE};

    if ((digest->op == OP_DELETE || digest->keyless) &&
        !enter(verification, entry, digest, key, digest->before, error))
        return false;
    entry.kind = ENTRY_PUT;
    return digest->after == NULL || enter(verification, entry, digest, key, digest->after, error);
}

bool digest_enter_row(Verification *verification, const Digest *digest, Bytes key, Error *error)
{
    return enter(verification, (Entry){.kind = ENTRY_ROW, .round = verification->round}, digest,
                 key, digest->after, error);
}

void key_add_json(const Target *target, Bytes key, Buffer *out)
{
    if (target->keys_repeat && !key_is_keyless(key))
        key.size -= sizeof(uint64_t);
    kafka_key_add_json(key_is_keyless(key) ? (Bytes){0} : key, out);
}

/* A key that is unique only within its leaf ends in that leaf's OID. */
static bool fits_key(const json_t *values, const Relation *relation)
{
    const Table *table = relation->table;
    const json_t *leaf = json_object_get(json_array_get(values, table->key_count), "leaf");
    bool names_leaf = json_array_size(values) == table->key_count + 1 &&
                      json_integer_value(leaf) == table_key_leaf(table) && leaf != NULL;

    for (size_t i = 0; i < table->key_count; i++) {
        const json_t *value = json_array_get(values, i);

        if (value == NULL || json_is_object(value) ||
            relation->types[table->key[i]].kind == VALUE_JSON)
            return false;
    }
    return table->key_count > 0 && (names_leaf || json_array_size(values) == table->key_count);
}

bool key_add_line(const Verification *verification, const Leaf *leaf, Bytes key, Buffer *lines)
{
    const Table *table = leaf->relation->table;
    Buffer text = {0};
    json_t *values;
    bool fits;

    if (leaf->has_derived_key)
        return false;
    key_add_json(leaf->target, key, &text);
    values = json_loadb((const char *)text.data, text.size, JSON_DECODE_ANY, NULL);
    if (values != NULL && verification->format->read_key != NULL) {
        json_t *named = values;

        values = verification->format->read_key(named, leaf->prepared);
        json_decref(named);
    }
    fits = json_is_array(values) && fits_key(values, leaf->relation);
    for (size_t i = 0; fits && i < table->key_count; i++) {
        char *value =
            allocated(json_dumps(json_array_get(values, i), JSON_ENCODE_ANY | JSON_COMPACT));

        buffer_printf(lines, "%c\"%zu\":%s", i == 0 ? '{' : ',', i, value);
        free(value);
    }
    if (fits)
        buffer_add_text(lines, REPAIR_LINE_END);
    json_decref(values);
    buffer_free(&text);
    return fits;
}
