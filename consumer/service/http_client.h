/* Makes HTTP requests through libcurl, one at a time, and keeps the connection between them. */
#ifndef WALFERRY_SERVICE_HTTP_CLIENT_H
#define WALFERRY_SERVICE_HTTP_CLIENT_H

#include "base/buffer.h"
#include "config/config.h"

typedef struct HttpClient HttpClient;

/*
 * This touches no server. `access` must outlive the client. It may be NULL for a server of our own,
 * which needs no proxy.
 */
HttpClient *http_client_open(const HttpAccess *access, Error *error);
void http_client_close(HttpClient *client);

/* Adds "Name: value" to every later request. */
void http_client_add_header(HttpClient *client, const char *line);

typedef struct HttpRequest {
    const char *url;
    const char *body; /* to POST, or NULL to GET */
    Millis timeout;   /* for all of it */
    size_t max_answer;
} HttpRequest;

/*
 * An answer with any status is a success, and no redirection is followed. An error is
 * ERROR_UNREACHABLE if time may mend it, and otherwise ERROR_USAGE. Its message is only the cause.
 */
bool http_client_ask(HttpClient *client, HttpRequest request, long *status, Buffer *answer,
                     Error *error) MUST_CHECK;

#endif
