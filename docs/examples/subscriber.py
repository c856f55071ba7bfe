"""Prints walferry's events. It needs only a stock Kafka client and event.proto.

    pip install confluent-kafka protobuf
    protoc -Iproto --python_out=. proto/walferry/v1/event.proto
    PYTHONPATH=. python docs/examples/subscriber.py localhost:9092 shop.public.orders

It reads each topic from its beginning and stores no offsets. To apply each change exactly once,
store the offset of a record together with its effect, and start from there.

It takes a tombstone for a delete, which is right in a topic of one table. A Kafka key names no
table, so skip tombstones in a topic that tables share.
"""

import argparse
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from google.protobuf import text_format
from walferry.v1 import event_pb2

TIMEOUT = 60


def connect(brokers: str) -> Consumer:
    return Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "walferry-example",
            # Without this you would also see what a killed daemon wrote and never committed.
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            # Offsets that retention has removed are a gap: fail rather than skip.
            "auto.offset.reset": "error",
        }
    )


def at_end(message: Message) -> bool:
    """Whether this marks the end of a partition for now. Any other error is raised."""
    error = message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return bool(error)


def join_pieces(brokers: str, large: event_pb2.LargeRecord) -> bytes:
    """Fetch the value of a record that was too big for its topic."""
    pieces: list[bytes] = []
    with closing(connect(brokers)) as consumer:
        consumer.assign([TopicPartition(large.topic, 0, large.offset)])
        while len(pieces) < large.pieces:
            message = consumer.poll(TIMEOUT)
            if message is None:
                sys.exit(f"the pieces at {large.topic} offset {large.offset} did not arrive")
            # The commit may reach this topic a moment after the stub's, so an end is not final.
            if not at_end(message):
                pieces.append(event_pb2.Event.FromString(message.value()).piece.data)
    value = b"".join(pieces)
    if len(value) != large.size or zlib.crc32(value) != large.crc32:
        sys.exit(f"the pieces at {large.topic} offset {large.offset} are damaged")
    return value


def partitions_of(consumer: Consumer, topic: str) -> list[TopicPartition]:
    found = consumer.list_topics(topic, TIMEOUT).topics[topic]
    if found.error:
        sys.exit(f"{topic}: {found.error.str()}")
    return [TopicPartition(topic, number, OFFSET_BEGINNING) for number in found.partitions]


def records(brokers: str, topics: list[str], stop_at_end: bool) -> Iterator[Message]:
    with closing(connect(brokers)) as consumer:
        partitions = [p for topic in topics for p in partitions_of(consumer, topic)]
        consumer.assign(partitions)
        unfinished = {(p.topic, p.partition) for p in partitions}
        while unfinished or not stop_at_end:
            message = consumer.poll(1)
            if message is None:
                continue
            if at_end(message):
                unfinished.discard((message.topic(), message.partition()))
            else:
                yield message


def describe_value(value: event_pb2.Value) -> str:
    kind = value.WhichOneof("kind")
    if kind in ("null", "unchanged", "omitted"):
        return kind.upper()  # only the first is NULL: UNCHANGED keeps its value, OMITTED is unknown
    if kind in ("boolean", "integer", "float4", "float8", "numeric"):
        return str(getattr(value, kind))
    if kind in ("text", "json", "literal"):
        return repr(getattr(value, kind))
    return f"({text_format.MessageToString(value, as_one_line=True)})"


def describe(event: event_pb2.Event) -> str:
    op = event_pb2.Op.Name(event.op).removeprefix("OP_").lower()
    if event.op == event_pb2.OP_NOTIFY:
        return f"{op} {event.notification.channel} {describe_value(event.notification.payload)}"
    table = [f"{event.schema}.{event.table}"] if event.table else []
    columns = event.after or event.before or event.key
    return " ".join([op, *table, *(f"{c.name}={describe_value(c.value)}" for c in columns)])


def describe_tombstone(topic: str, key: event_pb2.Key) -> str:
    values = ", ".join(describe_value(value) for value in key.values)
    return f"delete from {topic} key=({values})" + (f" leaf={key.leaf}" if key.leaf else "")


def main() -> None:
    parser = argparse.ArgumentParser(description="Print walferry's events.")
    parser.add_argument("brokers")
    parser.add_argument("topics", nargs="+")
    parser.add_argument("--exit", action="store_true", help="stop at the end of the topics")
    arguments = parser.parse_args()
    for record in records(arguments.brokers, arguments.topics, arguments.exit):
        if record.value() is None:  # a tombstone: all that compaction leaves of a delete
            key = event_pb2.Key.FromString(record.key())
            print(describe_tombstone(record.topic(), key), flush=True)
            continue
        event = event_pb2.Event.FromString(record.value())
        if event.op == event_pb2.OP_LARGE:
            event = event_pb2.Event.FromString(join_pieces(arguments.brokers, event.large))
        if event.op in event_pb2.Op.values():  # later releases add kinds
            print(describe(event), flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
