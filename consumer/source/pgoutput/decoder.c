/*
 * The decoder for pgoutput, PostgreSQL's own plugin. It gives the events that our plugin would
 * give, except in their identities.
 *
 * pgoutput tells where a commit record ends only after the transaction's rows, and those cannot be
 * held back in bounded memory. Its events therefore carry the record's second byte as their commit
 * LSN: that sorts among all other positions exactly as the end does. For example, a commit record
 * spans 1000 to 1048. Its events have the commit LSN 1001, and the position then moves to 1048. No
 * other record starts or ends in between, so the two compare alike with every position.
 *
 * Every change that the server sends is counted before our selection looks at it, so no setting
 * moves an ordinal. A transaction that the selection empties is still passed on, since the check
 * for a restored server would find it in the slot.
 *
 * The decoder is OUTSIDE a transaction, AWAITING_ORIGIN after a begin, or INSIDE. The handler hears
 * of the begin only with the next message, which may be the one that names the origin.
 */
#include "source/pgoutput/lookup.h"

#include <stdlib.h>

#include "base/text.h"
#include "postgres/slot.h"
#include "source/pgoutput/logical_message.h"
#include "source/pgoutput/row.h"

/* No server uses 2^31 xids in this time, so an xid's epoch follows from one that is this recent. */
#define XID_REFERENCE_LIFE SECONDS(60)

/* pgoutput never says that a table is gone, and describes one again only to a new session. */
enum { MAX_TABLES = 200000 };

typedef struct Pgoutput {
    Decoder base;
    const SourceConfig *config;
    DetailsCache *details; /* the source's */
    EventHandler handler;
    Lookup lookup;
    bool operations[OP_TRUNCATE + 1];
    IdMap tables; /* of PublishedTable */
    IdMap types;  /* of SentType, for the next table */
    TableVersions versions;
    TupleReader tuples;
    MessageReader messages;
    uint64_t reference_xid;
    Millis reference_expires;

    /* The transaction at hand. The handler hears of it once its origin is known. */
    enum { OUTSIDE, AWAITING_ORIGIN, INSIDE } stage;
    Event transaction;
    bool wanted;
    bool wants_local;
    Buffer origin;
    uint64_t changes;
} Pgoutput;

static bool malformed(Error *error, const char *what)
{
    return fail(error, ERROR_FAILED,
                "pgoutput sent %s; check that nothing stands between walferry and the server",
                what);
}

static bool widen_xid(Pgoutput *decoder, uint32_t xid, uint64_t *wide, Error *error)
{
    if (clock_now() >= decoder->reference_expires) {
        if (!decoder->lookup.next_xid(decoder->lookup.connection, &decoder->reference_xid, error))
            return false;
        decoder->reference_expires = clock_now() + XID_REFERENCE_LIFE;
    }
    *wide = decoder->reference_xid + (uint64_t)(int32_t)(xid - (uint32_t)decoder->reference_xid);
    return true;
}

static void start_transaction(Pgoutput *decoder, Lsn commit_lsn)
{
    decoder->stage = AWAITING_ORIGIN;
    decoder->transaction = (Event){.id.commit_lsn = commit_lsn};
    decoder->wanted = decoder->wants_local;
    decoder->changes = 0;
}

static bool enter_transaction(Pgoutput *decoder, Error *error)
{
    if (decoder->stage == INSIDE)
        return true;
    if (decoder->stage == OUTSIDE)
        return malformed(error, "a message outside a transaction");
    decoder->stage = INSIDE;
    return decoder->handler.begin(decoder->handler.context, &decoder->transaction, error);
}

static bool end_transaction(Pgoutput *decoder, Lsn end, Error *error)
{
    decoder->stage = OUTSIDE;
    return decoder->handler.commit(decoder->handler.context, decoder->changes, end, error);
}

static Event count_change(Pgoutput *decoder, Op op)
{
    Event event = decoder->transaction;

    event.op = op;
    event.id.ordinal = decoder->changes++;
    return event;
}

