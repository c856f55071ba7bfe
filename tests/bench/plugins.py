"""How fast each output plugin drains a backlog. To add a peer, add it to PEERS."""

import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from harness import stream_pb2
from harness.installation import clean_environment
from harness.paths import BUILD
from harness.ports import HOST
from harness.process import run

from .backlog import PUBLICATION, Backlog
from .report import interleave, spread

DRAIN = BUILD / "bench" / "drain"
BASELINE = "pgoutput"


@dataclass(frozen=True)
class Peer:
    name: str
    plugin: str
    options: str
    count_inserts: Callable[[bytes], int]  # in one message


def _inserts_in_frame(message: bytes) -> int:
    return sum(entry.HasField("insert") for entry in stream_pb2.Frame.FromString(message).entries)


def _inserts_in_pgoutput(message: bytes) -> int:
    return message.startswith(b"I")


_PGOUTPUT_OPTIONS = f"proto_version '1', publication_names '{PUBLICATION}'"

PEERS = [
    Peer("walferry", "walferry", "", _inserts_in_frame),
    Peer(BASELINE, "pgoutput", _PGOUTPUT_OPTIONS, _inserts_in_pgoutput),
    # Not its default, but its fastest: the server skips the conversion to text.
    Peer("pgoutput, binary", "pgoutput", f"{_PGOUTPUT_OPTIONS}, binary 'on'", _inserts_in_pgoutput),
]


@dataclass(frozen=True)
class Sample:
    seconds: float
    payload_bytes: int


def _messages(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while header := file.read(4):
            yield file.read(struct.unpack("I", header)[0])


def _drain(backlog: Backlog, peer: Peer, host: str, folder: Path) -> Sample:
    slot = backlog.slot(peer.plugin)
    dsn = backlog.db.dsn_with(host=host, replication="database")
    options = f" ({peer.options})" if peer.options else ""
    command = f"START_REPLICATION SLOT {slot} LOGICAL 0/0{options}"
    high, low = (int(half, 16) for half in backlog.end_lsn.split("/"))
    saved = folder / "messages"

    started = time.perf_counter()
    run([DRAIN, dsn, command, str(high << 32 | low), saved], env=clean_environment())
    seconds = time.perf_counter() - started

    backlog.check_count(peer.name, sum(map(peer.count_inserts, _messages(saved))))
    payload_bytes = sum(map(len, _messages(saved)))
    saved.unlink()
    backlog.wait_until_free(slot)
    return Sample(seconds, payload_bytes)


def measure(backlog: Backlog, folder: Path, runs: int) -> Iterator[dict[str, str]]:
    """One row of the report for each transport and peer."""
    rows = backlog.workload.rows
    for transport, host in {"TCP": HOST, "Unix socket": str(backlog.db.server.folder)}.items():
        contenders = {peer.name: partial(_drain, backlog, peer, host, folder) for peer in PEERS}
        results = interleave(contenders, runs)
        baseline = median(sample.seconds for sample in results[BASELINE])
        for name, samples in results.items():
            seconds = [sample.seconds for sample in samples]
            yield {
                "workload": backlog.workload.name,
                "transport": transport,
                "plugin": name,
                "seconds": spread(seconds),
                "rows/s": f"{rows / median(seconds):,.0f}",
                "bytes/row": f"{samples[0].payload_bytes / rows:.0f}",
                f"speed against {BASELINE}": f"{baseline / median(seconds):.2f}",
            }
