/* A small file that is replaced whole, so that a crash leaves the old content or the new. */
#ifndef WALFERRY_SINK_STATE_FILE_H
#define WALFERRY_SINK_STATE_FILE_H

#include "base/buffer.h"
#include "base/error.h"

bool state_file_read(const char *path, Buffer *content, bool *exists, Error *error) MUST_CHECK;

/* Durable when it returns. */
bool state_file_write(const char *path, Bytes content, Error *error) MUST_CHECK;

/* For a log beside the state. Also durable, and safe beside other writers. */
bool state_file_append(const char *path, Bytes content, Error *error) MUST_CHECK;

/* Advances `bytes` past what was written. On failure errno says why. */
bool write_all(int fd, Bytes *bytes) MUST_CHECK;

#endif
