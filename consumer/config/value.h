/* One setting's member of Config, to and from text. */
#ifndef WALFERRY_CONFIG_VALUE_H
#define WALFERRY_CONFIG_VALUE_H

#include "base/buffer.h"
#include "config/settings.h"

/* On failure the member keeps its value. */
bool setting_parse(const Setting *setting, const char *text, Config *config,
                   Error *error) MUST_CHECK;

/* Secrets are masked. */
void setting_print(const Setting *setting, const Config *config, Buffer *out);

/* The values that the setting accepts, in a few words. */
void setting_describe(const Setting *setting, Buffer *out);

bool setting_is_same(const Setting *setting, const Config *a, const Config *b);

void setting_free(const Setting *setting, Config *config);

#endif
