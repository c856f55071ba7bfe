/* The decoder for pgoutput, PostgreSQL's own plugin. */
#ifndef WALFERRY_SOURCE_PGOUTPUT_H
#define WALFERRY_SOURCE_PGOUTPUT_H

#include "source/decoder.h"
#include "source/pgoutput_lookup.h"

/* What pgoutput_plugin.open_decoder() returns, with other answers than a server's. */
Decoder *pgoutput_open_decoder(const SourceConfig *config, Lookup lookup, bool utf8_database,
                               EventHandler handler);

#endif
