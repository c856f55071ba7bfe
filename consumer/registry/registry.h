/*
 * A client of Confluent's Schema Registry API. Only one thread may use it.
 *
 * An outage is a transient error, a refused login or URL is ERROR_USAGE, and a refused schema is
 * ERROR_OPERATOR. The message of that last one is only the registry's reason.
 */
#ifndef WALFERRY_REGISTRY_REGISTRY_H
#define WALFERRY_REGISTRY_REGISTRY_H

#include "base/buffer.h"
#include "config/config.h"

typedef struct Registry Registry;

typedef enum SchemaType { SCHEMA_AVRO, SCHEMA_PROTOBUF } SchemaType;

typedef struct Schema {
    SchemaType type;
    char *subject;
    char *text;
    uint32_t id; /* once it is registered */
} Schema;

void schema_free(Schema *schema);

/*
 * This touches no server. With no settings, the registry is one in memory, for a command that has
 * to write records as the daemon does but must change nothing.
 */
Registry *registry_open(const RegistryConfig *config, Error *error);
void registry_close(Registry *registry);

/* Opens one, checks that it answers and takes the login, and closes it. */
bool registry_probe(const RegistryConfig *config, Error *error) MUST_CHECK;

/* Sets the id if the subject has this schema, and otherwise says that it has not. */
bool registry_look_up(Registry *registry, Schema *schema, bool *is_found, Error *error) MUST_CHECK;

/* Sets the id. Adding a schema twice does no harm. */
bool registry_add(Registry *registry, Schema *schema, Error *error) MUST_CHECK;

/* Fails if adding the schema to a subject that exists would. It changes nothing. */
bool registry_check(Registry *registry, const Schema *schema, Error *error) MUST_CHECK;

/* After a refusal: whether the cause was the subject's compatibility level. */
bool registry_found_incompatible(const Registry *registry);

/* Fills in the text and the id of a subject's latest version. The text is NULL if it has none. */
bool registry_read_latest(Registry *registry, const char *subject, Schema *latest,
                          uint32_t *version, Error *error) MUST_CHECK;

/* Returns the text of a schema, for free(). */
char *registry_read(Registry *registry, uint32_t id, Error *error);

#endif
