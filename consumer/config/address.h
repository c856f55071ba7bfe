/* An address to listen on: host:port, where an IPv6 address is in brackets. */
#ifndef WALFERRY_CONFIG_ADDRESS_H
#define WALFERRY_CONFIG_ADDRESS_H

#include <netdb.h>

#include "base/error.h"

enum { HIGHEST_PORT = 65535 };

/* Returns whether the text is all digits, and a number from 1 to HIGHEST_PORT. */
bool is_port(const char *text);

/* Checks only the form of the address, and looks nothing up. Empty text passes. */
bool check_listen_address(const char *text, Error *error) MUST_CHECK;

/* Returns the addresses for TCP, which the caller frees with freeaddrinfo(). */
struct addrinfo *address_resolve(const char *text, Error *error);

#endif
