"""The servers of the comparisons with a real Debezium."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Kafka, wait_until
from harness.debezium import WITHOUT_SCHEMAS, Connect
from support.debezium_comparing import by_topic


@pytest.fixture(scope="module")
def worker(module_scratch: Path, brokers: str) -> Iterator[Connect]:
    with Connect(module_scratch / "connect", brokers) as connect:
        yield connect


@pytest.fixture(scope="module")
def second_kafka(module_scratch: Path) -> Iterator[Kafka]:
    """Keys hold their topic's name, so both sides need the same names."""
    with Kafka(module_scratch / "second-kafka") as kafka:
        yield kafka


@pytest.fixture
def both(worker, second_kafka, topics, db, new_pipeline, cleanup):
    """`both(changes, theirs, ours, wrapper)` returns our records and Debezium's, by topic.

    With a registry as a fifth argument both write Avro, and `wrapper` only chooses the plugin.
    """

    def publish(changes, theirs, ours, wrapper, registry=None):
        prefix = db.name
        db.sql("CREATE TABLE last (id int PRIMARY KEY)")
        cleanup.callback(lambda: topics.delete(*(t for t in topics.partitions() if prefix in t)))
        common = {"topic.creation.default.partitions": 3, **({} if wrapper else WITHOUT_SCHEMAS)}
        formats = {"sink.format": "debezium", "sink.schema_wrapper": "on" if wrapper else "off"}
        if registry:
            common |= registry.converter_settings()
            common |= {f"{name}.name.adjustment.mode": "avro" for name in ("schema", "field")}
            formats = {"sink.format": "debezium-avro", "registry.url": registry.url}
        connector = worker.add(db, prefix, common | theirs)
        cleanup.callback(connector.delete)
        pipeline = new_pipeline(db, second_kafka)
        pipeline.settings = {
            "source.plugin": "walferry" if wrapper else "pgoutput",
            **formats,
            "sink.topic_prefix": prefix,
            "sink.partitions": 3,
            **ours,
        }
        pipeline.start()
        pipeline.wait()
        connector.wait_until_streaming()
        changes(db) if callable(changes) else db.psql(changes)
        db.sql("INSERT INTO last VALUES (1)")
        pipeline.wait()
        last = f"{prefix}.public.last"
        wait_until(lambda: connector.require_healthy() or topics.partitions(last), last, 180)
        wait_until(lambda: topics.read(last), "Debezium's last record")
        connector.stop()  # which flushes its producer
        found = by_topic(pipeline.kafka, prefix, registry), by_topic(topics, prefix, registry)
        assert list(found[0]) == list(found[1])
        return found

    return publish
