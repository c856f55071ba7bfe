"""A pipeline under load for faults to strike: two daemons, PostgreSQL and a Kafka cluster."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from .chaos_load import Load, MarkProxy
from .chaos_watch import HEAD_KEY, Recoveries, StateFollower, takes_writes
from .daemon import Daemon
from .kafka import Kafka
from .kafka_admin import alter_topic
from .pipeline import Pipeline
from .topics import Topics
from .wait import wait_until

TRANSPORTS = ("stream", "sql")

# Short timeouts make faults cheap, and a transaction is split after half of Kafka's.
SETTINGS = {
    "sink.partitions": 3,
    "source.timeout": "3s",
    "source.poll_interval": "100ms",
    "service.connect_timeout": 0,
    "kafka.transaction.timeout.ms": 3000,
}

# With the controller apart, one broker can serve while the others are still away.
#
# A coordinator's write to its log waits for a dead replica, but only for the transaction's timeout.
# The one above is shorter than a broker's session, unlike Kafka's defaults, so such writes fail.
# The coordinator then refuses the transactional id until it tries again, which takes the brokers'
# request.timeout.ms. No client can shorten that, so it is scaled down from 30 s with the rest.
CLUSTER = {
    "nodes": 3,
    "controllers": 0,
    "proxied": True,
    "settings": {"log.cleaner.backoff.ms": 1000, "request.timeout.ms": 4000},
}

# Kafka allows no segment size under a megabyte, so time keeps the segments small. Markers must
# outlast any broker's absence, or that replica would never learn how a transaction ended.
_EAGER_COMPACTION = {
    "segment.ms": "2000",
    "min.cleanable.dirty.ratio": "0.01",
    "delete.retention.ms": "30000",
    "file.delete.delay.ms": "1000",
}

_TIMEOUT = 120


@dataclass
class Seat:
    """A daemon and its successors. With a line of its own, it can be cut off from its peer."""

    transport: str
    line: MarkProxy
    daemon: Daemon | None = None  # while the power is off


class Chaos:
    """One daemon streams and one polls, so that every takeover also changes the transport.

    Every wait fails as soon as a daemon has exited.
    """

    def __init__(
        self, pipeline: Pipeline, kafka: Kafka, load: Load, limit: float, cleanup: ExitStack
    ) -> None:
        self.pipeline = pipeline
        self.kafka = kafka
        self.load = load
        self.recoveries = Recoveries(pipeline.daemons, limit)
        self._state_topic = f"{pipeline.prefix}-state"
        alter_topic(Topics(kafka.direct_brokers), self._state_topic, _EAGER_COMPACTION)
        self.state = cleanup.enter_context(closing(StateFollower(kafka, self._state_topic)))
        port = pipeline.db.server.port
        self.seats = [Seat(name, cleanup.enter_context(MarkProxy(port))) for name in TRANSPORTS]
        for seat in self.seats:
            self.spawn(seat)
        self.await_progress("the start")

    def finish(self) -> None:
        """End the load, publish the rest, and stop the daemons, which must all still be there."""
        self.wait(self._cleaner_has_run, "the cleaner to compact the state")
        self.load.end()
        self.pipeline.wait(_TIMEOUT)
        owner = self.owner()
        for seat in sorted(self.seats, key=lambda seat: seat is owner):
            seat.daemon.require_running()
            seat.daemon.stop()

    def spawn(self, seat: Seat) -> None:
        # The last flag wins, so these override the pipeline's own.
        dsn = self.pipeline.db.dsn_with(port=seat.line.port)
        transport = f"source.transport={seat.transport}"
        seat.daemon = self.pipeline.spawn("run", "--dsn", dsn, "--set", transport)

    def request_copy(self, table: str, truncates: bool) -> None:
        """The command tries only once, and a broker may still be on its way back."""
        options = ["--truncate"] if truncates else []
        self.wait(
            lambda: self.pipeline.command("snapshot", table, *options, expect=None).returncode == 0,
            "a snapshot request to be taken",
        )

    def kill(self, seat: Seat) -> None:
        seat.daemon.require_running()
        seat.daemon.kill()
        seat.daemon = None

    def replace(self, seat: Seat) -> None:
        self.kill(seat)
        self.spawn(seat)

    def find_owner(self) -> Seat | None:
        pid = self.state.position().owner.name.rpartition(":")[2]
        return next((seat for seat in self.seats if str(seat.daemon.pid) == pid), None)

    def owner(self) -> Seat:
        return self.wait(self.find_owner, "a living daemon to own the pipeline")

    def hold_at(self, mark: bytes | None) -> None:
        for seat in self.seats:
            seat.line.hold_at(mark)

    def wait(self, condition: Callable[[], Any], what: str) -> Any:
        def check() -> Any:
            for seat in self.seats:
                if seat.daemon:
                    seat.daemon.require_running()
            return condition()

        return wait_until(check, what, _TIMEOUT)

    def await_servers(self) -> float:
        """Wait until Kafka takes writes, and return when that was. PostgreSQL must be up."""

        def ready_since() -> float | None:
            asked = time.time()
            return asked if takes_writes(self.kafka) else None

        return self.wait(ready_since, "every partition to take writes")

    def await_all_in_sync(self) -> None:
        everyone = len(self.kafka.nodes)
        self.wait(lambda: takes_writes(self.kafka, everyone), "every replica to be in sync")

    def await_progress(self, after: str) -> None:
        """Something that is written from now on gets published."""
        self.hold_at(None)
        lsn = self.pipeline.db.value("SELECT pg_current_wal_insert_lsn() - '0/0'")
        self.wait(lambda: self.state.position().lsn > lsn, f"progress after {after}")
        self.load.process.require_running()

    def _cleaner_has_run(self) -> bool:
        with closing(self.pipeline.kafka.scan(self._state_topic, settle=False)) as records:
            oldest = next(r for r in records if r.key == b"position" or HEAD_KEY.fullmatch(r.key))
        return oldest.offset > self.state.first_offset
