/* Lets `tail` and `verify` read the records of a format that has Format.translate. */
#ifndef WALFERRY_SESSION_TRANSLATOR_H
#define WALFERRY_SESSION_TRANSLATOR_H

#include "session/session.h"

/* Set the first two members, and leave the rest zero. The first use opens what it needs. */
typedef struct Translator {
    const Config *config;
    bool outlasts_outages; /* It waits for the registry and for Kafka however long that takes. */
    Session session;       /* only for its state */
    Encoder encoder;
} Translator;

/* Does what Format.translate does, and nothing under a format that has none. */
bool translator_apply(Translator *translator, const char *topic, Bytes *key, Bytes *value,
                      Error *error) MUST_CHECK;

void translator_close(Translator *translator);

#endif
