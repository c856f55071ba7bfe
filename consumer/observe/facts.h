/* Facts are the members of a JSON object, which /status serves and `walferry status` adds to. */
#ifndef WALFERRY_OBSERVE_FACTS_H
#define WALFERRY_OBSERVE_FACTS_H

#include <jansson.h>

#include "base/buffer.h"

/* Bytes that are not UTF-8 are spelled \xNN. */
void fact_set_text(json_t *facts, const char *name, const char *text);
void fact_set_count(json_t *facts, const char *name, uint64_t count);

/* Writes the facts as one line of ASCII. */
void facts_write(Buffer *out, const json_t *facts);

/* Returns the facts that only the running daemon knows. Release them with json_decref(). */
json_t *facts_of_daemon(const char *slot);

#endif
