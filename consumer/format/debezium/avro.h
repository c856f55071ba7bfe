/*
 * Avro's schemas as Confluent's AvroConverter makes them, and its records read back as JSON.
 *
 * Avro's own C library drops defaults and the converter's properties, and a key's id depends on
 * every byte of its schema. So schemas are parsed with Jansson, and written here.
 */
#ifndef WALFERRY_FORMAT_DEBEZIUM_AVRO_H
#define WALFERRY_FORMAT_DEBEZIUM_AVRO_H

#include "format/format.h"

/* avro_schema.c */

/* Returns a valid name for each column. The caller frees them and the array. */
char **avro_field_names(const SinkConfig *config, const Table *table, Error *error);

/* Converts the schema in the start of a wrapper, as schema.h gives those, and names its subject. */
Schema avro_schema(const SinkConfig *config, const char *wrapper, TableTopic topic, bool is_key);

/* This is Format.list_fields. */
struct json_t *avro_list_fields(const char *text);

/* avro_read.c */

/* All zeroes is ready. */
typedef struct AvroReader {
    IdMap schemas;
    Buffer key;
    Buffer value;
} AvroReader;

void avro_reader_free(AvroReader *reader);

/* This is Format.translate. It gives what JsonConverter writes unwrapped. Any input is safe. */
bool avro_translate(AvroReader *reader, Registry *registry, Bytes *key, Bytes *value,
                    Error *error) MUST_CHECK;

#endif
