"""Makes a real broker look like a service that lacks parts of Kafka's protocol."""

import re
import struct
from collections.abc import Callable
from enum import Flag, auto

PRODUCE, FIND_COORDINATOR, API_VERSIONS, INIT_PRODUCER_ID, END_TXN = 0, 10, 18, 22, 26
_TRANSACTION_REQUESTS = range(24, 29)

_CORRUPT_MESSAGE, _INVALID_REQUEST, _UNSUPPORTED_FOR_MESSAGE_FORMAT = 2, 42, 43

# A batch begins with a zero offset, a length, a leader's epoch, the format's version and a CRC.
_BATCH = re.compile(rb"\0{8}.{4}(?:\0{4}|\xff{4})\x02(.{4})\0(.)", re.S)
_CODEC_BITS = 7


class Gaps(Flag):
    NONE = 0
    TRANSACTIONS = auto()  # The broker's list of versions lacks their requests.
    COORDINATOR = auto()  # A request for a transaction's coordinator is invalid.
    IDEMPOTENCE = auto()  # The list also lacks the request for a producer's id.
    COMPRESSION = auto()

    # Event Hubs documents that its standard tier has neither transactions nor compression. The
    # way in which it refuses each is from its users' reports.
    EVENT_HUBS = TRANSACTIONS | COORDINATOR | COMPRESSION


class Frames:
    """Gives whole frames to `change`, without their length, which it must keep."""

    def __init__(self, change: Callable[[bytearray], None]) -> None:
        self._change = change
        self._rest = bytearray()

    def __call__(self, data: bytes) -> bytes:
        self._rest += data
        out = bytearray()
        while len(self._rest) >= (end := 4 + int.from_bytes(self._rest[:4])):
            frame = self._rest[4:end]
            self._change(frame)
            out += self._rest[:4] + frame
            del self._rest[:end]
        return bytes(out)


class GappedConnection:
    """The two filters of one connection."""

    def __init__(self, gaps: Gaps) -> None:
        self.on_request = Frames(self._change_request)
        self.on_reply = Frames(self._change_reply)
        self._gaps = gaps
        self._hidden = {*_TRANSACTION_REQUESTS} if Gaps.TRANSACTIONS in gaps else set()
        self._hidden |= {INIT_PRODUCER_ID} if Gaps.IDEMPOTENCE in gaps else set()
        self._watched: dict[int, tuple[int, int]] = {}  # key and version, by correlation id

    def _change_request(self, frame: bytearray) -> None:
        key, version, correlation = struct.unpack_from(">hhi", frame)
        if key in self._hidden:
            raise ConnectionAbortedError
        is_watched = key == API_VERSIONS
        if key == FIND_COORDINATOR and Gaps.COORDINATOR in self._gaps:
            is_watched = version in (1, 2) and frame[-1] == 1
        if key == PRODUCE and Gaps.COMPRESSION in self._gaps:
            batch = _BATCH.search(frame)
            is_watched = bool(batch and batch[2][0] & _CODEC_BITS)
            if batch and is_watched:
                frame[batch.start(1)] ^= 1  # With a wrong CRC, the broker stores nothing.
        if is_watched:
            self._watched[correlation] = (key, version)

    def _change_reply(self, frame: bytearray) -> None:
        key, version = self._watched.pop(int.from_bytes(frame[:4]), (None, 0))
        if key == API_VERSIONS and frame[4:6] == b"\0\0":
            self._hide_requests(frame, is_compact=version >= 3)
        elif key == FIND_COORDINATOR:
            struct.pack_into(">h", frame, 8, _INVALID_REQUEST)
        elif key == PRODUCE:
            at = frame.index(struct.pack(">hq", _CORRUPT_MESSAGE, -1))
            struct.pack_into(">h", frame, at, _UNSUPPORTED_FOR_MESSAGE_FORMAT)

    def _hide_requests(self, frame: bytearray, is_compact: bool) -> None:
        """Each gets a key that no client knows."""
        count = frame[6] - 1 if is_compact else int.from_bytes(frame[6:10])
        start, size = (7, 7) if is_compact else (10, 6)
        for at in range(start, start + count * size, size):
            key = int.from_bytes(frame[at : at + 2])
            if key in self._hidden:
                struct.pack_into(">h", frame, at, 1000 + key)
