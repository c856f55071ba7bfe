/* Encrypts the real keys that the state and the requests hold while columns are hashed. */
#ifndef WALFERRY_POSITION_SEAL_H
#define WALFERRY_POSITION_SEAL_H

#include "config/config.h"
#include "transform/hasher.h"

/* All zeroes has no key, and opens nothing. */
typedef struct Seal {
    bool has_key;
    bool is_in_use; /* Something is hashed, so keys are to be sealed. */
    uint8_t key[HASH_SIZE];
    uint64_t mask_key; /* as Shaping.mask_key of state.proto */
} Seal;

bool seal_make(const MaskConfig *config, Seal *seal, Error *error) MUST_CHECK;

/* Appends the bytes as TableState.sealed describes. */
bool seal_close(const Seal *seal, Bytes plain, Buffer *out, Error *error) MUST_CHECK;

/* Appends the plain bytes. It appends nothing, and is false, if another key has sealed them. */
bool seal_open(const Seal *seal, Bytes sealed, Buffer *out) MUST_CHECK;

#endif
