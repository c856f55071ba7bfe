"""A proxy for one broker that can also make a request arrive late, or hide some requests."""

import re
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from .kafka_gaps import END_TXN, PRODUCE, Frames, GappedConnection, Gaps
from .ports import HOST
from .proxy import Filter, Proxy
from .wait import TIMEOUT


def _is_request(data: bytes, key: int) -> bool:
    """Whether this is one whole request of a daemon. Only its client id tells it from a reply."""
    return data.startswith(struct.pack(">ih", len(data) - 4, key)) and data[14:22] == b"walferry"


class BatchScreen:
    """Cuts each connection that is about to carry a batch of records with a certain pattern."""

    def __init__(self) -> None:
        self.refused = 0
        self._rule: tuple[bytes | None, bytes | None] = (None, None)

    def refuse(self, pattern: bytes | None, after: bytes | None = None) -> None:
        """With `after`, that begins only once a batch with that pattern has passed."""
        self._rule = (pattern, after)

    def check(self, request: bytearray) -> None:
        pattern, after = self._rule
        if int.from_bytes(request[:2]) != PRODUCE:
            return
        if after and re.search(after, request):
            self._rule = (pattern, None)
        elif pattern and not after and re.search(pattern, request):
            self.refused += 1
            raise ConnectionAbortedError


class KafkaProxy(Proxy):
    def __init__(self, target_port: int) -> None:
        self.gaps = Gaps.NONE  # for the connections that come afterwards
        self.screen: BatchScreen | None = None  # likewise
        self.commit_key = END_TXN  # the kind of request that is held or caught
        self.caught: bytes | None = None
        self._catching = False
        self.held: bytes | None = None
        self._is_to_be_held: Callable[[], bool] = lambda: False
        self._commits_may_pass = threading.Event()
        self._commits_may_pass.set()
        super().__init__(target_port)

    def hold_commits(self, once: Callable[[], bool]) -> None:
        """Make the commit requests that come once that is true wait here, on open connections."""
        self._is_to_be_held = once
        self._commits_may_pass.clear()

    def release_commits(self) -> None:
        self._commits_may_pass.set()

    def catch_commit(self, catching: bool = True) -> None:
        """Keep the next commit request back and cut its connection, so that it is sent again."""
        self._catching = catching

    def deliver_caught(self) -> None:
        """Hand the broker what was caught, if anything, and wait for it to be dealt with."""
        request, self.caught = self.caught, None
        if request is None:
            return
        with (
            suppress(ConnectionError),  # the broker may have been killed meanwhile
            socket.create_connection((HOST, self.target_port), TIMEOUT) as broker,
        ):
            broker.sendall(request)
            broker.recv(1)

    def _make_filters(self) -> tuple[Filter, Filter]:
        if self.screen:
            return Frames(self.screen.check), bytes
        if not self.gaps:
            return super()._make_filters()
        connection = GappedConnection(self.gaps)
        return connection.on_request, connection.on_reply

    def _inspect(self, data: bytes) -> None:
        # The client has one request at a time on its way to the coordinator, so it comes alone.
        if not _is_request(data, self.commit_key):
            return
        if self._catching:
            self._catching = False
            self.caught = data
            raise ConnectionAbortedError
        if not self._commits_may_pass.is_set() and self._is_to_be_held():
            self.held = data
            self._commits_may_pass.wait(TIMEOUT)
            self.held = None
