"""A Kafka record, decoded on demand."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from confluent_kafka import Message

from .protos import event_pb2
from .values import Row, to_row


@dataclass(frozen=True)
class Record:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    time: int = field(default=0, compare=False)  # in milliseconds

    @classmethod
    def of(cls, message: Message) -> Record:
        place = (message.topic(), message.partition(), message.offset())
        headers = tuple(message.headers() or ())
        return cls(*place, message.key(), message.value(), headers, message.timestamp()[1])

    @property
    def is_tombstone(self) -> bool:
        return self.value is None

    @cached_property
    def event(self) -> Any:
        """The walferry.v1.Event, or None for a tombstone."""
        return None if self.value is None else event_pb2.Event.FromString(self.value)

    @property
    def op(self) -> str:
        """As in the JSON view ("insert", "snapshot_start"), or "tombstone"."""
        if self.is_tombstone:
            return "tombstone"
        return event_pb2.Op.Name(self.event.op).removeprefix("OP_").lower()

    @property
    def identity(self) -> tuple[int, int, int, int]:
        return (self.event.epoch, self.event.commit_lsn, self.event.ordinal, self.event.part)

    @property
    def row_key(self) -> Row:
        return to_row(self.event.key)

    @property
    def key_leaf(self) -> int:
        """The OID that completes `row_key`, or 0 if that is unique across the table's leaves."""
        return self.event.key_leaf

    @property
    def before(self) -> Row:
        return to_row(self.event.before)

    @property
    def after(self) -> Row:
        return to_row(self.event.after)
