"""What each transport costs the daemon and the server when there is little or nothing to carry."""

import time
from contextlib import ExitStack
from pathlib import Path

from harness import Database, Pipeline, Postgres
from harness.process import cpu_time

from .rounds import progress

IDLE_TARGET = 0.5  # per cent of a core, for the daemon and for the server
_SECONDS = 10
_COMMITS_PER_SECOND = 20
_HELD_MB = 100


def _sample(case: str, pipelines: list[Pipeline], busy: bool) -> list[dict[str, str]]:
    """Both transports are measured over the same seconds."""
    db = pipelines[0].db
    serving = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
    progress(f"  {case}")
    for pipeline in pipelines:
        pipeline.wait()
    time.sleep(2)  # for the polls to back off
    servers = {p: [pid for (pid,) in db.sql(serving, [p.slot])] for p in pipelines}

    def used(pipeline: Pipeline) -> tuple[float, float]:
        return cpu_time(pipeline.daemons[0].pid), sum(map(cpu_time, servers[pipeline]))

    began, before = time.monotonic(), {p: used(p) for p in pipelines}
    with db.connect() as writer:
        while time.monotonic() < began + _SECONDS:
            if busy:
                writer.execute("INSERT INTO item DEFAULT VALUES")
            time.sleep(1 / _COMMITS_PER_SECOND)
    seconds, rows = time.monotonic() - began, []
    for pipeline in pipelines:
        shares = [
            100 * (b - a) / seconds for a, b in zip(before[pipeline], used(pipeline), strict=True)
        ]
        verdict = "met" if max(shares) < IDLE_TARGET else "MISSED"
        rows.append(
            {
                "case": case,
                "transport": pipeline.slot,
                "daemon": f"{shares[0]:.2f}",
                "server": f"{shares[1]:.2f}",
                f"under {IDLE_TARGET}": "" if busy else verdict,
            }
        )
    return rows


def _start(db: Database, transport: str, brokers: str, folder: Path, stack: ExitStack) -> Pipeline:
    pipeline = Pipeline(db, brokers, folder, slot=transport)
    pipeline.dsn = db.dsn_with(application_name=transport)
    pipeline.settings |= {
        "source.transport": transport,
        "source.tables": "item",
        "sink.topic_prefix": f"{db.name}_{transport}",
    }
    stack.callback(lambda: pipeline.kafka.delete(*pipeline.topics()))
    stack.enter_context(pipeline).spawn("run").wait_for_log("streaming from")
    return pipeline


def measure(server: Postgres, brokers: str, folder: Path) -> list[dict[str, str]]:
    db = server.create_database()
    db.sql("CREATE TABLE item (id serial PRIMARY KEY); CREATE TABLE other (note text)")
    with ExitStack() as stack:
        stack.callback(server.drop_database, db)
        pipelines = [_start(db, name, brokers, folder, stack) for name in ("stream", "sql")]
        trickle = f"{_COMMITS_PER_SECOND} commits/s"
        rows = _sample("idle", pipelines, busy=False) + _sample(trickle, pipelines, busy=True)

        stack.enter_context(db.connect(autocommit=False)).execute("INSERT INTO other VALUES ('')")
        db.sql(
            "INSERT INTO other SELECT repeat('x', 1000) FROM generate_series(1, %s)",
            [_HELD_MB * 1000],
        )
        return rows + _sample(f"{trickle}, {_HELD_MB} MB of WAL held", pipelines, busy=True)
