"""The delay from a commit to a read_committed subscriber, under a steady load.

Each transaction inserts one row that holds the time, and commits with no flush to wait for.
"""

from collections.abc import Callable
from functools import partial
from statistics import median, quantiles

from harness import Database, wait_until
from harness.process import Process, run

from .carriers import BARE_PRODUCER, Carrier, Job, Stage, new_name
from .results import Sample
from .rounds import check_count
from .throughput import PRODUCE, SUBSCRIBE
from .workloads import TABLE

RATE = 1000
TRANSACTIONS = 8 * RATE

_SETTLING_SHARE = 0.25  # of each run, left out: connections and caches are new
_RECORD_BYTES = 120
_INSERT = f"""INSERT INTO {TABLE} (stamp)
              VALUES ('sent@' || (extract(epoch FROM clock_timestamp()) * 1e6)::bigint)"""


def create_table(db: Database) -> None:
    db.sql(f"CREATE TABLE {TABLE} (id bigserial PRIMARY KEY, stamp text)")


def _listen(stage: Stage, who: str, topic: str, count: int, load: Callable[[], object]) -> Sample:
    argv = [SUBSCRIBE, "delays", stage.kafka.brokers, str(count), topic]
    subscriber = Process(argv, stage.folder / "subscriber.log")
    subscriber.wait_for_log("^ready$")
    load()
    assert subscriber.wait(600) == 0, subscriber.log[-2000:]
    delays = [int(line) / 1000 for line in subscriber.log.splitlines() if line.isdigit()]
    check_count(who, len(delays), count)
    settled = delays[int(count * _SETTLING_SHARE) :]
    p99 = quantiles(settled, n=100, method="inclusive")[-1]
    return {"rows": count, "median_ms": median(settled), "p99_ms": p99}


def _is_streaming(job: Job, require_healthy: Callable[[], None]) -> bool:
    require_healthy()
    query = """SELECT true FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
               WHERE slot_name = %s AND state <> 'startup'"""
    return job.db.value(query, [job.name])


def carry(stage: Stage, db: Database, carrier: Carrier, count: int) -> Sample:
    job = Job(db, for_delay=True)
    db.create_slot(job.name, carrier.plugin)
    script = stage.folder / "stamp.sql"
    script.write_text(_INSERT)
    options = ["-n", "-M", "prepared", "-f", script, "-R", str(RATE), "-t", str(count)]
    with stage.topics(job.name, (TABLE,)) as (topic,), carrier.run(stage, job) as running:
        wait_until(partial(_is_streaming, job, running.require_healthy), "the stream to start")
        return _listen(stage, carrier.name, topic, count, partial(db.pgbench, *options))


def produce_bare(stage: Stage, count: int) -> Sample:
    """With no database in the way, or competing for the cores."""
    with stage.topics(new_name(), (TABLE,)) as (topic,):
        argv = [PRODUCE, stage.kafka.brokers, topic, str(count), str(_RECORD_BYTES), str(RATE)]
        return _listen(stage, BARE_PRODUCER, topic, count, partial(run, argv))
