/* Writes the effective settings, as `walferry config` shows them. */
#ifndef WALFERRY_CONFIG_PRINT_H
#define WALFERRY_CONFIG_PRINT_H

#include "base/buffer.h"
#include "config/config.h"

/* Adds a line for each setting, with its value and its origin. Secrets are masked. */
void config_print(const Config *config, Buffer *out);

#endif