static bool emit(Pgoutput *decoder, Event *event, Error *error)
{
    return decoder->handler.event(decoder->handler.context, event, error);
}

static bool decode_begin(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    Lsn commit_start = take_number(cursor, 8);
    int64_t commit_time = take_time(cursor);
    uint32_t xid = (uint32_t)take_number(cursor, 4);

    if (!cursor_ends_here(cursor) || decoder->stage != OUTSIDE || commit_start == UINT64_MAX)
        return malformed(error, "a misplaced or malformed begin");
    start_transaction(decoder, commit_start + 1);
    decoder->transaction.commit_time = commit_time;
    return widen_xid(decoder, xid, &decoder->transaction.xid, error);
}

static bool decode_origin(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    char *name;

    (void)take_number(cursor, 8);
    name = utf8_name(take_string(cursor));
    buffer_reset(&decoder->origin);
    buffer_add_text(&decoder->origin, name);
    decoder->transaction.origin = buffer_bytes(&decoder->origin);
    decoder->wanted = selection_has_origin(&decoder->config->selection, name);
    free(name);
    return (cursor_ends_here(cursor) && decoder->stage == AWAITING_ORIGIN) ||
           malformed(error, "a misplaced or malformed origin");
}

static bool decode_commit(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    Lsn start;
    Lsn end;

    (void)take_number(cursor, 1);
    start = take_number(cursor, 8);
    end = take_number(cursor, 8);
    (void)take_time(cursor);
    if (!cursor_ends_here(cursor) || start + 1 != decoder->transaction.id.commit_lsn ||
        end <= start)
        return malformed(error, "a commit that does not match its begin");
    return end_transaction(decoder, end, error);
}

static bool decode_type(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    SentType *type = take_type(cursor);

    if (type == NULL)
        return malformed(error, "a malformed type");
    free(id_map_remove(&decoder->types, type->id));
    id_map_add(&decoder->types, type);
    return true;
}

static bool add_details(Pgoutput *decoder, Table *table, Error *error)
{
    if (decoder->details == NULL || details_cache_recall(decoder->details, table))
        return true;
    if (!column_details_read(decoder->lookup.connection, table, error))
        return false;
    details_cache_keep(decoder->details, table);
    return true;
}

static bool describe(Pgoutput *decoder, const SentRelation *sent, uint64_t message_hash,
                     Error *error)
{
    const PublishedTable *known = id_map_find(&decoder->tables, sent->id);
    TableQuestion question = {decoder->config, sent, &decoder->types,
                              known != NULL ? known->table : NULL, decoder->transaction.xid};
    PublishedTable *published = NULL;
    TableFacts facts = {0};
    uint64_t version;

    if (!decoder->lookup.version(&decoder->versions, decoder->lookup.connection,
                                 &decoder->transaction, sent->id, &version, error))
        return false;
    if (known != NULL && version != 0 && known->catalog_version == version &&
        known->message_hash == message_hash)
        return true;
    if (decoder->lookup.table(decoder->lookup.connection, &question, &facts, error))
        published =
            published_table_new(&decoder->config->selection, sent, &facts, question.earlier, error);
    table_facts_free(&facts);
    if (published == NULL)
        return false;
    if (published->table != NULL && !add_details(decoder, published->table, error)) {
        published_table_free(published);
        return false;
    }
    /* After DDL, the same names can stand for other columns. */
    if (published->table != NULL)
        published->table->roster.hash ^= version;
    published->message_hash = message_hash;
    published->catalog_version = version;
    published_table_free(id_map_remove(&decoder->tables, sent->id));
    id_map_add(&decoder->tables, published);
    return true;
}

static bool decode_relation(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    uint64_t message_hash = bytes_hash(HASH_START, cursor->rest);
    SentRelation sent;
    bool ok = take_relation(cursor, &sent) ? describe(decoder, &sent, message_hash, error)
                                           : malformed(error, "a malformed table description");

    sent_relation_free(&sent);
    id_map_clear(&decoder->types, free);
    return ok;
}

