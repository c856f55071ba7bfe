"""What many tables in one pipeline cost, against a tenth as many."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Daemon, Database, Pipeline, Postgres, wait_until
from harness.process import cpu_time

from .rounds import progress
from .server_cost import server_cpu

_FACTOR = 10
_TIMEOUT = 1800


@dataclass(frozen=True)
class Layout:
    title: str
    tables: int
    routed: bool = True
    listed: bool = False


LAYOUTS = [
    Layout("routed to one topic", 10_000),
    Layout("routed to one topic, and each named in source.tables", 10_000, listed=True),
    # One broker on a small machine takes minutes to make many more topics.
    Layout("with a topic each", 1_000, routed=False),
]


@dataclass(frozen=True)
class Sample:
    seconds: float
    daemon_cpu: float
    server_cpu: float
    peak_rss: int


def _each_table(db: Database, count: int, statement: str) -> float:
    """A transaction for each, since one could not hold that many locks. Returns its CPU seconds."""
    with db.connect() as connection:
        connection.execute(
            f"""DO $$ BEGIN FOR n IN 1..{count} LOOP
                    EXECUTE format('{statement}', 't' || n); COMMIT;
                END LOOP; END $$"""
        )
        return cpu_time(connection.info.backend_pid)


class _Run:
    """One pipeline's life, measured stage by stage."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.samples: dict[str, Sample] = {}
        self._pipeline = pipeline
        self._daemon: Daemon | None = None

    def start(self) -> None:
        self._daemon = self._pipeline.spawn("run")

    def stop(self) -> None:
        pipeline = self._pipeline
        self._daemon.stop()
        self._daemon = None
        wait_until(lambda: not pipeline.db.slot(pipeline.slot)["active"], "the slot's release")

    def stage(self, name: str, begin: Callable[[], float | None]) -> None:
        """Counts until all is published. `begin` may return server CPU seconds that are its own."""
        progress(f"    {name}")
        server = self._pipeline.db.server
        started, server_before = time.perf_counter(), server_cpu(server)
        daemon_before = cpu_time(self._daemon.pid) if self._daemon else 0
        server_before += begin() or 0
        self._pipeline.wait(_TIMEOUT)
        self.samples[name] = Sample(
            time.perf_counter() - started,
            cpu_time(self._daemon.pid) - daemon_before,
            server_cpu(server) - server_before,
            self._daemon.peak_rss(),
        )


def _check_rows(pipeline: Pipeline, count: int) -> None:
    topics = [name for name in pipeline.topics() if name.startswith(f"{pipeline.prefix}.")]
    rows = {
        (record.event.table, record.after["version"])
        for record in pipeline.kafka.scan(*topics)
        if record.op in ("read", "update")
    }
    if len(rows) != 3 * count:
        raise SystemExit(f"{count} tables delivered {len(rows)} rows of {3 * count}")


def _measure_size(
    server: Postgres, brokers: str, folder: Path, count: int, layout: Layout
) -> dict[str, Sample]:
    progress(f"  {count:,} tables")
    db = server.create_database()
    _each_table(db, count, "CREATE TABLE %I (id int PRIMARY KEY, version int)")
    _each_table(db, count, "INSERT INTO %I VALUES (1, 0)")
    db.sql("ANALYZE pg_class, pg_attribute, pg_index, pg_constraint")  # as autovacuum would
    change = "UPDATE %I SET version = version + 1"
    with Pipeline(db, brokers, folder, slot=f"tables_{secrets.token_hex(4)}") as pipeline:
        pipeline.settings["snapshot.mode"] = "initial"
        if layout.listed:
            pipeline.settings["source.tables"] = ",".join(f"t{n + 1}" for n in range(count))
        if layout.routed:
            pipeline.settings[f"routes.{pipeline.prefix}.all"] = "t*"
        run = _Run(pipeline)
        run.stage("first start and copy", run.start)
        run.stage("a change to each", lambda: _each_table(db, count, change))
        run.stop()
        _each_table(db, count, change)
        run.stage("restart and catch up", run.start)
        run.stop()
        _check_rows(pipeline, count)
        pipeline.kafka.delete(*pipeline.topics())
    server.drop_database(db)
    return run.samples


def _compare(small: float, large: float) -> str:
    return f"{small:.2f} to {large:.2f}: {large / small:.1f}x"


def measure(
    server: Postgres, brokers: str, folder: Path, scale: float, layout: Layout
) -> list[dict[str, str]]:
    few = max(1, round(layout.tables * scale / _FACTOR))
    small, large = (_measure_size(server, brokers, folder, n, layout) for n in (few, few * _FACTOR))
    return [
        {
            "tables": f"{few:,} to {few * _FACTOR:,}",
            "stage": stage,
            "seconds": _compare(small[stage].seconds, large[stage].seconds),
            "daemon CPU seconds": _compare(small[stage].daemon_cpu, large[stage].daemon_cpu),
            "server CPU seconds": _compare(small[stage].server_cpu, large[stage].server_cpu),
            "peak RSS, MB": _compare(small[stage].peak_rss / 1e6, large[stage].peak_rss / 1e6),
        }
        for stage in small
    ]
