/*
 * channels.h
 *		The setting walferry.notify_channels.
 */
#ifndef WALFERRY_CHANNELS_H
#define WALFERRY_CHANNELS_H

/* Whether any channel is relayed. Never true unless the library was preloaded. */
extern bool channels_any;

extern void channels_define_setting(void);
extern bool channels_include(const char *channel);

#endif
