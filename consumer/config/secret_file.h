/* Reads the files that hold secrets, on any thread, and remembers what each last held. */
#ifndef WALFERRY_CONFIG_SECRET_FILE_H
#define WALFERRY_CONFIG_SECRET_FILE_H

#include "base/buffer.h"
#include "base/error.h"

/* Drops what editors and `echo` add: a byte order mark, and line ends after the last line. */
char *secret_without_wrapping(const char *text);

/* Returns the secret, which is never empty, for free(). No error quotes any of it. */
char *secret_file_read(const char *path, Error *error);

/* Returns what secret_file_read() last gave for this path, for free(), or NULL if nothing yet. */
char *secret_file_recall(const char *path);

#endif
