/* What the libFuzzer targets share. Each fuzz_NAME.c is one, and seeds.py gives it valid inputs. */
#ifndef WALFERRY_TESTS_FUZZ_H
#define WALFERRY_TESTS_FUZZ_H

#include <assert.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "source/plugin.h"

#ifdef NDEBUG
#error "the targets state their properties with assert()"
#endif

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/*
 * Takes the next part off an input that holds several; false at its end. The part is a copy of its
 * exact size, which replaces the one before, so that reading past it or keeping it is caught.
 * Start with an empty part, and go on to the end.
 */
bool next_part(Bytes *input, Bytes *part);

/* Aborts unless the text is one JSON value on one line. */
void check_json(Bytes text);

/* Writes each event in every format, and aborts on one that is outside a transaction. */
EventHandler checking_handler(bool *in_transaction);

/* Gives each part to a decoder that has that handler, and closes it. */
void decode_parts(const Plugin *plugin, Decoder *decoder, const bool *in_transaction, Bytes input);

#endif
