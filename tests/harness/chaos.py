"""Seeded faults against a pipeline under load: two daemons, PostgreSQL and a Kafka cluster.

The seed fixes the faults, their order and their lengths. Where each one lands is up to timing.
"""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from .chaos_load import Load, MarkProxy
from .daemon import Daemon
from .kafka import Kafka
from .kafka_proxy import KafkaProxy
from .pipeline import Pipeline
from .protos import state_pb2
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

# Each fault's share of a long run. The dear ones are rare.
WEIGHTS = {
    "kill_daemon": 8,
    "kill_successor_too": 3,
    "pause_daemon": 2,
    "freeze_daemon": 2,
    "cut_postgres": 4,
    "stall_postgres": 2,
    "crash_postgres": 2,
    "cut_kafka": 4,
    "stall_kafka": 3,
    "delay_commit": 1,
    "kill_broker": 1,
}
SPLIT_EVERY = 5
RECOVERY_TIMEOUT = 120


def plan(chance: random.Random, count: int) -> list[str]:
    """Every kind once, as far as `count` allows, and the rest by weight."""
    faults = list(WEIGHTS)[:count]
    faults += chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=count - len(faults))
    chance.shuffle(faults)
    return faults


class StateFollower:
    """The stored position, as a subscriber of the state topic sees it change."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.splits: set[int] = set()  # the commit LSNs of transactions published in parts
        self._position = state_pb2.Position()
        self._consumer = Consumer(
            {
                "bootstrap.servers": pipeline.brokers,
                "logger": logging.getLogger("kafka"),
                "group.id": "walferry-tests",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "reconnect.backoff.max.ms": 200,
                "fetch.error.backoff.ms": 100,
                "fetch.wait.max.ms": 100,
            }
        )
        self._consumer.assign([TopicPartition(f"{pipeline.prefix}-state", 0, OFFSET_BEGINNING)])

    def close(self) -> None:
        self._consumer.close()

    def position(self) -> Any:
        while (message := self._consumer.poll(0)) is not None:
            if message.error() or message.key() != b"position":
                continue  # the client mends its own connections
            stored = state_pb2.Stored.FromString(message.value())
            latest = state_pb2.State.FromString(stored.state).position
            assert latest.lsn >= self._position.lsn, f"went back from {self._position} to {latest}"
            self._position = latest
            if latest.split.commit_lsn:
                self.splits.add(latest.split.commit_lsn)
        return self._position


@dataclass
class Seat:
    """A daemon and its successors. With a line of its own, it can be cut off from its peer."""

    transport: str
    line: MarkProxy
    daemon: Daemon


class Chaos:
    """One daemon streams and one polls, so that every takeover also changes the transport."""

    def __init__(
        self, pipeline: Pipeline, kafka: Kafka, load: Load, seed: int, cleanup: ExitStack
    ) -> None:
        self.pipeline = pipeline
        self.kafka = kafka
        self.load = load
        self.struck: Counter[str] = Counter()  # by the transport that was publishing
        self.longest_recovery = 0.0
        self._seed = seed
        self._random = random.Random(seed)
        self._proxies = [node.proxy for node in kafka.nodes]
        self._seats = []
        for transport in TRANSPORTS:
            line = cleanup.enter_context(MarkProxy(pipeline.db.server.port))
            self._seats.append(Seat(transport, line, self._spawn(transport, line)))
        self.state = cleanup.enter_context(closing(StateFollower(pipeline)))

    def run(self, count: int) -> None:
        self._await_progress("the start")
        for number, fault in enumerate(plan(random.Random(self._seed), count), 1):
            # Afresh, so that what one fault draws does not depend on how an earlier one went.
            self._random.seed(f"{self._seed}/{number}")
            in_split = number % SPLIT_EVERY == 1
            if in_split:
                self._begin_split()
            owner = self._owner()
            title = f"fault {number}: {fault}, {owner.transport}" + ", in a split" * in_split
            print(f"{time.strftime('%X')} {title}, {owner.daemon.log_path.name}", flush=True)
            self.struck[owner.transport] += 1
            getattr(self, fault)(owner)
            self._hold_at(None)
            began = time.monotonic()
            self._await_progress(title)
            self.longest_recovery = max(self.longest_recovery, time.monotonic() - began)

    def finish(self) -> None:
        """End the load, publish the rest, and stop the daemons, which must all still be there."""
        self.load.end()
        self.pipeline.wait(RECOVERY_TIMEOUT)
        owner = self._owner()
        for seat in sorted(self._seats, key=lambda seat: seat is owner):
            seat.daemon.require_running()
            seat.daemon.stop()

    def kill_daemon(self, owner: Seat) -> None:
        self._replace(owner)

    def kill_successor_too(self, owner: Seat) -> None:
        """The second kill lands in the claim, or soon after it."""
        self._replace(owner)
        self._let_pass(0.1, 0.8)
        for seat in self._seats:
            self._replace(seat)

    def pause_daemon(self, owner: Seat) -> None:
        """Shorter than any timeout."""
        owner.daemon.freeze()
        self._let_pass(0.1, 1.5)
        owner.daemon.thaw()

    def freeze_daemon(self, owner: Seat) -> None:
        """It wakes up believing that it still owns the pipeline."""
        owner.daemon.freeze()
        self._await_takeover(owner)
        owner.daemon.thaw()

    def cut_postgres(self, owner: Seat) -> None:
        owner.line.cut(refuse=True)
        self._let_pass(0, 0.6)
        owner.line.resume()

    def stall_postgres(self, owner: Seat) -> None:
        """The owner can still reach Kafka while the spare takes over."""
        owner.line.stall()
        self._await_takeover(owner)
        owner.line.resume()

    def crash_postgres(self, _: Seat) -> None:
        self.pipeline.db.server.crash()
        self.load.kill()
        self.pipeline.db.server.start()
        self.load.start()

    def cut_kafka(self, _: Seat) -> None:
        proxies = self._some_kafka_proxies()
        for proxy in proxies:
            proxy.cut(refuse=True)
        self._let_pass(0, 1)
        for proxy in proxies:
            proxy.resume()

    def stall_kafka(self, _: Seat) -> None:
        """Some stalls outlast the transaction timeout, and then deliver what they held."""
        proxies = self._some_kafka_proxies()
        for proxy in proxies:
            proxy.stall()
        self._let_pass(0.2, 4.5)
        for proxy in proxies:
            proxy.resume()

    def delay_commit(self, _: Seat) -> None:
        """A commit request outlives its connection, and arrives inside a later transaction."""
        self._hold_at(None)
        for proxy in self._proxies:
            proxy.catch_commit()
        self._await(lambda: any(proxy.caught for proxy in self._proxies), "a commit request")
        for proxy in self._proxies:
            proxy.catch_commit(False)
        self._await_progress("a lost commit request")

        def written() -> int:
            return sum(self.pipeline.kafka.end_offsets(self.pipeline.topic("bulk")).values())

        before = written()
        self._hold_at(self.load.next_mark())
        self.load.write_large()
        self._await(lambda: written() > before + 20, "rows in an open Kafka transaction")
        for proxy in self._proxies:
            proxy.deliver_caught()

    def kill_broker(self, _: Seat) -> None:
        """Later faults overlap its return. Only one is ever away, so no write is lost."""
        self._await(self._replicas_in_sync, "every replica to be in sync")
        node = self._random.choice(self.kafka.nodes)
        node.process.require_running()
        node.kill()
        node.launch()

    def _spawn(self, transport: str, line: MarkProxy) -> Daemon:
        # The last flag wins, so these override the pipeline's own.
        dsn = self.pipeline.db.dsn_with(port=line.port)
        return self.pipeline.spawn("run", "--dsn", dsn, "--set", f"source.transport={transport}")

    def _replace(self, seat: Seat) -> None:
        seat.daemon.require_running()
        seat.daemon.kill()
        seat.daemon = self._spawn(seat.transport, seat.line)

    def _find_owner(self) -> Seat | None:
        pid = self.state.position().owner.name.rpartition(":")[2]
        return next((seat for seat in self._seats if str(seat.daemon.pid) == pid), None)

    def _owner(self) -> Seat:
        return self._await(self._find_owner, "a living daemon to own the pipeline")

    def _await(self, condition: Callable[[], Any], what: str) -> Any:
        def check() -> Any:
            for seat in self._seats:
                seat.daemon.require_running()
            return condition()

        return wait_until(check, what, RECOVERY_TIMEOUT)

    def _let_pass(self, least: float, most: float) -> None:
        until = time.monotonic() + self._random.uniform(least, most)
        self._await(lambda: time.monotonic() >= until, "the fault to end")

    def _await_progress(self, after: str) -> None:
        """Something that is written from now on gets published."""
        lsn = self.pipeline.db.value("SELECT pg_current_wal_insert_lsn() - '0/0'")
        self._await(lambda: self.state.position().lsn > lsn, f"progress after {after}")
        self.load.process.require_running()

    def _await_takeover(self, owner: Seat) -> None:
        self._await(lambda: self._find_owner() not in (owner, None), "the spare to take over")

    def _hold_at(self, mark: bytes | None) -> None:
        for seat in self._seats:
            seat.line.hold_at(mark)

    def _begin_split(self) -> None:
        """Leave a transaction published in part, with more of it on the way."""
        self._hold_at(self.load.next_mark())
        self.load.write_large()
        self._await(lambda: self.state.position().split.commit_lsn, "a transaction to be split")
        if self._random.random() < 0.5:
            self._hold_at(None)

    def _some_kafka_proxies(self) -> list[KafkaProxy]:
        return self._random.sample(self._proxies, self._random.randint(1, len(self._proxies)))

    def _replicas_in_sync(self) -> bool:
        for node in self.kafka.nodes:
            node.wait_until_ready()
        config = {"bootstrap.servers": self.kafka.brokers, "logger": logging.getLogger("kafka")}
        admin = AdminClient(config)
        with suppress(KafkaException):
            topics = admin.list_topics(timeout=5).topics.values()
            return all(
                len(p.isrs) == len(p.replicas) for t in topics for p in t.partitions.values()
            )
        return False
