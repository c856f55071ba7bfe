#include "config/address.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define DIGITS "0123456789"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "._-"

typedef struct Address {
    char host[256];
    const char *port;
} Address;

bool is_port(const char *text)
{
    long port = strtol(text, NULL, 10);

    return text[strspn(text, DIGITS)] == '\0' && port >= 1 && port <= HIGHEST_PORT;
}

/* The error does not quote the text, because that may be a URL with a password in it. */
static bool parse(const char *text, Address *address, Error *error)
{
    bool bracketed = *text == '[';
    const char *host = text + bracketed;
    size_t length = strspn(host, bracketed ? HOST_CHARACTERS ":%" : HOST_CHARACTERS);
    const char *separator = bracketed ? "]:" : ":";

    if (length == 0 || length >= sizeof(address->host) || !starts_with(host + length, separator) ||
        !is_port(host + length + strlen(separator)))
        return fail(error, ERROR_USAGE,
                    "not an address; write host:port with a port from 1 to %d, such as "
                    "127.0.0.1:9641, [::1]:9641, or 0.0.0.0:9641 for every interface",
                    HIGHEST_PORT);
    print_to(address->host, sizeof(address->host), "%.*s", (int)length, host);
    address->port = host + length + strlen(separator);
    return true;
}

bool check_listen_address(const char *text, Error *error)
{
    Address address;

    return *text == '\0' || parse(text, &address, error);
}

struct addrinfo *address_resolve(const char *text, Error *error)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    Address address;
    int failure;

    if (!parse(text, &address, error))
        return NULL;
    failure = getaddrinfo(address.host, address.port, &hints, &found);
    if (failure == 0)
        return found;
    error_set(error, failure == EAI_AGAIN ? ERROR_FAILED : ERROR_USAGE,
              "cannot look up \"%s\": %s; check http.listen", address.host, gai_strerror(failure));
    return NULL;
}
