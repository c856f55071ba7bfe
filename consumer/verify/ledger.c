/*
 * Entries come in no order of their keys, and a row for each in a B-tree would cost a page fault
 * each. So they are gathered by a hash of the key, and a block of one bucket is a row.
 */
#include "verify/ledger.h"

#include <errno.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Memory holds the keys of the bucket that is being folded, and each bucket's unfilled block. */
enum { BUCKET_BYTES = 4 * 1024 * 1024, MAX_BUCKETS = 2048, BLOCK_BYTES = 15 * 1024 };

#define MEGABYTE (UINT64_C(1024) * 1024)

typedef struct Bucket {
    Buffer block;
    bool has_ask;
} Bucket;

struct Ledger {
    const char *folder;
    sqlite3 *db;
    sqlite3_stmt *add_block;
    sqlite3_stmt *read_blocks;
    sqlite3_stmt *add_suspect;
    size_t bucket_count;
    Bucket buckets[];
};

/* Nothing has to survive a crash, so one transaction with no journal holds it all. */
#define SCHEMA                                                                                     \
    "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"               \
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -4096; PRAGMA secure_delete = OFF;"      \
    "CREATE TABLE block (bucket INTEGER, entries BLOB); CREATE INDEX by_bucket ON block (bucket);" \
    "CREATE TABLE suspect"                                                                         \
    " (target INTEGER, leaf INTEGER, verdict INTEGER, rows INTEGER, key BLOB);"                    \
    "CREATE INDEX by_place ON suspect (target, leaf, verdict); BEGIN"

static bool fail_on(const Ledger *ledger, Error *error)
{
    return fail(error, ERROR_FAILED,
                "cannot keep the temporary file in %s: %s; make room there, or name another folder "
                "in TMPDIR",
                ledger->folder, sqlite3_errmsg(ledger->db));
}

static bool fail_on_folder(const char *folder, Error *error)
{
    return fail(error, ERROR_USAGE,
                "cannot make a temporary file in %s: %s; name another folder in TMPDIR", folder,
                strerror(errno));
}

static bool check_room(const char *folder, uint64_t bytes, Error *error)
{
    struct statvfs disk;

    if (statvfs(folder, &disk) != 0)
        return fail_on_folder(folder, error);
    if ((uint64_t)disk.f_bavail * disk.f_frsize >= bytes)
        return true;
    return fail(error, ERROR_FAILED,
                "this needs about %" PRIu64 " MB in %s, which has %" PRIu64 " MB free; verify "
                "fewer tables at a time, or name another folder in TMPDIR",
                bytes / MEGABYTE + 1, folder, (uint64_t)disk.f_bavail * disk.f_frsize / MEGABYTE);
}

static bool prepare(Ledger *ledger, const char *sql, sqlite3_stmt **statement)
{
    return sqlite3_prepare_v2(ledger->db, sql, -1, statement, NULL) == SQLITE_OK;
}

static bool create(Ledger *ledger, Error *error)
{
    char *path = xprintf("%s/walferry-verify-XXXXXX", ledger->folder);
    int file = mkstemp(path);
    bool ok = file >= 0 || fail_on_folder(ledger->folder, error);

    if (ok) {
        ok =
            (sqlite3_open_v2(path, &ledger->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                             NULL) == SQLITE_OK &&
             sqlite3_exec(ledger->db, SCHEMA, NULL, NULL, NULL) == SQLITE_OK &&
             prepare(ledger, "INSERT INTO block VALUES (?, ?)", &ledger->add_block) &&
             prepare(ledger, "SELECT entries FROM block WHERE bucket = ? ORDER BY rowid",
                     &ledger->read_blocks) &&
             prepare(ledger, "INSERT INTO suspect VALUES (?, ?, ?, ?, ?)", &ledger->add_suspect)) ||
            fail_on(ledger, error);
        if (unlink(path) != 0 || close(file) != 0)
            ok = fail_on_folder(ledger->folder, error);
    }
    free(path);
    return ok;
}

Ledger *ledger_open(uint64_t bytes, Error *error)
{
    const char *folder = getenv("TMPDIR");
    size_t count = bytes / BUCKET_BYTES < MAX_BUCKETS ? bytes / BUCKET_BYTES + 16 : MAX_BUCKETS;
    Ledger *ledger = xcalloc(1, sizeof(*ledger) + count * sizeof(Bucket));

    /* /tmp is often kept in memory. */
    ledger->folder = folder != NULL && *folder != '\0' ? folder : "/var/tmp";
    ledger->bucket_count = count;
    if (check_room(ledger->folder, bytes, error) && create(ledger, error))
        return ledger;
    ledger_close(ledger);
    return NULL;
}

/* The file is thrown away, so no failure here matters. */
void ledger_close(Ledger *ledger)
{
    if (ledger == NULL)
        return;
    (void)sqlite3_finalize(ledger->add_block);
    (void)sqlite3_finalize(ledger->read_blocks);
    (void)sqlite3_finalize(ledger->add_suspect);
    (void)sqlite3_close(ledger->db);
    for (size_t i = 0; i < ledger->bucket_count; i++)
        buffer_free(&ledger->buckets[i].block);
    free(ledger);
}

/*
 * The target is hashed, and not added to the seed, where the first bytes of a key could undo it.
 * FNV leaves the last bytes weak in the high bits, so they are mixed once more.
 */
