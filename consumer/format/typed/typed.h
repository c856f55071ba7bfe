/*
 * What the parts of sink.format = typed-protobuf share. docs/reference/typed-protobuf.md describes
 * the messages.
 *
 * A field's number and type never change, so the latest numbering of a topic reads all of its
 * records. The numbering is stored with the position, and so with the first record that needs it.
 */
#ifndef WALFERRY_FORMAT_TYPED_TYPED_H
#define WALFERRY_FORMAT_TYPED_TYPED_H

#include "format/field_numbers.h"
#include "format/format.h"
#include "wire.h"

typedef Walferry__V1__NumberedField NumberedField;
typedef Walferry__V1__FieldName FieldName;

/*
 * An Event has the numbers of walferry.v1.Event, and these. Its version stands where that has the
 * key, so the wire type tells the two apart. The marks are in the order of the four rows.
 */
enum { TYPED_VERSION = EVENT_KEY, TYPED_BEFORE_MARKS = 26, TYPED_NEW_KEY_MARKS = 29 };
enum { MARKS_NULLS = 1, MARKS_UNCHANGED = 2, MARKS_OMITTED = 3, MARKS_LITERALS = 4 };
enum { LITERAL_FIELD = 1, LITERAL_TEXT = 2, LITERAL_RAW_TEXT = 3 };
enum { LIST_VALUES = 1, TIMESTAMP_SECONDS = 1, TIMESTAMP_NANOS = 2 };

/* Protobuf keeps the numbers from 19,000 to 19,999 for itself. */
enum { LAST_FIELD = 18999, KEY_JSON = 20000 };

/* This is the format's state. All zeroes is ready. */
typedef struct Typed {
    Buffer marks[MARKS_LITERALS + 1]; /* of the row that is being written */

    /* The rest is for typed_translate(). */
    Buffer key;
    Buffer value;
    Buffer cells;
    Buffer values;
    NameMap awaited;
} Typed;

/* numbering.c */

/* Returns Numbering.name, for free(). `package` is used only if the topic is shared. */
char *numbering_name(TableTopic topic, const char *package);

/*
 * Brings the numbering up to date with the table, and sets the field of each column. `subject`
 * is where the numbers are looked for if the store has none. The result belongs to the store.
 */
const Numbering *numbering_assign(Encoder *encoder, const Table *table, const char *name,
                                  const char *subject, size_t *fields, Error *error);

/* Stores Numbering.key_columns and key_form, and warns if only the second has changed. */
void numbering_note_key(Encoder *encoder, const Table *table, const char *name, uint64_t columns,
                        uint64_t form);

/* Returns the name that the field's column had in this version. The field must have a kind. */
const char *field_column_name(const NumberedField *field, uint32_t version);

/* proto_text.c */

/* These return text for free(). The table is read only for its names. */
char *proto_package(const SinkConfig *config, const Table *table, TableTopic topic);
char *proto_field_name(const char *column);
char *proto_numbered_name(const char *name, uint32_t number);

/* These return the text of a .proto file, for free(). `fields` is as numbering_assign() sets it. */
char *proto_of_event(const char *package, const Numbering *numbering, const Table *table,
                     const size_t *fields);
char *proto_of_key(const char *package, const Numbering *numbering, const Table *table,
                   const size_t *fields);

/*
 * Reads the fields of Row, or else of Key, back from such text as a registry may have respelled it.
 * Returns a numbering for message_free(), or NULL if it has neither. Any text is safe.
 */
Numbering *proto_read_fields(const char *text);

/* This is Format.list_fields. */
struct json_t *proto_list_fields(const char *text);

/* translate.c */

/* This is Format.translate. It gives a walferry.v1.Event, and a key of the JSON format. */
bool typed_translate(Encoder *encoder, const char *topic, Bytes *key, Bytes *value, Error *error);

#endif
