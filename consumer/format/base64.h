/* RFC 4648's base64, with padding: how a piece's data travels in JSON. Both functions append. */
#ifndef WALFERRY_FORMAT_BASE64_H
#define WALFERRY_FORMAT_BASE64_H

#include "base/buffer.h"

void base64_encode(Buffer *out, Bytes data);
bool base64_decode(Buffer *out, Bytes text) MUST_CHECK;

#endif
