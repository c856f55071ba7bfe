/* What differs between two sets of settings. */
#ifndef WALFERRY_CONFIG_COMPARE_H
#define WALFERRY_CONFIG_COMPARE_H

#include "base/buffer.h"
#include "config/settings.h"

/* Appends the names of the settings and sections that differ and take `effect`, with commas. */
void config_list_changes(const Config *a, const Config *b, Effect effect, Buffer *names);

#endif
