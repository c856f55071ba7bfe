/*
 * What the parts of `walferry verify` share.
 *
 * Each record of a topic, and each row of a table, becomes a short entry with the row's key and
 * hashes of its values. The entries go to a ledger on disk, in buckets by key, and one bucket at a
 * time is folded in memory.
 *
 * A round reads the topics to their ends, then the tables, and then the topics again. The records
 * of that last part are the round's window. A row was read at some moment within the window, so its
 * key is right if the row equals the subscriber's at any moment there. That holds however often the
 * row changes, and needs no pause in the writes.
 *
 * For example, the topic ends with (1, 'a'), the table is read as (1, 'b'), and the window then
 * brings 'b' and 'c'. The key is right. Had the window brought only 'c', the key would be a
 * suspect, and is reported if further rounds, which wait for the daemon, agree.
 */
#ifndef WALFERRY_VERIFY_VERIFICATION_H
#define WALFERRY_VERIFY_VERIFICATION_H

#include "drift/judge.h"
#include "session/translator.h"
#include "subscribe/follow.h"
#include "transform/transform.h"
#include "verify/ledger.h"

typedef enum Verdict {
    VERDICT_MISSING,
    VERDICT_EXTRA,
    VERDICT_DIFFERENT,
    VERDICT_KEPT,     /* Only the topic has the row, and on purpose. */
    VERDICT_UNJUDGED, /* The topic lacks it, or some of it, but retention has cut the topic. */
    VERDICT_COUNT
} Verdict;

/* A place in a topic. `order` counts the records that have been read, of all partitions. */
typedef struct Moment {
    Lsn lsn;
    uint64_t order;
    uint32_t ordinal;
} Moment;

/* How far a partition has been read. */
typedef struct Cursor {
    Moment moment;
    EventId highest;
    bool has_dropped; /* The latest event was a repeat that does not count. */
} Cursor;

typedef struct Target Target;

/* A table that holds rows of a target. */
typedef struct Leaf {
    uint32_t name; /* a hash of its names as a leaf, or 0 if it is none; first, for IdMap */
    Target *target;
    Relation *relation;
    uint64_t published_hash; /* of its description as it is published */
    bool is_keyed;           /* as it is published */
    bool has_derived_key;    /* as in Outline */
    void *prepared;          /* by the format, or NULL */
    int64_t drift;           /* Drift.noted_at if it was marked as stale at the start, or 0 */
} Leaf;

/* A table has had a leaf's name until `left_at`. Its rows are dead, or else kept on purpose. */
typedef struct Tenure {
    Lsn left_at;
    bool is_dead;
} Tenure;

typedef struct Tenures {
    uint32_t name; /* as Leaf.name; first, for IdMap */
    Tenure *items; /* in no order */
    size_t count;
} Tenures;

/* What one partition of a topic has said of a leaf, or of a whole table. */
typedef struct Mark {
    Moment truncated; /* all zeroes if it has not been */
    bool has_copy;    /* A snapshot begins there, so nothing that retention has cut is needed. */
} Mark;

typedef struct Marks {
    uint32_t name; /* as Leaf.name; first, for IdMap */
    Mark *partitions;
    int32_t count;
} Marks;

/* Columns that can be left unchanged have a slot each in an entry, and all others share slot 0. */
typedef struct TargetColumn {
    char *name;
    size_t length;
    uint32_t slot;
    bool identifies; /* See Target.keys_repeat. */
} TargetColumn;

enum { SAMPLES = 20 };

/* A table as subscribers know it. */
struct Target {
    char *key; /* first, for NameMap */
    uint32_t index;
    char *schema;
    char *name;
    char *topic;
    bool shares_topic;
    bool lacks_topic;

