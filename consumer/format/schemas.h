/* Names the subjects of a format's schemas, registers those, and explains a refusal. */
#ifndef WALFERRY_FORMAT_SCHEMAS_H
#define WALFERRY_FORMAT_SCHEMAS_H

#include "format/format.h"

/* Confluent's framing is a zero, and then the schema's id in four big-endian bytes. */
enum { FRAME_SIZE = 5 };

static inline void schema_add_frame(Buffer *out, uint32_t id)
{
    uint8_t frame[FRAME_SIZE] = {0, (uint8_t)(id >> 24), (uint8_t)(id >> 16), (uint8_t)(id >> 8),
                                 (uint8_t)id};

    buffer_add(out, frame, sizeof(frame));
}

/* Moves past the frame and sets the id, unless the bytes have no frame. */
bool schema_take_frame(Bytes *bytes, uint32_t *id) MUST_CHECK;

/* Returns the subject for free(). `record` is the full name of the schema's message or record. */
char *schema_subject(TableTopic topic, bool is_key, const char *record);

/*
 * Calls Format.prepare, and registers the table's schemas if there is a registry. That happens
 * outside the Kafka transaction, and can be repeated.
 */
void *encoder_prepare(Encoder *encoder, const Table *table, TableTopic topic, Error *error);

/* Sets the id of a schema that is not a table's, and frees its subject and text. */
bool encoder_register(Encoder *encoder, Schema *schema, Error *error) MUST_CHECK;

/*
 * Fails as encoder_prepare() would for a table that the format has prepared, and registers nothing.
 * `warning` gets what that would log, and is otherwise left as it is.
 */
bool encoder_check_schemas(Encoder *encoder, const Table *table, void *prepared, Error *warning,
                           Error *error) MUST_CHECK;

#endif
