#include "position/seal.h"

#include <limits.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include "pattern.h"

enum { NONCE_SIZE = 12, TAG_SIZE = 16 };

bool seal_make(const MaskConfig *config, Seal *seal, Error *error)
{
    uint8_t name[HASH_SIZE];

    *seal =
        (Seal){.has_key = *config->key != '\0', .is_in_use = !pattern_list_is_empty(config->hash)};
    if (!seal->has_key)
        return true;
    if (!hasher_derive(config->key, "walferry seal", seal->key, error) ||
        !hasher_derive(config->key, "walferry key name", name, error))
        return false;
    if (seal->is_in_use)
        seal->mask_key = bytes_hash(HASH_START, (Bytes){name, sizeof(name)}) | 1;
    return true;
}

/* Encrypts and sets the tag, or decrypts and checks it. `out` has room for as much as `in`. */
static bool run_cipher(const Seal *seal, bool encrypts, const uint8_t *nonce, Bytes in,
                       uint8_t *out, uint8_t *tag)
{
    EVP_CIPHER_CTX *context = allocated(EVP_CIPHER_CTX_new());
    int size = 0;
    bool ok =
        in.size <= INT_MAX &&
        EVP_CipherInit_ex(context, EVP_aes_256_gcm(), NULL, seal->key, nonce, encrypts) == 1 &&
        EVP_CipherUpdate(context, out, &size, in.data, (int)in.size) == 1 &&
        (encrypts || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag) == 1) &&
        EVP_CipherFinal_ex(context, out + size, &size) == 1 &&
        (!encrypts || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag) == 1);

    EVP_CIPHER_CTX_free(context);
    return ok;
}

bool seal_close(const Seal *seal, Bytes plain, Buffer *out, Error *error)
{
    uint8_t *nonce = buffer_room(out, NONCE_SIZE + plain.size + TAG_SIZE);
    uint8_t *tag = nonce + NONCE_SIZE + plain.size;

    if (RAND_bytes(nonce, NONCE_SIZE) != 1 ||
        !run_cipher(seal, true, nonce, plain, nonce + NONCE_SIZE, tag))
        return fail(error, ERROR_FAILED,
                    "OpenSSL cannot encrypt with AES-256-GCM; check its configuration");
    buffer_end_at(out, tag + TAG_SIZE);
    return true;
}

bool seal_open(const Seal *seal, Bytes sealed, Buffer *out)
{
    uint8_t tag[TAG_SIZE];
    Bytes body;

    if (!seal->has_key || sealed.size < NONCE_SIZE + TAG_SIZE)
        return false;
    body = (Bytes){sealed.data + NONCE_SIZE, sealed.size - NONCE_SIZE - TAG_SIZE};
    memcpy(tag, body.data + body.size, TAG_SIZE);
    if (!run_cipher(seal, false, sealed.data, body, buffer_room(out, body.size), tag))
        return false;
    out->size += body.size;
    return true;
}