static const PublishedTable *take_table(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    const PublishedTable *found = id_map_find(&decoder->tables, (uint32_t)take_number(cursor, 4));

    if (found != NULL && !cursor->overrun)
        return found;
    (void)malformed(error, "a change to a table that it has not described");
    return NULL;
}

static bool is_selected(const Pgoutput *decoder, Op op, const PublishedTable *published)
{
    return decoder->wanted && decoder->operations[op] && published->table != NULL;
}

static bool decode_row(Pgoutput *decoder, Cursor *cursor, Op op, Error *error)
{
    Event event = count_change(decoder, op);
    const PublishedTable *published = take_table(decoder, cursor, error);

    if (published == NULL || !is_selected(decoder, op, published))
        return published != NULL;
    if (!tuples_read(&decoder->tuples, cursor, published, (size_t)decoder->config->max_row_size,
                     &event))
        return malformed(error, "a row that does not fit its table");
    return emit(decoder, &event, error);
}

/* pgoutput lists the leaves of a partitioned table, and not the table. */
static bool decode_truncate(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    Event event = count_change(decoder, OP_TRUNCATE);
    uint64_t count = take_number(cursor, 4);

    (void)take_number(cursor, 1);
    while (count-- > 0) {
        const PublishedTable *published = take_table(decoder, cursor, error);

        if (published == NULL)
            return false;
        if (!is_selected(decoder, OP_TRUNCATE, published))
            continue;
        event.table = published->table;
        event.op = table_is_leaf(event.table) ? OP_TRUNCATE_PARTITION : OP_TRUNCATE;
        if (!emit(decoder, &event, error))
            return false;
    }
    return cursor_ends_here(cursor) || malformed(error, "a malformed truncate");
}

/* A message that is not transactional is a transaction of its own. */
static bool decode_message(Pgoutput *decoder, Cursor *cursor, Error *error)
{
    LogicalMessage message = {.transactional = take_number(cursor, 1) & MESSAGE_IS_TRANSACTIONAL};
    Lsn end = take_number(cursor, 8);
    Event event;

    message.prefix = take_string(cursor);
    message.content = take_bytes(cursor, take_number(cursor, 4));
    if (!cursor_ends_here(cursor) ||
        (!message.transactional && (decoder->stage != OUTSIDE || end == 0)))
        return malformed(error, "a misplaced or malformed message");
    if (!message.transactional)
        start_transaction(decoder, end);
    if (!enter_transaction(decoder, error))
        return false;
    event = count_change(decoder, OP_MESSAGE);
    if (decoder->wanted && logical_message_read(&decoder->messages, &message, &event) &&
        !emit(decoder, &event, error))
        return false;
    return message.transactional || end_transaction(decoder, end, error);
}

static bool decode_inside(Pgoutput *decoder, int kind, Cursor *cursor, Error *error)
{
    switch (kind) {
    case PGOUTPUT_INSERT:
        return decode_row(decoder, cursor, OP_INSERT, error);
    case PGOUTPUT_UPDATE:
        return decode_row(decoder, cursor, OP_UPDATE, error);
    case PGOUTPUT_DELETE:
        return decode_row(decoder, cursor, OP_DELETE, error);
    case PGOUTPUT_TRUNCATE:
        return decode_truncate(decoder, cursor, error);
    case PGOUTPUT_TYPE:
        return decode_type(decoder, cursor, error);
    case PGOUTPUT_RELATION:
        return decode_relation(decoder, cursor, error);
    case PGOUTPUT_COMMIT:
        return decode_commit(decoder, cursor, error);
    default:
        /* Skipping it could be a silent gap. */
        return malformed(error, "a kind of message that this daemon does not know");
    }
}

