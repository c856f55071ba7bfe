"""How fast a backlog reaches Kafka, and at what cost.

No start-up is timed. The clock starts when PostgreSQL logs the contender's START_REPLICATION, as
it does for a plugin alone, with a daemon's first poll, or with the first record of a snapshot. It
stops at the broker's append time of the last record. The records are read and counted afterwards.
"""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import NamedTuple

from confluent_kafka import Consumer, TopicPartition

from harness.paths import BUILD
from harness.process import run
from harness.wait import TIMEOUT

from .backlog import Backlog
from .carriers import BARE_PRODUCER, Carrier, Job, Running, Stage, new_name
from .results import Sample
from .rounds import check_count
from .server_cost import server_cpu
from .workloads import TABLE, Workload

PRODUCE = BUILD / "bench" / "produce"
SUBSCRIBE = BUILD / "bench" / "subscribe"
SERVER_SETTINGS = {"log_replication_commands": "on", "log_line_prefix": "%n [%p] "}

_BARE_FACTOR = 3  # The bare producer needs more records for a pass to last as long.
_POLL_SECONDS = 0.2
_STALL_SECONDS = 300


class Arrivals(NamedTuple):
    size: int
    first: float
    last: float


def _count(stage: Stage, who: str, topics: list[str], expected: int) -> Arrivals:
    output = run([SUBSCRIBE, "count", stage.kafka.brokers, str(expected), *topics])
    records, size, first_ms, last_ms = map(int, output.split())
    check_count(who, records, expected)
    return Arrivals(size, first_ms / 1000, (last_ms + 1) / 1000)  # the broker rounds down


def _wait_for_offsets(stage: Stage, running: Running, topics: list[str], total: float) -> None:
    """Cheaper than a subscriber. Commit markers take offsets too, so a few records may be due."""
    settings = {"bootstrap.servers": stage.kafka.brokers, "group.id": "walferry-bench"}
    places = [TopicPartition(topic, 0) for topic in topics]
    reached, moved = 0, time.monotonic()
    with closing(Consumer({**settings, "isolation.level": "read_uncommitted"})) as client:
        while reached < total:
            time.sleep(_POLL_SECONDS)
            now = sum(client.get_watermark_offsets(place, TIMEOUT)[1] for place in places)
            if now > reached:
                reached, moved = now, time.monotonic()
            elif time.monotonic() > moved + _STALL_SECONDS:
                raise SystemExit(f"{topics} stay at {reached} records of {total:.0f}")
            elif time.monotonic() > moved + 10:  # asking Connect costs it CPU
                running.require_healthy()


def _stream_start(job: Job, before: float) -> float:
    command = rf'^([\d.]+) .* command: START_REPLICATION SLOT "?{job.name}\b'
    times = map(float, re.findall(command, job.db.server.log_path.read_text(), re.M))
    return max(logged for logged in times if logged <= before)


def _poll_start(running: Running) -> float:
    stamp = re.findall(r"^(\S+) info: streaming from", running.process.log, re.M)[0]
    return datetime.fromisoformat(stamp).timestamp()


@contextmanager
def _job(stage: Stage, backlog: Backlog, carrier: Carrier) -> Iterator[tuple[Job, list[str]]]:
    job = Job(backlog.db, snapshot=backlog.workload.is_snapshot)
    if not job.snapshot:
        copy = "SELECT pg_copy_logical_replication_slot(%s, %s)"
        job.db.sql(copy, [backlog.slot(carrier.plugin), job.name])
    with stage.topics(job.name, backlog.workload.tables) as topics:
        yield job, topics


def warm_up(stage: Stage, backlog: Backlog, carrier: Carrier, share: float) -> None:
    with _job(stage, backlog, carrier) as (job, topics), carrier.run(stage, job) as running:
        _wait_for_offsets(stage, running, topics, share * backlog.workload.rows)


def carry(stage: Stage, backlog: Backlog, carrier: Carrier) -> Sample:
    rows = backlog.workload.rows
    earlier = server_cpu(backlog.db.server)
    with _job(stage, backlog, carrier) as (job, topics), carrier.run(stage, job) as running:
        _wait_for_offsets(stage, running, topics, rows)
        cost = {
            "cpu_seconds": running.cpu_seconds(),
            "server_seconds": server_cpu(backlog.db.server) - earlier,
            "peak_rss": running.process.peak_rss(),
        }
        marks = carrier.snapshot_marks if job.snapshot else 0
        arrivals = _count(stage, carrier.name, topics, rows + marks)
    if job.snapshot:
        started = arrivals.first
    else:
        started = _poll_start(running) if carrier.polls else _stream_start(job, arrivals.first)
    return {**_sample(rows, started, arrivals), **cost}


def produce_bare(stage: Stage, workload: Workload) -> Sample:
    """Records of about the same size, made up in memory."""
    rows = workload.rows * _BARE_FACTOR
    with stage.topics(new_name(), (TABLE,)) as topics:
        shape = [str(rows), str(workload.record_bytes), "0"]
        started = int(run([PRODUCE, stage.kafka.brokers, *topics, *shape])) / 1e6
        return _sample(rows, started, _count(stage, BARE_PRODUCER, topics, rows))


def _sample(rows: int, started: float, arrivals: Arrivals) -> Sample:
    return {
        "rows": rows,
        "seconds": arrivals.last - started,
        "first_seconds": arrivals.first - started,
        "bytes": arrivals.size,
    }
