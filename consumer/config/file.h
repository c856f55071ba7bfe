/* The INI file. */
#ifndef WALFERRY_CONFIG_FILE_H
#define WALFERRY_CONFIG_FILE_H

#include "config/config.h"

enum { CONFIG_MAX_FILE = 1024 * 1024, CONFIG_MAX_LINE = 64 * 1024 };

/* Sets inih's process-wide options, so only one thread may call it at a time. */
bool config_read_file(Config *config, const char *path, Error *error) MUST_CHECK;

#endif
