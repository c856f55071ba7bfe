"""A loopback TCP proxy that breaks or delays connections on request."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .lifetime import Resource
from .ports import HOST, reserve_port

# The most reads that a delay line holds. Like a TCP window, this limit slows a fast sender.
_WINDOW = 256

Filter = Callable[[bytes], bytes]


class _DelayLine:
    """Sends each piece of data when it is due, while later ones are already on their way."""

    def __init__(self, sink: socket.socket) -> None:
        self._sink = sink
        self._under_way: queue.Queue[tuple[float, bytes] | None] = queue.Queue(_WINDOW)
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def send(self, data: bytes, delay: float) -> None:
        self._under_way.put((time.monotonic() + delay, data))

    def drain(self) -> None:
        self._under_way.put(None)
        self._thread.join()

    def _deliver(self) -> None:
        while piece := self._under_way.get():
            due, data = piece
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            # The pump that reads from a broken sink notices it too, and ends the connection.
            with suppress(OSError):
                self._sink.sendall(data)


class Proxy(Resource):
    """Forwards `port` to `target_port` until closed."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.port = reserve_port()
        self.accepted = 0  # how many connections have come
        self._listener = socket.create_server((HOST, self.port))
        self._flowing = threading.Event()
        self._flowing.set()
        self._round_trip = 0.0
        self._rewriting: tuple[bytes, bytes] | None = None
        self._lock = threading.Lock()  # guards the two fields below
        self._refusing = False
        self._sockets: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, refuse: bool = False) -> None:
        """Close the current connections and, with `refuse`, new ones too until `resume`."""
        with self._lock:
            self._refusing = refuse
            for end in self._sockets:
                shut_down(end)

    def stall(self) -> None:
        """Pass nothing on, not even a close, as a dead network would, until `resume`."""
        self._flowing.clear()

    def delay(self, round_trip_seconds: float) -> None:
        """Delay open and new connections by half of this time each way. 0 ends the delay."""
        self._round_trip = round_trip_seconds

    def rewrite(self, old: bytes, new: bytes) -> None:
        """Replace these bytes wherever one read holds them whole, as a server that lies would."""
        assert len(old) == len(new), "a message's length must stay right"
        self._rewriting = (old, new)

    def resume(self) -> None:
        with self._lock:
            self._refusing = False
        self._flowing.set()

    def close(self) -> None:
        shut_down(self._listener)
        self._listener.close()
        self.cut(refuse=True)
        self._flowing.set()

    def _accept(self) -> None:
        with suppress(OSError):  # the listener was closed
            while True:
                client, _ = self._listener.accept()
                self.accepted += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            time.sleep(self._round_trip)  # TCP's handshake
            if server.connect_ex((HOST, self.target_port)) != 0:
                return
            with self._lock:
                if self._refusing:
                    return
                self._sockets |= {client, server}
            on_request, on_reply = self._make_filters()
            replies = threading.Thread(
                target=self._pump, args=(server, client, on_reply), daemon=True
            )
            replies.start()
            self._pump(client, server, on_request)
            replies.join()
            with self._lock:
                self._sockets -= {client, server}

    def _inspect(self, data: bytes) -> None:
        """A subclass may block here, or raise OSError to cut this connection."""

    def _make_filters(self) -> tuple[Filter, Filter]:
        """A subclass may change what one connection carries: its requests, and its replies."""
        return bytes, bytes

    def _pump(self, source: socket.socket, sink: socket.socket, change: Filter) -> None:
        # Once a delay line exists, all data goes through it, so that the order is kept.
        line = None
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._inspect(data)
                data = change(data)
                if self._rewriting:
                    data = data.replace(*self._rewriting)
                self._flowing.wait()
                if self._round_trip and not line:
                    line = _DelayLine(sink)
                if line:
                    line.send(data, self._round_trip / 2)
                else:
                    sink.sendall(data)
        if line:
            line.drain()
        self._flowing.wait()
        shut_down(source)
        shut_down(sink)


def shut_down(end: socket.socket) -> None:
    """Unlike close, this wakes a thread that is blocked on the socket."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
