/* Obtains the tokens of an OAUTHBEARER login, and learns when they expire. Any thread may ask. */
#ifndef WALFERRY_KAFKA_TOKEN_H
#define WALFERRY_KAFKA_TOKEN_H

#include "service/secret.h"

typedef struct Token {
    char *text;
    int64_t expires; /* milliseconds since 1970 */
    int64_t renew_at;
} Token;

/* Returns when a JWT or an MSK token expires, in milliseconds since 1970, or else 0. */
int64_t token_read_expiry(const char *text);

/* Gives a valid token, whose text the caller frees. It fails as secret_obtain() does. */
bool token_obtain(const Secret *source, Patience patience, Token *token, Error *error) MUST_CHECK;

/* A token can be revoked before it expires, so after a refusal the command is asked again. */
void token_note_refusal(void);

#endif
