"""The subscriber in docs/examples, run as a reader of the manual would run it."""

import os
import sys
import zlib

from harness import Database, Pipeline, Topics, event_pb2
from harness.paths import ROOT
from harness.process import run
from harness.protos import GENERATED


def subscribe(brokers: str, topic: str) -> list[str]:
    example = ROOT / "docs" / "examples" / "subscriber.py"
    env = {**os.environ, "PYTHONPATH": str(GENERATED)}
    return run([sys.executable, example, "--exit", brokers, topic], 120, env=env).splitlines()


def test_prints_the_daemons_events(pipeline: Pipeline) -> None:
    pipeline.db.sql("CREATE TABLE orders (id int PRIMARY KEY, item text, total numeric)")
    pipeline.start()
    pipeline.db.psql(
        """INSERT INTO orders VALUES (1, 'tea', 4.50);
           UPDATE orders SET item = NULL;
           DELETE FROM orders;
           TRUNCATE orders;"""
    )
    pipeline.wait()
    topic = pipeline.topic("orders")
    assert len(pipeline.kafka.read(topic)) == 5  # with the tombstone, and all of it visible

    assert subscribe(pipeline.brokers, topic) == [
        "insert public.orders id=1 item='tea' total=4.50",
        "update public.orders id=1 item=NULL total=4.50",
        "delete public.orders id=1",
        "truncate public.orders",
    ]


def test_joins_a_large_record_and_skips_unknown_kinds(topics: Topics, db: Database) -> None:
    """The records are written from event.proto's description alone, without the daemon."""
    topic, large_topic = f"{db.name}.public.t", f"{db.name}-large"
    body = "0123456789" * 300_000
    after = [{"name": "body", "value": {"text": body}}]
    whole = event_pb2.Event(op="OP_INSERT", schema="public", table="t", after=after)
    value = whole.SerializeToString()
    pieces = [value[start : start + 500_000] for start in range(0, len(value), 500_000)]
    large = {"offset": 1, "pieces": len(pieces), "size": len(value), "crc32": zlib.crc32(value)}
    written = {
        large_topic: [
            event_pb2.Event(op="OP_PIECE", piece={"data": b"of an earlier record"}),
            *(
                event_pb2.Event(op="OP_PIECE", piece={"index": index, "data": data})
                for index, data in enumerate(pieces)
            ),
        ],
        topic: [
            event_pb2.Event(op=999),
            event_pb2.Event(op="OP_LARGE", large={"topic": large_topic, **large}),
        ],
    }
    producer = topics.producer()
    for name, events in written.items():
        topics.create(name)
        for event in events:
            producer.produce(name, event.SerializeToString())
    assert producer.flush(60) == 0

    assert subscribe(topics.brokers, topic) == [f"insert public.t body='{body}'"]
    assert topics.join_large(topics.read(topic)[1:])[0].event == whole
    topics.delete(*written)
