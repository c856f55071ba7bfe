/* Telling text from other bytes. */
#ifndef WALFERRY_BASE_UTF8_H
#define WALFERRY_BASE_UTF8_H

#include "base/buffer.h"

/* The length of the character at `at`, or 0 if it is cut, overlong, a surrogate or too high. */
size_t utf8_character_length(const uint8_t *at, size_t left);

bool utf8_is_valid(Bytes text);

/* A copy with each byte that is not UTF-8 spelled \xNN, as the plugin spells names. Free it. */
char *utf8_name(const char *name);

#endif
