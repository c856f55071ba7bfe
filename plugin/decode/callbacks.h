/*
 * callbacks.h
 *		The logical decoding callbacks.
 */
#ifndef WALFERRY_CALLBACKS_H
#define WALFERRY_CALLBACKS_H

#include "replication/output_plugin.h"

extern void decode_set_callbacks(OutputPluginCallbacks *callbacks);

#endif
