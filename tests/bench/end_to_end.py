"""How fast the daemon carries a backlog into Kafka, and at what cost."""

import secrets
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from harness import Pipeline

from .backlog import Backlog
from .report import interleave, spread
from .workloads import TABLE

_TIMEOUT = 600


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    peak_rss: int


def _carry(backlog: Backlog, brokers: str, folder: Path) -> Sample:
    """Timed from the daemon's start, so its start-up and topic creation count against it."""
    db = backlog.db
    with Pipeline(db, brokers, folder, slot=f"run_{secrets.token_hex(4)}") as pipeline:
        copy = "SELECT pg_copy_logical_replication_slot(%s, %s)"
        db.sql(copy, [backlog.slot("walferry"), pipeline.slot])

        started = time.perf_counter()
        daemon = pipeline.spawn("run", "--adopt")
        pipeline.wait(_TIMEOUT, lsn=backlog.end_lsn)
        sample = Sample(time.perf_counter() - started, daemon.cpu_seconds(), daemon.peak_rss())
        daemon.stop()

        backlog.check_count(
            "the daemon", sum(1 for _ in pipeline.kafka.scan(pipeline.topic(TABLE)))
        )
        pipeline.kafka.delete(*pipeline.topics())
        backlog.wait_until_free(pipeline.slot)
        db.sql("SELECT pg_drop_replication_slot(%s)", [pipeline.slot])
    return sample


def measure(backlog: Backlog, brokers: str, folder: Path, runs: int) -> dict[str, str]:
    (samples,) = interleave({"daemon": partial(_carry, backlog, brokers, folder)}, runs).values()
    seconds = [sample.seconds for sample in samples]
    return {
        "workload": backlog.workload.name,
        "seconds": spread(seconds),
        "rows/s": f"{backlog.workload.rows / median(seconds):,.0f}",
        "daemon CPU seconds": spread([sample.cpu_seconds for sample in samples]),
        "peak RSS, MB": f"{max(sample.peak_rss for sample in samples) / 1e6:.1f}",
    }