    /*
     * Its rows can share the Kafka key that [keys] has chosen. An entry's key then ends in a hash
     * of the columns of the table's own key.
     */
    bool keys_repeat;
    bool has_keyless_leaf;
    IdMap leaves; /* It has none only if it has a `problem`. */
    IdMap tenures;
    bool keeps_all; /* No row that only the topic has is wrong, since deletes are left out. */
    TargetColumn *columns;
    size_t column_count;
    uint32_t slot_count;

    IdMap marks;
    int32_t *cut; /* the partitions whose first records are gone */
    size_t cut_count;

    /* These are the results. */
    char *problem; /* why it could not be compared, or NULL */
    uint64_t rows;
    uint64_t counts[VERDICT_COUNT];
    char *samples[VERDICT_COUNT][SAMPLES]; /* keys, as JSON */
    uint64_t suspects;                     /* the rows that are wrong by the latest round */
    bool needs_scan;                       /* Some of those cannot be looked up by key. */
    bool was_stale;
    bool is_stale;
};

/* What the readers of the topics and the tables have found of one record or row. */
typedef struct Digest {
    Target *target;
    Op op;
    bool keyless;
    uint32_t leaf; /* as Leaf.name */
    EventId id;
    uint64_t identity; /* the hash that Target.keys_repeat speaks of; 0 for a tombstone */
    uint32_t *before;  /* slots; only for a keyless row that has an old image, else NULL */
    uint32_t *after;
} Digest;

/* A slot holds a hash, or else one of these. */
enum { SLOT_NULL, SLOT_ABSENT, SLOT_UNCHANGED, SLOT_OMITTED, SLOT_LOST, SLOT_FIRST_HASH };

typedef struct Verification {
    const Config *config;
    const Format *format;
    Session session; /* with an ordinary connection, and the state as it was at the start */
    DetailsCache details;
    State lineages; /* The rulebook changes these, and the session's state is read again. */
    Rulebook rules;
    Transformer transformer;
    Encoder encoder;       /* for the tables' rows */
    Translator translator; /* for the topics' records */
    Millis deadline;
    bool has_daemon;
    Lsn began_at; /* the end of WAL when the tables were listed */

    NameMap by_name;
    Target **targets;
    size_t target_count;
    Target *last_target; /* Records come in runs of one table. */
    IdMap ids;           /* of the leaves that can be compared */
    uint64_t row_estimate;
    uint32_t *slots; /* room for two rows of any target */
    uint32_t most_slots;

    Ledger *ledger;
    Buffer key;          /* of the entry at hand, if it is not the Kafka key */
    PartitionList *next; /* the offset to go on from, for each partition that has been read */
    Cursor *latest;      /* for each of those */
    uint64_t records;
    uint8_t round;
    uint64_t window; /* the `order` with which the round's window starts */
    Lsn views_end;   /* No commit that a reading of a table has seen ends after this. */
} Verification;

/* targets.c */

/* Lists the selected tables that match the patterns, or all of them if there are none. */
bool targets_find(Verification *verification, const char *patterns, Error *error) MUST_CHECK;

/* Adds what the state knows of the rows that are kept on purpose, and of stale marks. */
void targets_read_state(Verification *verification);

/* Adds the tables that are stale because they are no longer published, each with its problem. */
void targets_add_left_out(Verification *verification, const char *patterns);

/* Returns NULL if no target has these names. */
Target *targets_look_up(Verification *verification, const char *schema, const char *name);

/* Gives the target up, unless it has been already. */
void target_give_up(Verification *verification, Target *target, const char *format, ...)
    PRINTF_LIKE(3, 4);

uint32_t leaf_name_hash(TableNames names);
void targets_free(Verification *verification);

/* digest.c */

/* A record in a format that has Format.read_view. A flat one is taken to be of `presumed`. */
typedef struct JsonRecord {
    Bytes key;
    Bytes value;
    const Headers *headers;
    const Target *presumed;
} JsonRecord;

