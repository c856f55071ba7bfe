/*
 * A format turns an event into the key, value and headers of a record. Its layout says which topics
 * those records go to. The rest of the daemon reads these two, and never asks which format it has.
 *
 * A session opens the format once. The first event of a table, and the first after each change to
 * its description, is preceded by prepare(). Only the publishing thread uses a format.
 */
#ifndef WALFERRY_FORMAT_FORMAT_H
#define WALFERRY_FORMAT_FORMAT_H

#include "base/headers.h"
#include "config/config.h"
#include "event/event.h"
#include "event/numberings.h"
#include "format/layout.h"
#include "observe/metrics.h"
#include "registry/registry.h"

typedef struct Format Format;

/* Where a format that numbers its fields keeps the numbers. All zeroes keeps them in memory. */
typedef struct FieldStore {
    Numberings *numberings;
    bool has_exact_numbers; /* A Column.number is as of the row, and not from today's catalog. */
    void *context;

    /* This returns Numbering.origin of state.proto. Like the next, it may be NULL. */
    uint64_t (*origin)(void *context, const Table *table);

    /* This reads what a daemon has added to the numberings. */
    bool (*refresh)(void *context, Error *error);

    /* If set, this stores changed numberings. Call it before a record that uses them leaves. */
    bool (*store)(void *context, Error *error);
} FieldStore;

/* A format while it is open. Its user sets the first four members, and leaves the rest zero. */
typedef struct Encoder {
    const SinkConfig *config;
    const char *database;
    FieldStore fields;
    bool is_private; /* Its records are not published, so it registers its schemas in memory. */

    const Format *format;
    Registry *registry; /* NULL unless records are framed for one */
    Numberings own_numberings;
    void *state; /* the format's own */
} Encoder;

/* Opens the format that the settings name. Closing is safe after a failure, and on all zeroes. */
bool encoder_open(Encoder *encoder, Error *error) MUST_CHECK;
void encoder_close(Encoder *encoder);

/* The topic that a table's records go to. */
typedef struct TableTopic {
    const char *name;
    bool is_shared; /* Its route can match several tables. */
} TableTopic;

/* The schemas of a table's records. One that has no text is not needed. */
typedef struct TableSchemas {
    Schema key;
    Schema value;
    bool key_id_moves_rows; /* The key's id is among the bytes that choose a partition. */
} TableSchemas;

/* What a record is to be made of. */
typedef struct Encoding {
    const Event *event;
    const char *topic;
    const void *prepared; /* for the event's table; NULL unless the record goes to its topic */
    KeyKind key;
    bool is_refetched; /* If the row has an unchanged value, it will be sent again whole. */
    bool is_bare;      /* This is for bare_encode(), and no format gets it. */

    /*
     * This is NULL at first. If the record turns out too large for its topic, its value is sent in
     * pieces, and the event is encoded again with this OP_LARGE event that points to them. The
     * format then either writes the stub as the value, or puts it in a field or in the header
     * STUB_HEADER and marks the values that are longer than `value_limit` as omitted. The limit is
     * halved until the record fits.
     */
    const Event *stub;
    size_t value_limit;
} Encoding;

#define STUB_HEADER "__walferry.large"

typedef struct Encoded {
    Buffer key;
    Buffer value;
    Headers headers;
    size_t tombstone_headers; /* The tombstone after a delete repeats this many of the headers. */
    size_t key_frame; /* This many bytes at the start of the key have no say in its partition. */

    /* A reader that knows only the row's fields gets a wrong value for this column, or NULL. */
    const Column *lost;
    Loss loss;
} Encoded;

/* Keeps the gravest loss of a record. */
static inline void encoded_note_loss(Encoded *encoded, Loss loss, const Column *column)
{
    if (encoded->lost == NULL || loss < encoded->loss) {
        encoded->lost = column;
        encoded->loss = loss;
    }
}

/* Empties it for the next record. */
void encoded_reset(Encoded *encoded);
void encoded_free(Encoded *encoded);

struct json_t;

struct Format {
    const char *name; /* the value of sink.format */
    const Layout *layout;
    bool needs_details; /* It reads Column.details. */

    /* This returns the format as these settings make it. Without it, no setting changes it. */
    const Format *(*variant)(const SinkConfig *config);

    /* This appends to `out`, which is empty. It is the only function that a format must have. */
    bool (*encode)(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error);

    /* These set and free `encoder->state`. close() is called only after an open() that passed. */
    bool (*open)(Encoder *encoder, Error *error);
    void (*close)(Encoder *encoder);

