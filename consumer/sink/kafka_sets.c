#include "sink/kafka_sets.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "event/message.h"
#include "walferry/v1/state.pb-c.h"

#define SET_PREFIX "set/"

typedef struct StoredRecord {
    char *key; /* first, for NameMap */
    Buffer piece;
} StoredRecord;

SetKey set_head_key(uint64_t claim)
{
    SetKey key;

    print_to(key.text, sizeof(key.text), SET_PREFIX "%" PRIu64, claim);
    return key;
}

SetKey set_piece_key(uint64_t claim, uint64_t number)
{
    SetKey key;

    print_to(key.text, sizeof(key.text), SET_PREFIX "%" PRIu64 "/%" PRIu64, claim, number);
    return key;
}

/* Encoded messages that follow one another are one message, whose repeated fields have them all. */
void set_add_entry(Buffer *entries, Bytes key, Bytes value)
{
    Walferry__V1__SetEntries one = WALFERRY__V1__SET_ENTRIES__INIT;
    Walferry__V1__SetEntry entry = WALFERRY__V1__SET_ENTRY__INIT;
    Walferry__V1__SetEntry *list = &entry;

    entry.key = (ProtobufCBinaryData){key.size, (uint8_t *)key.data};
    entry.value = (ProtobufCBinaryData){value.size, (uint8_t *)value.data};
    one.entries = &list;
    one.n_entries = 1;
    message_pack(&one.base, entries);
}

static void add_head(Buffer *out, uint64_t first, uint64_t end, bool is_transactional)
{
    Walferry__V1__Stored stored = WALFERRY__V1__STORED__INIT;
    Walferry__V1__SetHead head = WALFERRY__V1__SET_HEAD__INIT;

    head.first = first;
    head.end = end;
    head.is_transactional = is_transactional;
    stored.head = &head;
    message_pack(&stored.base, out);
}

void set_add_head(Buffer *position, uint64_t first, uint64_t end)
{
    add_head(position, first, end, false);
}

static void start_over(SetReader *reader)
{
    reader->is_enough = reader->visit(reader->context, (Bytes){0}, (Bytes){0});
}

static void take_head(SetReader *reader, uint64_t claim, Bytes value)
{
    Walferry__V1__Stored *stored = message_unpack(&walferry__v1__stored__descriptor, value);
    const Walferry__V1__SetHead *head = stored != NULL ? stored->head : NULL;

    if (head == NULL || reader->kind != HEAD_OF_SET || claim != reader->claim ||
        head->first != reader->first)
        reader->visited = reader->present = 0;
    reader->kind = head == NULL || head->end < head->first ? HEAD_DAMAGED
                   : head->is_transactional                ? HEAD_OF_TRANSACTIONS
                                                           : HEAD_OF_SET;
    reader->claim = claim;
    reader->first = head != NULL ? head->first : 0;
    reader->end = head != NULL ? head->end : 0;
    reader->head.size = 0;
    buffer_add(&reader->head, value.data, value.size);
    /* Whatever precedes this head is of an earlier time, also if it has the usual keys. */
    if (reader->kind == HEAD_OF_TRANSACTIONS)
        start_over(reader);
    message_free(stored);
}

static const StoredRecord *find_piece(const SetReader *reader, uint64_t number)
{
    return name_map_find(&reader->records, set_piece_key(reader->claim, number).text);
}

static bool has_all_pieces(SetReader *reader)
{
    if (reader->present < reader->first)
        reader->present = reader->first;
    while (reader->present < reader->end && find_piece(reader, reader->present) != NULL)
        reader->present++;
    return reader->kind == HEAD_OF_SET && reader->present >= reader->end;
}

static void keep_record(SetReader *reader, const char *key, Bytes value, bool is_piece)
{
    StoredRecord *record = name_map_obtain(&reader->records, key, sizeof(*record));

    buffer_free(&record->piece);
    if (value.data == NULL) {
        name_map_delete(&reader->records, key);
        reader->present = is_piece ? 0 : reader->present;
    } else if (is_piece) {
        buffer_add(&record->piece, value.data, value.size);
    }
}

