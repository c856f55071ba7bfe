"""Reads framed Avro with a stock library, and holds our bytes equal to those that it writes."""

import io
import json
from functools import cache
from typing import Any

import fastavro

from .registry import Registry, schema_id


def _without_meanings(node: Any) -> Any:
    """Logical types would turn values into Python's own, which cannot hold all of PostgreSQL's."""
    if isinstance(node, list):
        return [_without_meanings(item) for item in node]
    if isinstance(node, dict):
        return {k: _without_meanings(v) for k, v in node.items() if k != "logicalType"}
    return node


@cache
def _parse(text: str) -> Any:
    return fastavro.parse_schema(_without_meanings(json.loads(text)))


def decode(registry: Registry, framed: bytes | None, newest: str | None = None) -> Any:
    """The datum, or None for none. `newest` is the text of another schema to read it with."""
    if framed is None:
        return None
    schema = _parse(registry.text(schema_id(framed)))
    datum = fastavro.schemaless_reader(io.BytesIO(framed[5:]), schema)
    again = io.BytesIO()
    fastavro.schemaless_writer(again, schema, datum)
    assert again.getvalue() == framed[5:], f"fastavro writes other bytes for {datum}"
    if newest is None:
        return datum
    return fastavro.schemaless_reader(io.BytesIO(framed[5:]), schema, _parse(newest))
