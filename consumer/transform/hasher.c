#include "transform/hasher.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdlib.h>

struct Hasher {
    EVP_MAC *algorithm;
    EVP_MAC_CTX *context;
};

static bool fail_to_hash(Error *error)
{
    char cause[256];

    ERR_error_string_n(ERR_get_error(), cause, sizeof(cause));
    return fail(error, ERROR_USAGE,
                "OpenSSL cannot compute HMAC-SHA-256 with the key of mask.key_file: %s; check "
                "OpenSSL's configuration, and that the key is long enough for it",
                cause);
}

Hasher *hasher_new(const char *key, Error *error)
{
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char[]){"SHA256"}, 0),
        OSSL_PARAM_construct_end()};
    Hasher *hasher = xcalloc(1, sizeof(*hasher));

    hasher->algorithm = EVP_MAC_fetch(NULL, "HMAC", NULL);
    if (hasher->algorithm != NULL)
        hasher->context = EVP_MAC_CTX_new(hasher->algorithm);
    if (hasher->context != NULL &&
        EVP_MAC_init(hasher->context, (const uint8_t *)key, strlen(key), parameters) == 1)
        return hasher;
    (void)fail_to_hash(error);
    hasher_free(hasher);
    return NULL;
}

void hasher_free(Hasher *hasher)
{
    if (hasher == NULL)
        return;
    EVP_MAC_CTX_free(hasher->context);
    EVP_MAC_free(hasher->algorithm);
    free(hasher);
}

/* With no key, EVP_MAC_init() starts over from the state that the first one's key has left. */
bool hasher_hash(Hasher *hasher, Bytes text, uint8_t hash[HASH_SIZE], Error *error)
{
    size_t size;

    return (EVP_MAC_init(hasher->context, NULL, 0, NULL) == 1 &&
            EVP_MAC_update(hasher->context, text.data, text.size) == 1 &&
            EVP_MAC_final(hasher->context, hash, &size, HASH_SIZE) == 1) ||
           fail_to_hash(error);
}

bool hasher_derive(const char *key, const char *purpose, uint8_t secret[HASH_SIZE], Error *error)
{
    Hasher *hasher = hasher_new(key, error);
    Bytes with_nul = {(const uint8_t *)purpose, strlen(purpose) + 1};
    bool ok = hasher != NULL && hasher_hash(hasher, with_nul, secret, error);

    hasher_free(hasher);
    return ok;
}
