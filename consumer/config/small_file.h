/* Reads the files that settings come from or name, whatever stands at their paths. */
#ifndef WALFERRY_CONFIG_SMALL_FILE_H
#define WALFERRY_CONFIG_SMALL_FILE_H

#include "base/buffer.h"
#include "base/error.h"

/*
 * Reads a regular file into an empty buffer, and never blocks on it. `what` names the file in
 * messages, as in "the configuration file".
 */
bool small_file_read(const char *path, const char *what, size_t limit, Buffer *content,
                     Error *error) MUST_CHECK;

#endif
