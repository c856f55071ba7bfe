"""How long `walferry verify` takes, against a snapshot of the same rows."""

import json
import secrets
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from harness import Database, Pipeline, Postgres, wait_until
from harness.process import Process

from .backlog import drop_slot
from .markdown import print_table, spread, verdict
from .rounds import check_count, progress
from .table_copy import ROWS, load_table

TIME_TARGET = 3  # times the snapshot
MEMORY_TARGET = 128  # MB

# The other formats are read as JSON, and get a share of the rows.
FORMATS = {"protobuf": 1, "json": 0.25, "debezium": 0.25}

_TIMEOUT = 1800


def _verify(pipeline: Pipeline, rows: int) -> tuple[float, int]:
    """Returns the seconds, and the peak of memory as it last stood."""
    started = time.perf_counter()
    process = pipeline.spawn("verify", "--json")
    peaks = [0]

    def has_ended() -> bool:
        with suppress(AssertionError, OSError, IndexError):  # It may end at any moment.
            peaks.append(Process.peak_rss(process))
        return not process.running

    wait_until(has_ended, "verify to end", _TIMEOUT)
    seconds = time.perf_counter() - started
    if process.wait() != 0:
        raise SystemExit(f"verify failed:\n{process.output}{process.log}")
    check_count("verify", json.loads(process.output)["tables"][0]["rows"], rows)
    return seconds, max(peaks)


def _copy_and_verify(
    db: Database, rows: int, brokers: str, folder: Path, format_name: str
) -> tuple[float, float, int]:
    slot = f"verify_{secrets.token_hex(4)}"
    with Pipeline(db, brokers, folder, slot=slot) as pipeline:
        pipeline.settings |= {"snapshot.mode": "initial", "sink.format": format_name}
        started = time.perf_counter()
        daemon = pipeline.spawn("run")
        pipeline.wait(_TIMEOUT)
        copy_seconds = time.perf_counter() - started
        seconds, peak = _verify(pipeline, rows)
        daemon.stop()
        pipeline.kafka.delete(*pipeline.topics())
        drop_slot(db, slot)
    return copy_seconds, seconds, peak


def report(server: Postgres, brokers: str, folder: Path, scale: float, runs: int) -> None:
    table = []
    for format_name, share in FORMATS.items():
        db, rows = load_table(server, ROWS, scale * share)
        progress(f"  {format_name}: {rows:,} rows")
        samples = [_copy_and_verify(db, rows, brokers, folder, format_name) for _ in range(runs)]
        server.drop_database(db)
        copies, checks, peaks = zip(*samples, strict=True)
        ratio = median(checks) / median(copies)
        peak = max(peaks) / 1e6
        table.append(
            {
                "format": format_name,
                "rows": f"{rows:,}",
                "snapshot, s": spread(copies),
                "verify, s": spread(checks),
                "ratio": f"{ratio:.2f}, {verdict(ratio <= TIME_TARGET)}",
                "peak RSS, MB": f"{peak:.0f}, {verdict(0 < peak <= MEMORY_TARGET)}",
            }
        )
    print_table("Verifying a table, start-up included", table)
