/* The read-only pages of http.listen, on a thread that never waits for PostgreSQL or Kafka. */
#ifndef WALFERRY_OBSERVE_HTTP_H
#define WALFERRY_OBSERVE_HTTP_H

#include "config/config.h"

typedef struct MHD_Daemon HttpServer;

/* The settings must outlive the server. */
HttpServer *http_start(const Config *config, Error *error);

/* Takes NULL too. */
void http_stop(HttpServer *server);

#endif
