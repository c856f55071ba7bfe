"""Replays a table's topic as event.proto tells a subscriber to, and objects to what cannot be."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from .records import Record
from .values import Mark, Row


class _Held(NamedTuple):
    row: Row
    partition: int
    leaf: tuple[str, str]


def check_order(records: Iterable[Record]) -> None:
    """Identities must rise strictly within each partition, which also rules out a repeat there."""
    last: dict[tuple[str, int], Record] = {}
    for record in (r for r in records if not r.is_tombstone):
        place = (record.topic, record.partition)
        if place in last and record.identity <= last[place].identity:
            raise AssertionError(
                f"{place} offset {record.offset}: {record.identity} follows {last[place].identity}"
            )
        last[place] = record


def drop_repeats(records: Iterable[Record]) -> list[Record]:
    """Do what the manual tells a subscriber of sink.delivery = at_least_once to do.

    A streamed change that is dropped must equal one that was kept with its identity.
    """
    highest: dict[tuple[str, int], tuple[int, ...]] = {}
    kept: dict[tuple[str, int, tuple[int, ...]], Record] = {}
    for record in (r for r in records if not r.is_tombstone):
        place = (record.topic, record.partition)
        if record.identity > highest.get(place, ()):
            highest[place] = record.identity
            kept[(*place, record.identity)] = record
        elif record.event.xid and (first := kept.get((*place, record.identity))):
            assert (first.key, first.value) == (record.key, record.value), f"{first} and {record}"
    return list(kept.values())


def fold(records: Iterable[Record]) -> list[Row]:
    """The rows that the table holds after these records, in no particular order.

    A tombstone deletes its key, so leave tombstones out if tables share the topic.
    """
    records = list(records)
    check_order(records)
    # A tombstone has no identity, and so takes that of the event before it in its partition.
    latest: dict[tuple[str, int], tuple[int, ...]] = {}
    placed = []
    for record in records:
        place = (record.topic, record.partition)
        if not record.is_tombstone:
            latest[place] = record.identity
        placed.append((latest.get(place, ()), record))
    table = _Table()
    # Merged across partitions, since a key change may hand a value from one to another.
    for _, record in sorted(placed, key=lambda pair: pair[0]):
        table.apply(record)
    return [held.row for held in table.rows.values()]


def _leaf(record: Record) -> tuple[str, str]:
    return (record.event.leaf_schema, record.event.leaf_table)


class _Table:
    def __init__(self) -> None:
        self.rows: dict[Hashable, _Held] = {}
        self._moving: Row = {}  # between the delete and the insert of a key change

    def apply(self, record: Record) -> None:
        op = record.op
        assert op != "large", "join large records first, as Pipeline.records does"
        if op in ("truncate", "truncate_partition"):
            self._truncate(record)
        elif op in ("insert", "read"):
            self._put(record, self._moving if record.event.old_key else {})
        elif op == "update":
            self._put(record, self._take(record))
        elif op == "delete":
            self._moving = self._take(record)
        elif op == "tombstone":
            self.rows.pop(record.key, None)

    def _truncate(self, record: Record) -> None:
        def spared(held: _Held) -> bool:
            other_leaf = record.op == "truncate_partition" and held.leaf != _leaf(record)
            return other_leaf or held.partition != record.partition

        self.rows = {key: held for key, held in self.rows.items() if spared(held)}

    def _put(self, record: Record, old: Row) -> None:
        row = {
            name: old.get(name, value) if value is Mark.UNCHANGED else value
            for name, value in record.after.items()
        }
        key = record.identity if record.event.keyless else record.key
        self.rows[key] = _Held(row, record.partition, _leaf(record))

    def _take(self, record: Record) -> Row:
        """Remove the row that the record changes. A snapshot may not have brought it yet."""
        key = self._find_keyless(record) if record.event.keyless else record.key
        return self.rows.pop(key).row if key in self.rows else {}

    def _find_keyless(self, record: Record) -> Hashable:
        before = repr(record.before)  # unlike ==, this finds NaN and tells 1.0 from 1.00
        for key, held in self.rows.items():
            if held.leaf == _leaf(record) and repr(held.row) == before:
                return key
        raise AssertionError(f"a keyless {record.op} matches no row: {before}")
