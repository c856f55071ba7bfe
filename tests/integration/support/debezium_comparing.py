"""Compares our records with those that a real Debezium has written for the same changes."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from harness import Topics, avro
from harness.records import Record
from harness.registry import Registry, schema_id

from .debezium_cases import parse, payload

# Fields that differ, as docs/reference/debezium-format.md says. They must still be in their place.
OWN_TIMES = ("ts_ms", "ts_us", "ts_ns")
OWN_SOURCE = ("version", "sequence", "lsn")
OWN_SOURCE_OF_COPIES = ("snapshot", "txId", *OWN_TIMES)

# The listed differences that make_changes() shows. Each must turn up, and no other.
IN_ROWS = {
    "garbled/after/fallback: None but Debezium has 3",
    "garbled/after/grid: [1, 2, 3, 4] but Debezium has [None, None]",
    "k_composite/headers: a member keeps Connect from parsing the key",
    "garbled/headers: ['bounds', 'grid', 'n', 'span', 'v'] but Debezium has []",
}

ByTopic = dict[str, list[Record]]

AS_TEXT = b',"__walferry_text":[0,null]'


def blank(fields: dict[str, Any], names: tuple[str, ...]) -> None:
    fields.update({name: "-" for name in names if name in fields})


def comparable(record: Record) -> dict[str, Any]:
    value = parse(record.value)
    body = value["payload"] if value and "schema" in value else value
    key = record.key
    if body and "status" in body:
        key = re.sub(rb':\d+"', b'"', key)
        body["id"] = body["id"].split(":")[0]
        for count in body["data_collections"] or []:
            count["data_collection"] = re.sub(".*MessageId@.*", "message", count["data_collection"])
        (body["data_collections"] or []).sort(key=lambda count: count["data_collection"])
    elif body:
        blank(body, OWN_TIMES)
        blank(body["source"], OWN_SOURCE)
        if body["op"] == "r":
            blank(body["source"], OWN_SOURCE_OF_COPIES)
        if body["op"] == "m" and body["source"]["txId"] is None:
            blank(body["source"], OWN_TIMES)
        if body["transaction"]:
            body["transaction"]["id"] = body["transaction"]["id"].split(":")[0]
    headers = [h for h in record.headers if re.fullmatch("__debezium.(old|new)key", h[0])]
    others = {name for name, _ in record.headers if not name.startswith("__debezium.")}
    headers += sorted(name.removeprefix("__walferry.after.") for name in others)
    place = record.partition if record.key and not (body and "status" in body) else None
    schema = value["schema"] if body is not value else None
    return {"partition": place, "key": key, "headers": headers, "schema": schema, **(body or {})}


def differences(ours: Any, theirs: Any, path: str) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict) and list(ours) == list(theirs):
        for name in ours:
            yield from differences(ours[name], theirs[name], f"{path}/{name}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            label = one.get("field", one.get("name", index)) if isinstance(one, dict) else index
            yield from differences(one, other, f"{path}/{label}")
    elif (type(ours), ours) != (type(theirs), theirs):
        yield f"{path}: {ours!r:.400} but Debezium has {theirs!r:.400}"


def place_in_topic(record: Record) -> tuple[bytes, str]:
    """Debezium scatters records that have no key, and a transaction's two, over the partitions."""
    if record.key is None:
        return b"", payload(record)["op"]
    if record.topic.endswith(".transaction"):
        return payload(record)["id"].split(":")[0].encode(), payload(record)["status"]
    return record.key, ""


def compare(ours: list[Record], theirs: list[Record]) -> Iterator[str]:
    name = ours[0].topic.split(".")[-1]
    if len(ours) != len(theirs):
        yield f"{name}: {len(ours)} records, but Debezium has {len(theirs)}"
    for one, other in zip(ours, theirs, strict=False):
        headers = tuple((key, (value or b"").replace(AS_TEXT, b"")) for key, value in one.headers)
        if headers != one.headers:
            yield f"{name}/headers: a member keeps Connect from parsing the key"
        yield from differences(comparable(replace(one, headers=headers)), comparable(other), name)


def avro_as_json(registry: Registry, record: Record) -> Record:
    """The record as if it were wrapped JSON. Its key has the schema's id for a schema."""

    def plain(datum: Any) -> Any:
        if isinstance(datum, dict):
            return {name: plain(value) for name, value in datum.items()}
        if isinstance(datum, list):
            return [plain(item) for item in datum]
        return repr(datum) if isinstance(datum, bytes | float) else datum

    def wrap(framed: bytes | None, describe: Callable[[int], Any]) -> bytes | None:
        if framed is None:
            return None
        datum = plain(avro.decode(registry, framed))
        return json.dumps({"schema": describe(schema_id(framed)), "payload": datum}).encode()

    value = wrap(record.value, lambda number: json.loads(registry.text(number)))
    return replace(record, key=wrap(record.key, int), value=value)


def by_topic(
    topics: Topics, prefix: str, registry: Registry | None = None
) -> dict[str, list[Record]]:
    """The topics that hold records. Those of one key stay in order."""
    found: dict[str, list[Record]] = {}
    for record in topics.read(*topics.partitions(f"{prefix}.")):
        if record.key or record.value:  # Debezium follows a keyless delete with an empty record
            readable = avro_as_json(registry, record) if registry else record
            found.setdefault(record.topic, []).append(readable)
    for records in found.values():
        records.sort(key=place_in_topic)
    return found


def envelope_differences(ours: ByTopic, theirs: ByTopic) -> set[str]:
    return {line for topic in ours for line in compare(ours[topic], theirs[topic])}


def record_differences(ours: ByTopic, theirs: ByTopic, view: Callable[[Record], Any]) -> set[str]:
    found = set()
    for topic in ours:
        name = topic.split(".")[-1]
        if len(ours[topic]) != len(theirs[topic]):
            found.add(f"{name}: {len(ours[topic])} records, but Debezium has {len(theirs[topic])}")
        for one, other in zip(ours[topic], theirs[topic], strict=False):
            found.update(differences(view(one), view(other), name))
    return found
