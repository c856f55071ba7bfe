/* Standard output, written so that neither a signal nor a reader that has left goes unnoticed. */
#ifndef WALFERRY_CLI_TAIL_OUTPUT_H
#define WALFERRY_CLI_TAIL_OUTPUT_H

#include "base/buffer.h"
#include "base/error.h"

/*
 * Writes the lines and empties the buffer. Fails with ERROR_STOPPED if the pipe is closed, even
 * with nothing to write, or if a stop is requested while the pipe is full.
 */
bool tail_flush(Buffer *lines, Error *error) MUST_CHECK;

#endif
