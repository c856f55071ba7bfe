/* Puts the measures into Prometheus's text format. Names and labels are a permanent interface. */
#ifndef WALFERRY_OBSERVE_EXPOSITION_H
#define WALFERRY_OBSERVE_EXPOSITION_H

#include "base/buffer.h"
#include "config/config.h"

#define EXPOSITION_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Of the settings, this reads only those that take a restart to change. */
void exposition_write(Buffer *out, const Config *config);

#endif