    /*
     * This works out once what all of a table's records share, and returns NULL on failure. The
     * result must borrow nothing from the table.
     */
    void *(*prepare)(Encoder *encoder, const Table *table, TableTopic topic, Error *error);
    void (*release)(void *prepared);

    /* A format whose tables have schemas has the next three, which format/schemas.c calls. */
    TableSchemas *(*schemas)(void *prepared);
    /* This may be NULL. It is called once those have their ids, before the first record. */
    void (*adopt)(Encoder *encoder, const Table *table, TableTopic topic, const void *prepared);
    /* This returns an object with a string for each field of a row, or NULL for other text. */
    struct json_t *(*list_fields)(const char *schema);

    /*
     * For `tail` and `verify`, if the records cannot be read without their schemas. It points the
     * key and the value at the same in a form that can, until its next call, and leaves any other
     * record as it is. The members below then see only that form.
     */
    bool (*translate)(Encoder *encoder, const char *topic, Bytes *key, Bytes *value, Error *error);

    /* This returns the name that a column has in read_view's rows, if that is not its own. */
    const char *(*column_name)(const void *prepared, size_t column);

    /* For `tail`: whether this JSON is a record of the format, to be printed as it is. */
    bool (*owns_json)(const struct json_t *record);

    /*
     * For `verify`, which reads a format that lacks this as protobuf. It returns a record as an
     * object with the members of the JSON view, whose values may have any form that is the same for
     * equal rows. It returns NULL for a record of another format. A flat row's has no names.
     */
    struct json_t *(*read_view)(Bytes key, Bytes value, const Headers *headers);

    /* This returns the part of a key that tells rows apart, if that is not all of it. */
    Bytes (*bare_key)(Bytes key);

    /*
     * This turns such a key into the array of values that the JSON format's key is, if it is not
     * one already. It returns NULL if the key is not of this table, or cannot be read.
     */
    struct json_t *(*read_key)(struct json_t *key, const void *prepared);
};

/* These are in the order of the choices of sink.format, and end with NULL. */
extern const Format *const formats[];

/* Returns the format that sink.format names, or JSON if the sink is standard output. */
const Format *format_in_use(const SinkConfig *config);

/* Whether that format, or an outbox, reads Column.details. */
bool format_needs_details(const SinkConfig *config);

/* A record whose value cannot name its row's partition does so in these headers. */
#define LEAF_SCHEMA_HEADER "__walferry.leaf_schema"
#define LEAF_TABLE_HEADER "__walferry.leaf_table"

/* Adds them if the table is a leaf, and has no topic of its own. */
void format_add_leaf_headers(const Layout *layout, const Table *table, Headers *headers);

/*
 * Kafka Connect parses a header that looks like JSON, and its sinks die on an object whose members
 * differ in type. This gives the object that `header` ends with a member that Connect cannot parse,
 * so that it takes the header as a string.
 */
void header_keep_as_text(Buffer *header);

/* Adds the header STUB_HEADER, if the record needs one. False if the stub is malformed. */
bool format_add_stub_header(const Encoding *encoding, Headers *headers) MUST_CHECK;

/* Fills the error for an event that holds a malformed value. Returns false. */
bool format_refuse_value(const Event *event, Error *error);

/*
 * walferry's own two encodings. Each function appends to `out`. It returns false, and leaves `out`
 * as it was, only if a value in the event is malformed. JSON has no line break in or after it.
 */
extern const Format protobuf_format;
bool protobuf_encode_key(const Event *event, KeyKind kind, Buffer *out);
bool protobuf_encode_event(const Event *event, Buffer *out);

/* Appends the fields from `op` to `origin`, with or without the names of a leaf's root. */
void protobuf_add_head(const Event *event, bool names_table, Buffer *out);

extern const Format json_format;
bool json_encode_key(const Event *event, KeyKind kind, Buffer *out);
bool json_encode_event(const Event *event, Buffer *out);

/* Appends a row's key as a message quotes it, which is "(none)" if it has none to show. */
void json_describe_key(const Event *event, Buffer *out);

/* Shows bytes as a string if they are text, and otherwise in an object that cannot be one. */
void json_add_content(Buffer *out, Bytes content);

/* Appends a key of the kind KEY_OF_NAME, which is the bare name in both of those encodings. */
void format_add_name_key(const Event *event, Buffer *out);

/*
 * A bare record's value is a notification's payload or a message's content. This header has the
 * channel or the prefix, and tells such a record from an event, which any role could imitate.
 */
#define BARE_HEADER "__walferry.bare"

bool bare_encode(Encoder *encoder, const Encoding *encoding, Encoded *out, Error *error);

#endif
