"""Holds a stream at a chosen byte, so that a test can act in the middle of a transaction."""

import math
import socket
import threading
from contextlib import suppress

from .proxy import Filter, Proxy, shut_down


class RationedProxy(Proxy):
    """Each connection carries only so many bytes each way, so the quiet ones go on working."""

    def __init__(self, target_port: int) -> None:
        self.exhausted = False  # Some connection has carried its whole ration.
        self._ration = math.inf
        self._changed = threading.Condition()
        super().__init__(target_port)

    def allow(self, total: float = math.inf) -> None:
        """Set the ration of present and future connections, counted from the start of each."""
        with self._changed:
            self._ration = total
            self._changed.notify_all()

    def close(self) -> None:
        super().close()
        self.allow()

    def _pump(self, source: socket.socket, sink: socket.socket, change: Filter) -> None:
        carried = 0
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(self._await_room(carried)):
                sink.sendall(change(data))
                carried += len(data)
        shut_down(source)
        shut_down(sink)

    def _await_room(self, carried: int) -> int:
        with self._changed:
            self.exhausted |= carried >= self._ration
            self._changed.wait_for(lambda: carried < self._ration)
            return int(min(self._ration - carried, 1 << 16))
