"""How fast each output plugin drains a backlog into nothing. To add a peer, add it to PEERS."""

import shutil
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import Installation, stream_pb2
from harness.installation import clean_environment
from harness.paths import BUILD
from harness.ports import HOST
from harness.process import run

from .backlog import PUBLICATION, Backlog, wait_until_free
from .results import Sample
from .rounds import check_count, progress

TRANSPORTS = ("tcp", "unix")
SHARE = 0.2  # of a workload, since the slowest plugin takes ten times as long as the fastest

_DRAIN = BUILD / "bench" / "drain"


@dataclass(frozen=True)
class Peer:
    name: str
    plugin: str
    options: str
    count_changes: Callable[[bytes], int]  # in one message


def changes_in_frame(message: bytes) -> int:
    entries = stream_pb2.Frame.FromString(message).entries
    return sum(entry.WhichOneof("kind") in ("insert", "update") for entry in entries)


def _changes_in_pgoutput(message: bytes) -> int:
    return message.startswith((b"I", b"U"))


_PGOUTPUT = f"proto_version '1', publication_names '{PUBLICATION}'"

PEERS = [
    Peer("nothing", "nothing", "rows '{rows}'", int),
    Peer("walferry", "walferry", "", changes_in_frame),
    Peer("pgoutput", "pgoutput", _PGOUTPUT, _changes_in_pgoutput),
    # Not its default, but its fastest: the server skips the conversion to text.
    Peer("pgoutput-binary", "pgoutput", f"{_PGOUTPUT}, binary 'on'", _changes_in_pgoutput),
    # Its default format, with one message for a whole transaction.
    Peer("wal2json", "wal2json", "", lambda message: message.count(b'{"kind":"')),
    # Its messages for a begin and a commit name no table.
    Peer("decoderbufs", "decoderbufs", "", lambda message: b"public" in message[:40]),
]


def install(installation: Installation) -> list[Peer]:
    """Put the peers' libraries into the private installation, and return the peers that it has."""
    libraries = [BUILD / "bench" / f"nothing-{installation.major}.so"]
    libraries += (BUILD / "peers").glob(f"usr/lib/postgresql/{installation.major}/lib/*.so")
    for library in libraries:
        target = installation.pkglibdir / f"{library.stem.partition('-')[0]}.so"
        shutil.copyfile(library, target).chmod(0o755)
    found = [peer for peer in PEERS if (installation.pkglibdir / f"{peer.plugin}.so").exists()]
    for peer in PEERS:
        if peer not in found:
            progress(f"{peer.name} is left out: there is no build of it for this server")
    return found


def _messages(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while header := file.read(4):
            yield file.read(struct.unpack("I", header)[0])


def drain(backlog: Backlog, peer: Peer, transport: str, folder: Path) -> Sample:
    rows, slot = backlog.workload.rows, backlog.slot(peer.plugin)
    host = HOST if transport == "tcp" else str(backlog.db.server.folder)
    dsn = backlog.db.dsn_with(host=host, replication="database")
    options = f" ({peer.options.format(rows=rows)})" if peer.options else ""
    command = f"START_REPLICATION SLOT {slot} LOGICAL 0/0{options}"
    high, low = (int(half, 16) for half in backlog.end_lsn.split("/"))
    saved = folder / "messages"

    started = time.perf_counter()
    run([_DRAIN, dsn, command, str(high << 32 | low), saved], env=clean_environment())
    seconds = time.perf_counter() - started

    changes = size = 0
    for message in _messages(saved):
        changes += peer.count_changes(message)
        size += len(message)
    check_count(peer.name, changes, rows)
    saved.unlink()
    wait_until_free(backlog.db, slot)
    return {"rows": rows, "seconds": seconds, "bytes": size}