bool sets_take_record(SetReader *reader, Bytes key, Bytes value)
{
    char *name = key.size > 0 ? xmemdup(key.data, key.size) : xstrdup("");
    bool is_of_set = starts_with(name, SET_PREFIX);
    uint64_t claim = is_of_set ? strtoull(name + strlen(SET_PREFIX), NULL, 10) : 0;
    bool is_head = is_of_set && strcmp(name, set_head_key(claim).text) == 0;

    keep_record(reader, name, value, is_of_set && !is_head);
    if (is_head && value.data != NULL && claim >= reader->claim)
        take_head(reader, claim, value);
    else if (!is_of_set && !sets_hold_state(reader))
        reader->is_enough = reader->visit(reader->context, key, value);
    reader->has_position |= strcmp(name, POSITION_KEY) == 0 && value.data != NULL;
    reader->has_news = true;
    free(name);
    return sets_hold_state(reader) ? has_all_pieces(reader) : reader->is_enough;
}

static bool visit_new_pieces(SetReader *reader)
{
    Buffer joined = {0};
    Walferry__V1__SetEntries *all;

    if (reader->visited == 0)
        start_over(reader);
    for (uint64_t number = reader->visited > 0 ? reader->visited : reader->first;
         number < reader->end; number++) {
        const Buffer *piece = &find_piece(reader, number)->piece;

        buffer_add(&joined, piece->data, piece->size);
    }
    all = walferry__v1__set_entries__unpack(NULL, joined.size, joined.data);
    buffer_free(&joined);
    if (all == NULL)
        return false;
    for (size_t i = 0; i < all->n_entries; i++) {
        const Walferry__V1__SetEntry *entry = all->entries[i];

        if (entry->key.len > 0)
            (void)reader->visit(
                reader->context, (Bytes){entry->key.data, entry->key.len},
                (Bytes){entry->value.len > 0 ? entry->value.data : NULL, entry->value.len});
    }
    message_free(all);
    reader->visited = reader->end;
    return true;
}

/*
 * A head is written after its pieces, so one that lacks any shows damage. An older set must not
 * stand in for it, since the slot may have passed that. An empty position says so to the visitor.
 */
void sets_finish_reading(SetReader *reader)
{
    bool is_whole;

    if (!sets_hold_state(reader) || !reader->has_news)
        return;
    reader->has_news = false;
    is_whole = has_all_pieces(reader) && visit_new_pieces(reader);
    (void)reader->visit(reader->context, bytes_of(POSITION_KEY),
                        is_whole ? buffer_bytes(&reader->head) : bytes_of(""));
}

/* An offset is unique and rises, unless the log has been copied to another cluster. */
uint64_t sets_next_claim(const SetReader *reader, int64_t fence)
{
    return (uint64_t)fence > reader->claim ? (uint64_t)fence : reader->claim + 1;
}

bool sets_remove_others(const SetReader *reader, uint64_t claim, StateWriter write, void *context,
                        Error *error)
{
    StoredRecord **all = (StoredRecord **)name_map_items(&reader->records);
    SetKey own = set_head_key(claim);
    size_t length = strlen(own.text);
    bool ok = true;

    for (size_t i = 0; ok && i < reader->records.count; i++) {
        const char *key = all[i]->key;

        if (*key != '\0' && !(starts_with(key, own.text) && strchr("/", key[length]) != NULL))
            ok = write(context, bytes_of(key), (Bytes){0}, error);
    }
    free(all);
    return ok;
}

/* The new head stays for as long as transactions are used, to outrank a predecessor that thaws. */
bool sets_end(SetReader *reader, int64_t fence, StateWriter write, void *context, Error *error)
{
    reader->claim = sets_next_claim(reader, fence);
    reader->kind = HEAD_OF_TRANSACTIONS;
    reader->head.size = 0;
    add_head(&reader->head, 0, 0, true);
    return sets_remove_others(reader, reader->claim, write, context, error) &&
           write(context, bytes_of(set_head_key(reader->claim).text), buffer_bytes(&reader->head),
                 error);
}

void sets_forget_records(SetReader *reader)
{
    StoredRecord **all;

    if (reader->records.count == 0)
        return;
    all = (StoredRecord **)name_map_items(&reader->records);
    for (size_t i = 0; i < reader->records.count; i++)
        buffer_free(&all[i]->piece);
    free(all);
    name_map_clear(&reader->records);
}

void sets_free(SetReader *reader)
{
    sets_forget_records(reader);
    buffer_free(&reader->head);
}
