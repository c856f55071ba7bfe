/* Reads a file that a setting or a flag names, without ever blocking on it. */
#ifndef WALFERRY_CONFIG_SMALL_FILE_H
#define WALFERRY_CONFIG_SMALL_FILE_H

#include "base/buffer.h"
#include "base/error.h"

/* Fills an empty buffer. `what` names the file in messages, as in "the configuration file". */
bool small_file_read(const char *path, const char *what, size_t limit, Buffer *content,
                     Error *error) MUST_CHECK;

#endif
