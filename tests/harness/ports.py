"""Loopback ports that stay ours while a server is down, and an HTTP client for them."""

import random
import socket
import urllib.request

HOST = "127.0.0.1"

# Loopback is never reached through a proxy that the environment names.
loopback_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# Below the kernel's ephemeral range, so that no outgoing connection takes a stopped server's port.
_RANGE = range(20000, 32000)
_claims: list[socket.socket] = []


def reserve_port() -> int:
    """Return a free port that no other test run on this machine will pick."""
    # Not the global generator: tests that seed it would all try the same ports.
    for port in random.SystemRandom().sample(_RANGE, 200):
        # An abstract socket is a machine-wide lock that vanishes with this process.
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0walferry-test-port-{port}")
            with socket.socket() as trial:
                trial.bind((HOST, port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise RuntimeError("found no free loopback port")