/* These leave `target` NULL for an event of no target. The second is false for a wrong record. */
void digest_event(Verification *verification, const Event *event, Digest *digest);
bool digest_json(Verification *verification, JsonRecord record, Digest *digest) MUST_CHECK;

/* Returns the key of a keyed row's entries, which lasts until the next call. */
Bytes digest_key(Verification *verification, const Digest *digest, Bytes kafka_key);

/* Enters a change that the topic has, or a row of the table. `key` is the Kafka key. */
bool digest_enter_record(Verification *verification, const Digest *digest, Bytes key,
                         int32_t partition, Moment moment, Error *error) MUST_CHECK;
bool digest_enter_row(Verification *verification, const Digest *digest, Bytes key,
                      Error *error) MUST_CHECK;

/* Appends a key as JSON, for people. It is null for a row that has no key. */
void key_add_json(const Target *target, Bytes key, Buffer *out);

/* Appends a line for Repair.keys. It appends nothing, and is false, if the key has no such form. */
bool key_add_line(const Verification *verification, const Leaf *leaf, Bytes key,
                  Buffer *lines) MUST_CHECK;

/* topics.c */

/* Reads the topics up to their present ends. The first call also opens the ledger. */
bool topics_read(Verification *verification, Error *error) MUST_CHECK;

/* tables.c */

/* Some keys of a leaf, as lines for Repair.keys, or with none the whole leaf. */
typedef struct Reading {
    Leaf *leaf;
    Buffer keys;
    size_t key_count; /* Only whoever adds the keys keeps this up. */
} Reading;

/* Whether the reading is of this leaf, and short enough to take another key. */
bool reading_has_room(const Reading *reading, const Leaf *leaf);

/* All zeroes is an empty list. */
typedef struct Readings {
    Reading *items;
    size_t count;
} Readings;

Reading *readings_add(Readings *readings, Leaf *leaf);

/* Returns the last reading if it has room for a key of this leaf, and else a new one. */
Reading *readings_find_room(Readings *readings, Leaf *leaf);

void readings_free(Readings *readings);

/* This gets each row that is read, with the key that the table itself has for it. */
typedef struct RowTaker {
    bool (*take)(void *context, Leaf *leaf, const Digest *digest, Bytes kafka_key, Row own_key,
                 Error *error);
    void *context;
} RowTaker;

/* Returns the taker that enters the rows into the ledger. */
RowTaker tables_enterer(Verification *verification);

/*
 * Reads the rows, and empties the list. `take` may be NULL. A target with keys that the server
 * refuses gets `needs_scan`.
 */
bool tables_read(Verification *verification, Readings *readings, RowTaker taker,
                 Error *error) MUST_CHECK;

/* fold.c */

/* Judges every key in the first round, and later those asked about. It keeps the suspects. */
bool fold_round(Verification *verification, Error *error) MUST_CHECK;

/* repair.c */

/* Has the daemon read the suspects again, and waits for that. `sent` counts the keys. */
bool repair_suspects(Verification *verification, uint64_t *sent, Error *error) MUST_CHECK;

/* Has the daemon end the marks of the targets that are equal, and waits for that. */
bool repair_end_marks(Verification *verification, Error *error) MUST_CHECK;

/* verify.c */

/* Waits for the daemon to publish up to there, with its copies and repairs of the targets. */
bool verification_await(Verification *verification, Lsn lsn, Error *error) MUST_CHECK;

/* Fails once a stop is requested or the deadline has passed. */
bool verification_check_time(const Verification *verification, Error *error) MUST_CHECK;

uint64_t verification_suspects(const Verification *verification);

/* report.c */

/* Adds a row to the target's counts and samples. */
void target_count(Target *target, const Suspect *suspect);

static inline bool target_is_equal(const Target *target)
{
    return target->problem == NULL && target->suspects == 0;
}

void report_add_text(const Verification *verification, bool repaired, Buffer *out);
void report_add_json(const Verification *verification, bool is_equal, Buffer *out);

#endif
