/* HMAC-SHA-256 under one key, for the values of mask.hash. One thread uses a hasher. */
#ifndef WALFERRY_TRANSFORM_HASHER_H
#define WALFERRY_TRANSFORM_HASHER_H

#include "base/buffer.h"
#include "base/error.h"

enum { HASH_SIZE = 32 };

typedef struct Hasher Hasher;

Hasher *hasher_new(const char *key, Error *error);
void hasher_free(Hasher *hasher);

bool hasher_hash(Hasher *hasher, Bytes text, uint8_t hash[HASH_SIZE], Error *error) MUST_CHECK;

/*
 * Makes a secret for another purpose from the key. No column can have it as its hash, since the
 * purpose is hashed with a NUL, which no text of PostgreSQL holds.
 */
bool hasher_derive(const char *key, const char *purpose, uint8_t secret[HASH_SIZE],
                   Error *error) MUST_CHECK;

#endif
