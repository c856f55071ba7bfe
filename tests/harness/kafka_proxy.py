"""A proxy for one broker that can also make a commit request arrive late."""

import socket
import struct
from contextlib import suppress

from .ports import HOST
from .proxy import Proxy
from .wait import TIMEOUT

_END_TXN = 26  # the request's key in Kafka's protocol


class KafkaProxy(Proxy):
    def __init__(self, target_port: int) -> None:
        self.caught: bytes | None = None
        self._catching = False
        super().__init__(target_port)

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

    def _inspect(self, data: bytes) -> None:
        # The client has one request at a time on its way to the coordinator, so it comes alone.
        if self._catching and data.startswith(struct.pack(">ih", len(data) - 4, _END_TXN)):
            self._catching = False
            self.caught = data
            raise ConnectionAbortedError
