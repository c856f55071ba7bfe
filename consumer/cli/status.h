/* The parts of `walferry status`. docs/monitoring.md lists the facts that they pass around. */
#ifndef WALFERRY_CLI_STATUS_H
#define WALFERRY_CLI_STATUS_H

#include "config/config.h"
#include "observe/facts.h"

/* The /status page of the daemon at http.listen, for json_decref(). */
json_t *status_ask_daemon(const Config *config, Error *error);

/* For people. Any fact may be missing, or of another type than expected. */
void status_write_text(Buffer *out, const json_t *facts);

#endif
