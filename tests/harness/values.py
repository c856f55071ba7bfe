"""A walferry.v1.Value as a Python value: the same that psycopg gives, for the ordinary types."""

import enum
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

Row = dict[str, Any]

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400_000_000


class Mark(enum.Enum):
    """What stands for a value that is not known."""

    UNCHANGED = "unchanged"
    OMITTED = "omitted"
    ABSENT = "absent"


class Interval(NamedTuple):
    months: int
    days: int
    micros: int


class Bounded(NamedTuple):
    """An array that does not start at 1."""

    lower_bounds: tuple[int, ...]
    items: list[Any]


def _time(micros: int) -> Any:
    if not 0 <= micros < _DAY:
        raise OverflowError
    return (_EPOCH + timedelta(microseconds=micros)).time()


def _timetz(value: Any) -> Any:
    return _time(value.micros).replace(tzinfo=timezone(timedelta(seconds=value.utc_offset)))


def to_lists(array: Any, convert: Callable[[Any], Any]) -> list[Any] | Bounded:
    """An array as nested lists of its converted elements."""
    items = [convert(element) for element in array.elements]
    for dimension in reversed(array.dimensions[1:]):
        items = [items[i : i + dimension.length] for i in range(0, len(items), dimension.length)]
    bounds = tuple(dimension.lower_bound for dimension in array.dimensions)
    return items if set(bounds) <= {1} else Bounded(bounds, items)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "null": lambda _: None,
    "unchanged": lambda _: Mark.UNCHANGED,
    "omitted": lambda _: Mark.OMITTED,
    "numeric": Decimal,
    "uuid": lambda raw: UUID(bytes=raw),
    "date": lambda days: date(1970, 1, 1) + timedelta(days),
    "timestamp": lambda micros: _EPOCH + timedelta(microseconds=micros),
    "timestamptz": lambda micros: _EPOCH.replace(tzinfo=UTC) + timedelta(microseconds=micros),
    "time": _time,
    "timetz": _timetz,
    "interval": lambda value: Interval(value.months, value.days, value.micros),
    "array": lambda array: to_lists(array, to_python),
}


def to_python(value: Any) -> Any:
    """Json stays text. What Python cannot hold, such as a BC date or 24:00, is (kind, raw)."""
    kind = value.WhichOneof("kind")
    if kind is None:
        return Mark.ABSENT
    raw = getattr(value, kind)
    try:
        return _CONVERTERS[kind](raw) if kind in _CONVERTERS else raw
    except OverflowError:
        return (kind, raw)


def to_row(columns: Iterable[Any]) -> Row:
    """An Event's `key`, `before` or `after`, by column name."""
    return {column.name: to_python(column.value) for column in columns}
