#include "observe/http.h"

#include <errno.h>
#include <microhttpd.h>
#include <unistd.h>

#include "config/address.h"
#include "observe/exposition.h"
#include "observe/facts.h"
#include "observe/log.h"
#include "observe/metrics.h"

/* One client cannot take every connection, and so fail another's health check. */
enum { MAX_CONNECTIONS = 32, MAX_PER_CLIENT = 16, IDLE_SECONDS = 5, MAX_REQUEST = 16 * 1024 };

typedef struct Reply {
    unsigned status;
    const char *type;
    Buffer body;
} Reply;

static void write_readiness(Reply *reply)
{
    Metrics metrics = metrics_read();
    Phase phase = metrics.progress.phase;

    if (!metrics.ready)
        reply->status = MHD_HTTP_SERVICE_UNAVAILABLE;
    buffer_printf(&reply->body, "%s%s\n", phase_name(phase),
                  !metrics.ready && phase_is_publishing(phase) ? ", but stalled" : "");
}

static void write_status(Reply *reply, const Config *config)
{
    json_t *facts = facts_of_daemon(config->source.slot);

    reply->type = "application/json";
    facts_write(&reply->body, facts);
    json_decref(facts);
}

static Reply reply_to(const char *method, const char *path, const Config *config)
{
    Reply reply = {.status = MHD_HTTP_OK, .type = "text/plain; charset=utf-8"};

    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        reply.status = MHD_HTTP_METHOD_NOT_ALLOWED;
        buffer_add_text(&reply.body, "read-only; use GET or HEAD\n");
    } else if (strcmp(path, "/metrics") == 0) {
        reply.type = EXPOSITION_TYPE;
        exposition_write(&reply.body, config);
    } else if (strcmp(path, "/healthz") == 0) {
        /* A restart mends no outage, so this does not depend on either server. */
        buffer_add_text(&reply.body, "ok\n");
    } else if (strcmp(path, "/readyz") == 0) {
        write_readiness(&reply);
    } else if (strcmp(path, "/status") == 0) {
        write_status(&reply, config);
    } else {
        reply.status = MHD_HTTP_NOT_FOUND;
        buffer_add_text(&reply.body, "no such page; try /metrics, /healthz, /readyz or /status\n");
    }
    return reply;
}

static bool add_headers(struct MHD_Response *response, const Reply *reply)
{
    const char *const headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, reply->type}, {MHD_HTTP_HEADER_ALLOW, "GET, HEAD"},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"}, {MHD_HTTP_HEADER_CONNECTION, "close"},
        {"X-Content-Type-Options", "nosniff"},
    };

    for (size_t i = 0; i < LENGTH_OF(headers); i++) {
        if (MHD_add_response_header(response, headers[i][0], headers[i][1]) != MHD_YES)
            return false;
    }
    return true;
}

/* Answers once the headers are in, so a request's body is never read. */
static enum MHD_Result answer(void *config, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, /* NOLINT(readability-non-const-parameter) */
                              void **request)
{
    Reply reply = reply_to(method, path, config);
    struct MHD_Response *response = allocated(
        MHD_create_response_from_buffer(reply.body.size, reply.body.data, MHD_RESPMEM_MUST_FREE));
    enum MHD_Result result = add_headers(response, &reply)
                                 ? MHD_queue_response(connection, reply.status, response)
                                 : MHD_NO;

    (void)version, (void)upload, (void)upload_size, (void)request;
    MHD_destroy_response(response);
    return result;
}

/* Returns -1 with errno set. */
static int listen_on(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int cause;

    if (fd < 0)
        return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, MAX_CONNECTIONS) == 0)
        return fd;
    cause = errno;
    (void)close(fd);
    errno = cause;
    return -1;
}

/* Ours and not the library's, which does not say why it could not listen. */
static int open_socket(const char *text, Error *error)
{
    struct addrinfo *addresses = address_resolve(text, error);
    int fd = -1;

    if (addresses == NULL)
        return -1;
    for (const struct addrinfo *address = addresses; address != NULL; address = address->ai_next) {
        fd = listen_on(address);
        /* Two daemons must not share a name, each on one of its addresses. */
        if (fd >= 0 || errno == EADDRINUSE)
            break;
    }
    if (fd < 0)
        error_set(error, ERROR_USAGE,
                  "cannot listen on %s: %s; set http.listen to an address of this host, with a "
                  "port for this daemon alone",
                  text, strerror(errno));
    freeaddrinfo(addresses);
    return fd;
}

HttpServer *http_start(const Config *config, Error *error)
{
    int fd = open_socket(config->http_listen, error);
    const struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, NULL},
        {MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_PER_CLIENT, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, MAX_REQUEST, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    HttpServer *server;

    if (fd < 0)
        return NULL;
    server = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer,
                              (void *)config, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (server == NULL)
        error_set(error, ERROR_FAILED,
                  "cannot start the server of http.listen; check the limits on threads and files");
    else
        log_info("serving metrics at http://%s/metrics", config->http_listen);
    return server;
}

void http_stop(HttpServer *server)
{
    if (server != NULL)
        MHD_stop_daemon(server);
}