static bool decode(Decoder *base, Bytes message, Error *error)
{
    Pgoutput *decoder = (Pgoutput *)base;
    Cursor cursor = {message, false};
    int kind = (int)take_number(&cursor, 1);

    if (kind == PGOUTPUT_BEGIN && decoder->tables.count > MAX_TABLES)
        return fail(error, ERROR_TRANSIENT, "reconnecting, to forget the tables that are gone");
    if (kind == PGOUTPUT_BEGIN)
        return decode_begin(decoder, &cursor, error);
    if (kind == PGOUTPUT_BEGIN_PREPARE || kind == PGOUTPUT_COMMIT_PREPARED ||
        kind == PGOUTPUT_ROLLBACK_PREPARED)
        return slot_fail_on_two_phase(decoder->config->slot, ERROR_OPERATOR, error);
    if (kind == PGOUTPUT_ORIGIN)
        return decode_origin(decoder, &cursor, error);
    if (kind == PGOUTPUT_MESSAGE)
        return decode_message(decoder, &cursor, error);
    return enter_transaction(decoder, error) && decode_inside(decoder, kind, &cursor, error);
}

static void close_decoder(Decoder *base)
{
    Pgoutput *decoder = (Pgoutput *)base;

    id_map_clear(&decoder->tables, published_table_free);
    id_map_clear(&decoder->types, free);
    table_versions_free(&decoder->versions);
    tuple_reader_free(&decoder->tuples);
    message_reader_free(&decoder->messages);
    buffer_free(&decoder->origin);
    free(decoder);
}

Decoder *pgoutput_open_decoder(const Source *source, Lookup lookup, bool utf8_database,
                               EventHandler handler)
{
    const Selection *selection = &source->config->selection;
    Pgoutput *decoder = xcalloc(1, sizeof(*decoder));

    *decoder =
        (Pgoutput){.base = {.decode = decode, .close = close_decoder},
                   .config = source->config,
                   .details = source->details,
                   .handler = handler,
                   .lookup = lookup,
                   .operations = {[OP_INSERT] = selection_has_operation(selection, "insert"),
                                  [OP_UPDATE] = selection_has_operation(selection, "update"),
                                  [OP_DELETE] = selection_has_operation(selection, "delete"),
                                  [OP_TRUNCATE] = selection_has_operation(selection, "truncate")},
                   .messages = {.selection = selection, .utf8_database = utf8_database},
                   .wants_local = selection_has_origin(selection, "local")};
    return &decoder->base;
}

static Decoder *open_decoder(const Source *source, Connection *connection, EventHandler handler)
{
    bool utf8 = connection_has_encoding(connection, "UTF8") ||
                connection_has_encoding(connection, "SQL_ASCII");

    return pgoutput_open_decoder(source, lookup_on(connection), utf8, handler);
}

/* Messages are always asked for: they count towards ordinals, which no setting may change. */
static void list_options(const Source *source, AddOption add, Buffer *sql)
{
    Buffer name = {0};

    sql_add_identifier(&name, source->config->publication);
    add(sql, "proto_version", "1");
    add(sql, "publication_names", buffer_text(&name));
    add(sql, "messages", "true");
    buffer_free(&name);
}

static bool ends_transaction(Bytes message)
{
    return message.size >= 2 &&
           (message.data[0] == PGOUTPUT_COMMIT ||
            (message.data[0] == PGOUTPUT_MESSAGE && !(message.data[1] & MESSAGE_IS_TRANSACTIONAL)));
}

static int64_t commit_time(Bytes message)
{
    Cursor cursor = {message, false};

    if (take_number(&cursor, 1) != PGOUTPUT_BEGIN)
        return 0;
    (void)take_number(&cursor, 8);
    return take_time(&cursor);
}

const Plugin pgoutput_plugin = {
    .name = "pgoutput",
    .uses_publication = true,
    .list_options = list_options,
    .ends_transaction = ends_transaction,
    .begin_byte = PGOUTPUT_BEGIN,
    .begin_size = "length(data)",
    .commit_time = commit_time,
    .open_decoder = open_decoder,
};
