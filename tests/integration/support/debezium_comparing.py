"""Compares our records with those that a real Debezium has written for the same changes."""

import re
from collections.abc import Iterator
from typing import Any

from harness import Topics
from harness.records import Record

from .debezium_cases import parse, payload

# Fields that differ, as docs/reference/debezium-format.md says. They must still be in their place.
OWN_TIMES = ("ts_ms", "ts_us", "ts_ns")
OWN_SOURCE = ("version", "sequence", "lsn")
OWN_SOURCE_OF_COPIES = ("snapshot", "txId", *OWN_TIMES)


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
            label = one.get("field", index) if isinstance(one, dict) else index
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
        yield from differences(comparable(one), comparable(other), name)


def by_topic(topics: Topics, prefix: str) -> dict[str, list[Record]]:
    """The topics that hold records. Those of one key stay in order."""
    found: dict[str, list[Record]] = {}
    for record in topics.read(*topics.partitions(f"{prefix}.")):
        if record.key or record.value:  # Debezium follows a keyless delete with an empty record
            found.setdefault(record.topic, []).append(record)
    for records in found.values():
        records.sort(key=place_in_topic)
    return found
