/* One HTTP/1.0 request to our own server, which closes the connection after its answer. */
#include "cli/status.h"

#include <errno.h>
#include <unistd.h>

#include "config/address.h"

enum { TIMEOUT_SECONDS = 2, MAX_ANSWER = 64 * 1024, READ_SIZE = 4096 };

/* Each of these two fails with errno set. */
static bool send_request(int fd, const struct addrinfo *address)
{
    static const char request[] = "GET /status HTTP/1.0\r\n\r\n";
    const struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};

    return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0 &&
           setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
           connect(fd, address->ai_addr, address->ai_addrlen) == 0 &&
           send(fd, request, strlen(request), MSG_NOSIGNAL) == (ssize_t)strlen(request);
}

static bool read_answer(int fd, Buffer *answer)
{
    Millis deadline = clock_now() + SECONDS(TIMEOUT_SECONDS);

    while (answer->size < MAX_ANSWER && clock_now() < deadline) {
        uint8_t *room = buffer_room(answer, READ_SIZE);
        ssize_t count = recv(fd, room, READ_SIZE, 0);

        if (count <= 0)
            return count == 0;
        buffer_end_at(answer, room + count);
    }
    errno = answer->size < MAX_ANSWER ? ETIMEDOUT : EMSGSIZE;
    return false;
}

/* Linux takes a wildcard address for this host's own. */
static bool fetch(const char *text, Buffer *answer, Error *error)
{
    struct addrinfo *addresses = address_resolve(text, error);
    bool ok = false;

    if (addresses == NULL)
        return false;
    for (const struct addrinfo *next = addresses; next != NULL && !ok; next = next->ai_next) {
        int fd = socket(next->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

        answer->size = 0;
        ok = fd >= 0 && send_request(fd, next) && read_answer(fd, answer);
        if (!ok)
            error_set(error, ERROR_UNREACHABLE, "no answer at %s (http.listen): %s", text,
                      strerror(errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno));
        if (fd >= 0)
            (void)close(fd);
    }
    freeaddrinfo(addresses);
    return ok;
}

static json_t *parse_answer(const char *answer, const Config *config, Error *error)
{
    const char *body = strstr(answer, "\r\n\r\n");
    json_t *facts = body != NULL ? json_loads(body, 0, NULL) : NULL;
    const char *slot = json_string_value(json_object_get(facts, "slot"));

    if (slot != NULL && strcmp(slot, config->source.slot) == 0)
        return facts;
    error_set(error, ERROR_USAGE, "what answers at %s (http.listen) is no daemon of this slot",
              config->http_listen);
    json_decref(facts);
    return NULL;
}

json_t *status_ask_daemon(const Config *config, Error *error)
{
    Buffer answer = {0};
    json_t *facts = fetch(config->http_listen, &answer, error)
                        ? parse_answer(buffer_text(&answer), config, error)
                        : NULL;

    buffer_free(&answer);
    return facts;
}
