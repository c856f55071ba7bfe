"""How fast a table's existing rows reach Kafka, against COPY TO into nothing."""

import secrets
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import Database, Pipeline, Postgres
from harness.process import run

from .backlog import drop_slot
from .carriers import WALFERRY
from .markdown import spread
from .rounds import check_count, interleave
from .throughput import SUBSCRIBE
from .workloads import TABLE, Workload

ROWS = 10_000_000
_ROWS_PER_TRANSACTION = 10_000
_TRANSACTIONS_PER_SECOND = 500
_TIMEOUT = 900


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float = 0
    peak_rss: int = 0


def _copy_to_nothing(db: Database) -> Sample:
    started = time.perf_counter()
    db.psql(f"\\copy {TABLE} TO /dev/null")
    return Sample(time.perf_counter() - started)


def _check_rows(pipeline: Pipeline, rows: int, loaded: bool) -> None:
    """Under load the topic holds updates too, so there only the daemon's own count is exact."""
    counted = int(pipeline.daemons[0].wait_for_log(r"copied (\d+) rows")[1])
    check_count("the daemon", counted, rows)
    if not loaded:
        records = rows + WALFERRY.snapshot_marks
        output = run([SUBSCRIBE, "count", pipeline.brokers, str(records), pipeline.topic(TABLE)])
        check_count("the topic", int(output.split()[0]), records)


def _snapshot(db: Database, rows: int, brokers: str, folder: Path, load: Path | None) -> Sample:
    with ExitStack() as stack:
        slot = f"copy_{secrets.token_hex(4)}"
        pipeline = stack.enter_context(Pipeline(db, brokers, folder, slot=slot))
        pipeline.settings["snapshot.mode"] = "initial"
        if load:
            rate = str(_TRANSACTIONS_PER_SECOND)
            writer = db.start_pgbench("-n", "-c2", "-f", load, "-R", rate, "-T", str(_TIMEOUT))
            stack.callback(writer.kill)

        started = time.perf_counter()
        daemon = pipeline.spawn("run")
        pipeline.wait(_TIMEOUT)
        sample = Sample(time.perf_counter() - started, daemon.cpu_seconds(), daemon.peak_rss())
        if load:
            writer.require_running()
        daemon.stop()

        _check_rows(pipeline, rows, loaded=load is not None)
        pipeline.kafka.delete(*pipeline.topics())
        drop_slot(db, slot)
    return sample


def measure(
    server: Postgres, brokers: str, folder: Path, scale: float, runs: int
) -> list[dict[str, str]]:
    workload = Workload("copy", ROWS // _ROWS_PER_TRANSACTION, _ROWS_PER_TRANSACTION)
    workload = workload.scaled(scale)
    db = server.create_database(workload.name)
    workload.create(db)
    workload.write(db)
    db.psql("VACUUM (FREEZE, ANALYZE); CHECKPOINT;")
    load = folder / "updates.sql"
    load.write_text(
        f"\\set id random(1, {workload.rows})\n"
        f"UPDATE {TABLE} SET quantity = quantity + 1 WHERE id = :id;\n"
    )
    samples = interleave(
        {
            "COPY TO into nothing": lambda: _copy_to_nothing(db),
            "walferry": lambda: _snapshot(db, workload.rows, brokers, folder, None),
            f"walferry, {_TRANSACTIONS_PER_SECOND} updates/s": lambda: _snapshot(
                db, workload.rows, brokers, folder, load
            ),
        },
        runs,
    )
    server.drop_database(db)
    floor = median(sample.seconds for sample in samples["COPY TO into nothing"])
    return [_row(name, taken, workload.rows, floor) for name, taken in samples.items()]


def _row(name: str, samples: list[Sample], rows: int, floor: float) -> dict[str, str]:
    seconds = [sample.seconds for sample in samples]
    peak = max(sample.peak_rss for sample in samples)
    return {
        "reader": name,
        "seconds": spread(seconds),
        "rows/s": f"{rows / median(seconds):,.0f}",
        "time against COPY": f"{median(seconds) / floor:.2f}",
        "daemon CPU seconds": spread([sample.cpu_seconds for sample in samples]) if peak else "",
        "peak RSS, MB": f"{peak / 1e6:.1f}" if peak else "",
    }
