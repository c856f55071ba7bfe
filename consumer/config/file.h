/* Reads the INI file of settings. */
#ifndef WALFERRY_CONFIG_FILE_H
#define WALFERRY_CONFIG_FILE_H

#include "base/error.h"
#include "config/config.h"

enum { CONFIG_MAX_FILE = 1024 * 1024, CONFIG_MAX_LINE = 64 * 1024 };

/* Assigns the file's settings in their order, and stops at the first mistake. */
bool config_read_file(Config *config, const char *path, Error *error) MUST_CHECK;

#endif
