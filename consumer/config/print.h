/* The settings as `walferry config` shows them. */
#ifndef WALFERRY_CONFIG_PRINT_H
#define WALFERRY_CONFIG_PRINT_H

#include "base/buffer.h"
#include "config/config.h"

/* A line for each setting: its name, its value with secrets masked, and its origin. */
void config_print(const Config *config, Buffer *out);

#endif
