"""What the chaos suite observes. It goes past the proxies, so no broken link holds it up."""

import logging
import re
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from .daemon import Daemon
from .kafka import Kafka
from .ports import HOST
from .protos import state_pb2

HEAD_KEY = re.compile(rb"set/(\d+)")

_MIN_IN_SYNC = 2
_LOGGER = logging.getLogger("kafka")


class StateFollower:
    """The stored position, as a subscriber of the state topic sees it change."""

    def __init__(self, kafka: Kafka, topic: str, offset: int = OFFSET_BEGINNING) -> None:
        self.splits: set[int] = set()  # the commit LSNs of transactions published in parts
        self.first_offset: int | None = None  # of a position, which later ones make obsolete
        self._position = state_pb2.Position()
        self._fence = 0
        # This client's own recovery counts as the daemons', so it retries eagerly.
        self._consumer = Consumer(
            {
                "bootstrap.servers": kafka.direct_brokers,
                "logger": _LOGGER,
                "log_level": 0,  # it loses its brokers all the time
                "group.id": "walferry-tests",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "reconnect.backoff.max.ms": 200,
                "retry.backoff.max.ms": 200,
                "topic.metadata.refresh.interval.ms": 500,
                "metadata.max.age.ms": 900_000,
                "fetch.error.backoff.ms": 100,
                "fetch.wait.max.ms": 100,
            }
        )
        self._consumer.assign([TopicPartition(topic, 0, offset)])

    def close(self) -> None:
        self._consumer.close()

    def position(self) -> Any:
        while (message := self._consumer.poll(0)) is not None:
            # The client mends its own connections.
            if message.error() or not self._holds_position(message):
                continue
            stored = state_pb2.Stored.FromString(message.value())
            latest = state_pb2.State.FromString(stored.state).position
            assert latest.lsn >= self._position.lsn, f"went back from {self._position} to {latest}"
            self._position = latest
            if self.first_offset is None:
                self.first_offset = message.offset()
            if latest.split.commit_lsn:
                self.splits.add(latest.split.commit_lsn)
        return self._position

    def _holds_position(self, message: Message) -> bool:
        """A set's head counts unless a later claim has written its fence."""
        if message.key() == b"fence":
            self._fence = message.offset()
        head = HEAD_KEY.fullmatch(message.key())
        is_current = message.key() == b"position" or (head and int(head[1]) >= self._fence)
        return bool(is_current and message.value())


def takes_writes(kafka: Kafka, in_sync: int = _MIN_IN_SYNC) -> bool:
    """Every partition, the transaction log's too, has a live leader and `in_sync` replicas.

    A dead broker that still counts as in sync holds up every write, so there must be none.
    """
    live = {node.id: node for node in kafka.nodes if node.ready}
    if len(live) < in_sync:
        return False
    # A new client has nothing cached, and is not waiting for a broker that has died.
    address = f"{HOST}:{live[min(live)].internal_port}"
    admin = AdminClient({"bootstrap.servers": address, "logger": _LOGGER, "log_level": 0})
    with suppress(KafkaException):
        topics = admin.list_topics(timeout=1).topics
        has_log = "__transaction_state" in topics or bool(kafka.nodes[0].proxy.gaps)
        return has_log and all(
            p.leader in live and len(p.isrs) >= in_sync and live.keys() >= set(p.isrs)
            for topic in topics.values()
            for p in topic.partitions.values()
        )
    return False


class Recoveries:
    """How long the daemons took to publish again, by kind of fault."""

    def __init__(self, daemons: list[Daemon], limit: float) -> None:
        self.limit = limit
        self.too_long: list[str] = []
        self._daemons = daemons
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def add(self, kind: str, title: str, struck: float, ready: float) -> None:
        """One has just ended. The fault was `struck` and the servers `ready` at these times."""
        seconds = time.time() - ready
        self._seconds[kind].append(seconds)
        if seconds > self.limit:
            self.too_long.append(f"{title}: {seconds:.1f} s")
            lines = [*self._logs_since(struck), f"{_stamp(ready)} -- the servers are ready"]
            print(f"recovery of {seconds:.1f} s after {title}", *sorted(lines), sep="\n    ")

    def __str__(self) -> str:
        rows = [
            f"{kind:20}{len(found):11}{sum(found) / len(found):8.1f}{max(found):11.1f}"
            for kind, found in sorted(self._seconds.items())
        ]
        longest = max(map(max, self._seconds.values()), default=0)
        header = f"{'fault':20}{'recoveries':>11}{'mean, s':>8}{'longest, s':>11}"
        return "\n".join([header, *rows, f"longest recovery: {longest:.1f} s"])

    def _logs_since(self, moment: float) -> list[str]:
        since = _stamp(moment)
        return [
            line.replace(" ", f" {daemon.log_path.stem} ", 1)
            for daemon in self._daemons
            if daemon.log_path.stat().st_mtime >= moment
            for line in daemon.log.splitlines()
            if line >= since
        ]


def _stamp(moment: float) -> str:
    """As the daemon begins its log lines, so that they sort by time."""
    text = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")
