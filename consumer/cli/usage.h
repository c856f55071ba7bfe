/* What --help and --version print. */
#ifndef WALFERRY_CLI_USAGE_H
#define WALFERRY_CLI_USAGE_H

#include "base/buffer.h"
#include "cli/arguments.h"

/* For one command, or for the whole table if `command` is NULL. */
void usage_help(const Command *commands, const Command *command, Buffer *out);
void usage_version(Buffer *out);

/* Writes the text to standard output, and frees it. */
bool usage_show(Buffer *text, Error *error) MUST_CHECK;

#endif
