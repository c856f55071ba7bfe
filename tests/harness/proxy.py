"""A loopback TCP proxy that breaks connections on request."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress

from .ports import HOST, reserve_port


class Proxy:
    """Forwards `port` to `target_port` until closed."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = reserve_port()
        self._listener = socket.create_server((HOST, self.port))
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()  # guards the two fields below
        self._refusing = False
        self._sockets: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Proxy:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cut(self, refuse: bool = False) -> None:
        """Close the current connections and, with `refuse`, new ones too until `resume`."""
        with self._lock:
            self._refusing = refuse
            for end in self._sockets:
                _shut_down(end)

    def stall(self) -> None:
        """Pass nothing on, not even a close, as a dead network would, until `resume`."""
        self._flowing.clear()

    def resume(self) -> None:
        with self._lock:
            self._refusing = False
        self._flowing.set()

    def close(self) -> None:
        _shut_down(self._listener)
        self._listener.close()
        self.cut(refuse=True)
        self._flowing.set()

    def _accept(self) -> None:
        with suppress(OSError):  # the listener was closed
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            if server.connect_ex((HOST, self.target_port)) != 0:
                return
            with self._lock:
                if self._refusing:
                    return
                self._sockets |= {client, server}
            replies = threading.Thread(target=self._pump, args=(server, client), daemon=True)
            replies.start()
            self._pump(client, server)
            replies.join()
            with self._lock:
                self._sockets -= {client, server}

    def _inspect(self, data: bytes) -> None:
        """A subclass may block here, or raise OSError to cut this connection."""

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._inspect(data)
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        _shut_down(source)
        _shut_down(sink)


def _shut_down(end: socket.socket) -> None:
    """Unlike close, this wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
