/* Named facts as a JSON object: what /status serves, and what `walferry status` adds to. */
#ifndef WALFERRY_OBSERVE_FACTS_H
#define WALFERRY_OBSERVE_FACTS_H

#include <jansson.h>

#include "base/buffer.h"

/* Takes over the value. */
void fact_set(json_t *facts, const char *name, json_t *value);

/* Bytes that are not UTF-8 are spelled \xNN. */
void fact_set_text(json_t *facts, const char *name, const char *text);
void fact_set_count(json_t *facts, const char *name, uint64_t count);

/* One line of ASCII. */
void facts_write(Buffer *out, const json_t *facts);

/* What only the running daemon knows, for json_decref(). */
json_t *facts_of_daemon(const char *slot);

#endif
