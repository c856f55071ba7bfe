"""The pipelines that are compared, each tuned and started for one run."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

from harness import Database, Kafka, Pipeline, Topics
from harness.debezium import WITHOUT_SCHEMAS, Connect
from harness.process import Process
from harness.registry import Registry

from .backlog import PUBLICATION, drop_slot
from .rounds import progress

BARE_PRODUCER = "bare-producer"

_BROKER = {
    "log.message.timestamp.type": "LogAppendTime",  # the clock that ends every run
    "log.segment.delete.delay.ms": 0,  # not a minute later, during somebody else's run
}

_DEBEZIUM = {
    **WITHOUT_SCHEMAS,
    "publication.name": PUBLICATION,
    "publication.autocreate.mode": "disabled",
    "extended.headers.enabled": "false",
    "max.batch.size": 8192,
    "max.queue.size": 32768,
    "producer.override.compression.type": "lz4",
}
_DEBEZIUM_FOR_THROUGHPUT = {
    "poll.interval.ms": 10,
    "snapshot.fetch.size": 10240,
    "producer.override.batch.size": 512 << 10,
    "producer.override.linger.ms": 20,
    # These two count only in the exactly-once mode, which by default commits after each poll.
    "transaction.boundary": "interval",
    "transaction.boundary.interval.ms": 1000,
}
_DEBEZIUM_FOR_DELAY = {
    "poll.interval.ms": 1,
    "producer.override.linger.ms": 0,
    "producer.override.retry.backoff.ms": 10,
}


def new_name() -> str:
    return f"run_{secrets.token_hex(4)}"


class Stage:
    """The broker and the Connect workers. Each starts when first needed, and then stays warm."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        self._stack = stack
        self._workers: dict[bool, Connect] = {}

    @cached_property
    def kafka(self) -> Topics:
        progress("  starting Kafka")
        broker = Kafka(self.folder / "kafka", settings=_BROKER, full_jit=True)
        return Topics(self._stack.enter_context(broker).brokers)

    @cached_property
    def registry(self) -> Registry:
        progress("  starting the registry")
        return self._stack.enter_context(Registry(self.folder / "registry"))

    def worker(self, exactly_once: bool) -> Connect:
        if exactly_once not in self._workers:
            worker = Connect(self.folder, self.kafka.brokers, exactly_once, full_jit=True)
            progress("  starting Kafka Connect")
            self._workers[exactly_once] = self._stack.enter_context(worker)
        return self._workers[exactly_once]

    @contextmanager
    def topics(self, prefix: str, tables: tuple[str, ...]) -> Iterator[list[str]]:
        """One partition for each table, made before the clock starts, alike for all contenders."""
        names = [f"{prefix}.public.{table}" for table in tables]
        for name in names:
            self.kafka.create(name)
        yield names
        self.kafka.delete(*self.kafka.partitions(prefix))


@dataclass(frozen=True)
class Job:
    """One run. `name` is its slot and its topic prefix. Only a snapshot makes its own slot."""

    db: Database
    snapshot: bool = False
    for_delay: bool = False
    name: str = field(default_factory=new_name)


@dataclass(frozen=True)
class Running:
    process: Process
    earlier_cpu_seconds: float
    require_healthy: Callable[[], None]

    def cpu_seconds(self) -> float:
        return self.process.cpu_seconds() - self.earlier_cpu_seconds


@dataclass(frozen=True)
class Walferry:
    """With its default settings, unless a setting is what is measured."""

    name: str
    plugin: str
    binary: str | None = None  # another build than the one under test
    settings: tuple[tuple[str, str], ...] = ()
    workloads: tuple[str, ...] | None = None  # the only ones that it runs; the delay's is "steady"

    @property
    def polls(self) -> bool:
        return ("source.transport", "sql") in self.settings

    @property
    def snapshot_marks(self) -> int:
        """Debezium's formats keep those off the table's topic."""
        return 0 if dict(self.settings).get("sink.format", "").startswith("debezium") else 2

    @contextmanager
    def run(self, stage: Stage, job: Job) -> Iterator[Running]:
        with Pipeline(job.db, stage.kafka.brokers, stage.folder, slot=job.name) as pipeline:
            pipeline.settings["snapshot.mode"] = "initial" if job.snapshot else "never"
            pipeline.settings |= dict(self.settings)
            if self.plugin == "pgoutput":
                pipeline.settings["source.plugin"] = self.plugin
                pipeline.settings["source.publication"] = PUBLICATION
            with patch.dict(os.environ, {"WALFERRY_BIN": self.binary} if self.binary else {}):
                daemon = pipeline.spawn("run")
            yield Running(daemon, 0, daemon.require_running)
            daemon.stop()
        drop_slot(job.db, job.name)


@dataclass(frozen=True)
class Debezium:
    name: str
    exactly_once: bool
    settings: tuple[tuple[str, str], ...] = ()
    workloads: tuple[str, ...] | None = None
    plugin = "pgoutput"
    polls = False
    snapshot_marks = 0

    @contextmanager
    def run(self, stage: Stage, job: Job) -> Iterator[Running]:
        worker = stage.worker(self.exactly_once)
        assert worker.process
        settings = {
            **_DEBEZIUM,
            **(_DEBEZIUM_FOR_DELAY if job.for_delay else _DEBEZIUM_FOR_THROUGHPUT),
            "snapshot.mode": "initial" if job.snapshot else "no_data",
            **dict(self.settings),
        }
        earlier = worker.cpu_seconds()
        connector = worker.add(job.db, job.name, settings)
        yield Running(worker.process, earlier, connector.require_healthy)
        connector.stop()  # unlike deleting, this waits for the task to end
        connector.delete()
        drop_slot(job.db, job.name)


Carrier = Walferry | Debezium

_WRAPPED = (("sink.format", "debezium"),)
_UNWRAPPED = (*_WRAPPED, ("sink.schema_wrapper", "off"))
_WITH_SCHEMAS = tuple((name, "true") for name in WITHOUT_SCHEMAS if name.endswith(".enable"))
_AT_LEAST_ONCE = (("sink.delivery", "at_least_once"),)

WALFERRY = Walferry("walferry", "walferry")
POLLING = replace(
    WALFERRY, name="walferry-sql", settings=(("source.transport", "sql"),), workloads=("bulk",)
)
CARRIERS: list[Carrier] = [
    WALFERRY,
    Walferry("walferry-pgoutput", "pgoutput"),
    replace(
        WALFERRY, name="walferry-at-least-once", settings=_AT_LEAST_ONCE, workloads=("steady",)
    ),
    POLLING,
    replace(WALFERRY, name="walferry-json", settings=_UNWRAPPED, workloads=("bulk",)),
    replace(WALFERRY, name="walferry-wrapped", settings=_WRAPPED, workloads=("bulk",)),
    # This is what a user of a managed server gets who keeps Debezium's subscribers.
    Walferry(
        "walferry-pgoutput-json",
        "pgoutput",
        settings=_UNWRAPPED,
        workloads=("bulk", "small", "snapshot"),
    ),
    Debezium("debezium", exactly_once=False),
    Debezium("debezium-exactly-once", exactly_once=True),
    Debezium("debezium-wrapped", False, _WITH_SCHEMAS, workloads=("bulk",)),
]
if baseline := os.environ.get("WALFERRY_BASELINE"):
    CARRIERS.append(Walferry("baseline", "walferry", baseline))
