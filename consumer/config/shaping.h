/* Reads the settings that hide data or shape records, and checks that they go together. */
#ifndef WALFERRY_CONFIG_SHAPING_H
#define WALFERRY_CONFIG_SHAPING_H

#include "base/buffer.h"
#include "config/config.h"

/* These check one value each, as the functions of rules.h do. */
bool check_topic_template(const char *text, Error *error) MUST_CHECK;
bool check_outbox_topic(const char *text, Error *error) MUST_CHECK;
bool check_outbox_fields(const char *text, Error *error) MUST_CHECK;
bool check_flat_fields(const char *text, Error *error) MUST_CHECK;
bool check_key_choice(const char *tables, const char *columns, Error *error) MUST_CHECK;

/* Call this once every value has been assigned. */
bool shaping_settle(Config *config, Error *error) MUST_CHECK;

void outbox_fields_free(OutboxConfig *outbox);

/* The items of sink.flat_fields. */
typedef enum FlatField {
    FLAT_OP,
    FLAT_DB,
    FLAT_SCHEMA,
    FLAT_TABLE,
    FLAT_LSN,
    FLAT_XID,
    FLAT_COMMIT_TIME,
    FLAT_TIME,
    FLAT_FIELD_COUNT
} FlatField;

/* Fills `fields` from a checked list, in its order, and returns how many there are. */
size_t flat_fields_read(const char *text, FlatField fields[FLAT_FIELD_COUNT]);

/* A name as the settings give it, with room for each of its bytes to be spelled \xNN. */
typedef struct ColumnName {
    char text[256];
} ColumnName;

/* Steps through the columns of a line of [keys]. */
bool key_choice_next(const char **rest, ColumnName *column);

/* Returns the columns of the first line of [keys] that matches the table. An outbox has none. */
const char *key_choice_of(const SinkConfig *config, const char *schema, const char *table);

bool is_outbox_table(const SinkConfig *config, const char *schema, const char *table);

/* The placeholders of sink.topic_template stand for the prefix, the schema and the table. */
extern const char *const topic_placeholders[3];

/* Appends the template with each of the `count` placeholders replaced by its value. */
void template_expand(const char *text, const char *const *placeholders, const char *const *values,
                     size_t count, Buffer *out);

/* Appends outbox.topic with this route. */
void outbox_add_topic(const OutboxConfig *outbox, const char *route, Buffer *out);

#endif
