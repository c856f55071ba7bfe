#include "observe/http.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/address.h"
#include "observe/exposition.h"
#include "observe/facts.h"
#include "observe/log.h"
#include "observe/metrics.h"

enum { MAX_CONNECTIONS = 32, MAX_PER_CLIENT = 16, IDLE_SECONDS = 5, MAX_REQUEST = 16 * 1024 };

/* A visitor is one open connection of a client. */
typedef struct Visitor {
    const struct MHD_Connection *connection;
    int socket;
    struct in6_addr address; /* An IPv4 address fills the first bytes. */
} Visitor;

struct HttpServer {
    struct MHD_Daemon *daemon;

    /* The open connections, oldest first. Only the library's thread uses them while it runs. */
    Visitor clients[MAX_CONNECTIONS];
    size_t client_count;
};

typedef struct Reply {
    unsigned status;
    const char *type;
    Buffer body;
} Reply;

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
        Metrics metrics = metrics_read();
        Phase phase = metrics.progress.phase;

        if (!metrics.ready)
            reply.status = MHD_HTTP_SERVICE_UNAVAILABLE;
        buffer_printf(&reply.body, "%s%s\n", phase_name(phase),
                      !metrics.ready && phase_is_publishing(phase) ? ", but stalled" : "");
    } else if (strcmp(path, "/status") == 0) {
        json_t *facts = facts_of_daemon(config->source.slot);

        reply.type = "application/json";
        facts_write(&reply.body, facts);
        json_decref(facts);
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

static void forget_client(HttpServer *server, size_t index)
{
    server->client_count--;
    memmove(&server->clients[index], &server->clients[index + 1],
            (server->client_count - index) * sizeof(Visitor));
}

/*
 * A client that sends or reads a byte now and then is never idle. If newcomers were refused at a
 * limit, such clients would fail every health check, so the oldest connection gives way instead.
 * An address that has its share loses one of its own, and so cannot push out another's.
 */
static void admit_client(HttpServer *server, const Visitor *client)
{
    size_t own_count = 0;
    size_t oldest_own = 0;

    for (size_t i = 0; i < server->client_count; i++) {
        if (IN6_ARE_ADDR_EQUAL(&server->clients[i].address, &client->address) && own_count++ == 0)
            oldest_own = i;
    }
    if (own_count == MAX_PER_CLIENT || server->client_count == MAX_CONNECTIONS) {
        size_t leaving = own_count == MAX_PER_CLIENT ? oldest_own : 0;

        /* The library then closes it. This fails only if the client has gone already. */
        (void)shutdown(server->clients[leaving].socket, SHUT_RDWR);
        forget_client(server, leaving);
    }
    server->clients[server->client_count++] = *client;
}

static Visitor describe_client(struct MHD_Connection *connection)
{
    const struct sockaddr *peer =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
    Visitor client = {.connection = connection};

    client.socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (peer->sa_family == AF_INET6)
        client.address = ((const struct sockaddr_in6 *)peer)->sin6_addr;
    else
        client.address.s6_addr32[0] = ((const struct sockaddr_in *)peer)->sin_addr.s_addr;
    return client;
}

/*
 * The library reports the end of a connection before it closes the socket, so no descriptor in
 * `clients` is ever stale.
 */
static void on_connection(void *context, struct MHD_Connection *connection, void **unused,
                          enum MHD_ConnectionNotificationCode event)
{
    HttpServer *server = context;

    (void)unused;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        Visitor client = describe_client(connection);

        admit_client(server, &client);
        return;
    }
    for (size_t i = 0; i < server->client_count; i++) {
        if (server->clients[i].connection == connection) {
            forget_client(server, i);
            return;
        }
    }
}

/* Returns the socket, or -1 with errno set. */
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

/* We open the socket ourselves, because the library does not say why it could not listen. */
static int open_socket(const char *text, Error *error)
{
    struct addrinfo *addresses = address_resolve(text, error);
    int fd = -1;

    if (addresses == NULL)
        return -1;
    for (const struct addrinfo *address = addresses; address != NULL; address = address->ai_next) {
        fd = listen_on(address);
        /*
         * If one address is taken, the next is not tried, or two daemons could share a host name.
         */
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
        /* Connections that have given way count until the library has closed them. */
        {MHD_OPTION_CONNECTION_LIMIT, 2 * (intptr_t)MAX_CONNECTIONS, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, MAX_REQUEST, NULL},
        {MHD_OPTION_END, 0, NULL},
    };
    HttpServer *server;

    if (fd < 0)
        return NULL;
    server = xcalloc(1, sizeof(*server));
    server->daemon =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer,
                         (void *)config, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
                         MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (server->daemon == NULL) {
        error_set(error, ERROR_FAILED,
                  "cannot start the server of http.listen; check the limits on threads and files");
        free(server);
        return NULL;
    }
    log_info("serving metrics at http://%s/metrics", config->http_listen);
    return server;
}

void http_stop(HttpServer *server)
{
    if (server == NULL)
        return;
    MHD_stop_daemon(server->daemon);
    free(server);
}
