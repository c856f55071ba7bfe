/* Compares two sets of settings, so that a reload knows what it has to do. */
#ifndef WALFERRY_CONFIG_CHANGES_H
#define WALFERRY_CONFIG_CHANGES_H

#include "config/settings.h"

/* Appends the names of the settings and sections that differ and take `effect`, with commas. */
void config_list_changes(const Config *a, const Config *b, ReloadEffect effect, Buffer *names);

#endif