uint64_t ledger_hash_key(uint32_t target, Bytes key)
{
    uint64_t seed = bytes_hash(HASH_START, (Bytes){(const uint8_t *)&target, sizeof(target)});
    uint64_t hash = bytes_hash(seed, key);

    hash = (hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

static bool run(Ledger *ledger, sqlite3_stmt *statement, bool is_bound, Error *error)
{
    return (is_bound && sqlite3_step(statement) == SQLITE_DONE &&
            sqlite3_reset(statement) == SQLITE_OK) ||
           fail_on(ledger, error);
}

static bool write_block(Ledger *ledger, size_t index, Error *error)
{
    Buffer *block = &ledger->buckets[index].block;
    bool ok = run(ledger, ledger->add_block,
                  sqlite3_bind_int64(ledger->add_block, 1, (int64_t)index) == SQLITE_OK &&
                      sqlite3_bind_blob64(ledger->add_block, 2, block->data, block->size,
                                          SQLITE_STATIC) == SQLITE_OK,
                  error);

    block->size = 0;
    return ok;
}

bool ledger_add(Ledger *ledger, const Entry *entry, Bytes key, const uint32_t *slots, Error *error)
{
    size_t index = (ledger_hash_key(entry->target, key) >> 32) * ledger->bucket_count >> 32;
    Bucket *bucket = &ledger->buckets[index];
    size_t slot_bytes = entry->slot_count * sizeof(*slots);

    if (bucket->block.size > 0 &&
        bucket->block.size + sizeof(*entry) + key.size + slot_bytes > BLOCK_BYTES &&
        !write_block(ledger, index, error))
        return false;
    bucket->has_ask |= entry->kind == ENTRY_ASK;
    buffer_add(&bucket->block, entry, sizeof(*entry));
    buffer_add(&bucket->block, key.data, key.size);
    buffer_add(&bucket->block, slots, slot_bytes);
    return true;
}

size_t ledger_bucket_count(const Ledger *ledger)
{
    return ledger->bucket_count;
}

bool ledger_take_ask(Ledger *ledger, size_t bucket)
{
    bool has_ask = ledger->buckets[bucket].has_ask;

    ledger->buckets[bucket].has_ask = false;
    return has_ask;
}

static void visit_block(Bytes block, EntryVisitor visit, void *context)
{
    for (size_t at = 0; at < block.size;) {
        const uint8_t *key = block.data + at + sizeof(Entry);
        Entry entry;

        memcpy(&entry, block.data + at, sizeof(entry));
        visit(context, &entry, (Bytes){key, entry.key_size}, key + entry.key_size);
        at += sizeof(entry) + entry.key_size + entry.slot_count * sizeof(uint32_t);
    }
}

static Bytes column_bytes(sqlite3_stmt *statement, int column)
{
    const uint8_t *data = sqlite3_column_blob(statement, column);

    return (Bytes){data, (size_t)sqlite3_column_bytes(statement, column)};
}

bool ledger_read_bucket(Ledger *ledger, size_t bucket, EntryVisitor visit, void *context,
                        Error *error)
{
    int result = sqlite3_bind_int64(ledger->read_blocks, 1, (int64_t)bucket);

    if (result != SQLITE_OK)
        return fail_on(ledger, error);
    while ((result = sqlite3_step(ledger->read_blocks)) == SQLITE_ROW)
        visit_block(column_bytes(ledger->read_blocks, 0), visit, context);
    if (result != SQLITE_DONE || sqlite3_reset(ledger->read_blocks) != SQLITE_OK)
        return fail_on(ledger, error);
    visit_block(buffer_bytes(&ledger->buckets[bucket].block), visit, context);
    return true;
}

bool ledger_add_suspect(Ledger *ledger, const Suspect *suspect, Error *error)
{
    sqlite3_stmt *statement = ledger->add_suspect;

    return run(ledger, statement,
               sqlite3_bind_int64(statement, 1, suspect->target) == SQLITE_OK &&
                   sqlite3_bind_int64(statement, 2, suspect->leaf) == SQLITE_OK &&
                   sqlite3_bind_int64(statement, 3, suspect->verdict) == SQLITE_OK &&
                   sqlite3_bind_int64(statement, 4, (int64_t)suspect->rows) == SQLITE_OK &&
                   sqlite3_bind_blob64(statement, 5, suspect->key.data, suspect->key.size,
                                       SQLITE_STATIC) == SQLITE_OK,
               error);
}

bool ledger_clear_suspects(Ledger *ledger, Error *error)
{
    return sqlite3_exec(ledger->db, "DELETE FROM suspect", NULL, NULL, NULL) == SQLITE_OK ||
           fail_on(ledger, error);
}

bool ledger_read_suspects(Ledger *ledger, SuspectVisitor visit, void *context, Error *error)
{
    sqlite3_stmt *statement;
    int result = SQLITE_ROW;
    bool ok = true;

    if (!prepare(ledger, "SELECT * FROM suspect ORDER BY target, leaf, verdict", &statement))
        return fail_on(ledger, error);
    while (ok && (result = sqlite3_step(statement)) == SQLITE_ROW)
        ok = visit(context,
                   &(Suspect){(uint32_t)sqlite3_column_int64(statement, 0),
                              (uint32_t)sqlite3_column_int64(statement, 1),
                              sqlite3_column_int(statement, 2),
                              (uint64_t)sqlite3_column_int64(statement, 3),
                              column_bytes(statement, 4)},
                   error);
    ok = ok && (result == SQLITE_DONE || fail_on(ledger, error));
    (void)sqlite3_finalize(statement); /* It would only repeat the step's error. */
    return ok;
}
