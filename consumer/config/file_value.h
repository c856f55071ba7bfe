/* The quotes around a value in the file, and the comment after it. */
#ifndef WALFERRY_CONFIG_FILE_VALUE_H
#define WALFERRY_CONFIG_FILE_VALUE_H

#include "base/error.h"

/*
 * The value within `text`, which is all that follows the equals sign, trimmed. The caller frees it.
 * Text that has two readings is an error, which never quotes it.
 */
char *file_value(const char *section, const char *key, const char *text, Error *error);

#endif
