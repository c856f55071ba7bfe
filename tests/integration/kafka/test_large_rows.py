"""Rows over a topic's limit travel in pieces. Rows over the row limit wait for an operator."""

import base64
import json
import zlib
from hashlib import md5

import pytest

from harness import Mark, Pipeline, Record
from harness.kafka_admin import alter_topic
from support.documented import run_example_subscriber

MB = 1 << 20
FORMATS = ["protobuf", "json"]
TABLE = """CREATE TABLE t (id int PRIMARY KEY, body text, note text);
           ALTER TABLE t ALTER body SET STORAGE EXTERNAL"""


def insert(key: int, size: int) -> str:
    """The body's period is no power of two, so that pieces in the wrong order would show."""
    period = "SELECT string_agg(md5(g::text), '') FROM generate_series(1, 1009) AS g"
    body = f"left(repeat(({period}), {size // (32 * 1009) + 1}), {size})"
    return f"INSERT INTO t VALUES ({key}, {body}, 'n');"


def digest(text: str) -> str:
    return md5(text.encode()).hexdigest()


def stored(pipeline: Pipeline) -> list[tuple[int, str]]:
    return pipeline.db.sql("SELECT id, md5(body) FROM t ORDER BY id")


def tailed(pipeline: Pipeline) -> list[tuple[int, str]]:
    rows = [event["after"] for event in pipeline.tail() if event["op"] == "insert"]
    return [(row["id"], digest(row["body"])) for row in rows]


def inserts(pipeline: Pipeline) -> list[Record]:
    return [record for record in pipeline.records("t") if record.op == "insert"]


def join_json(pipeline: Pipeline) -> list[tuple[int, str]]:
    """Follows the manual with the stock client, since the example reads only protobuf."""
    pieces, rows = pipeline.kafka.read(f"{pipeline.prefix}-large"), []
    for record in pipeline.kafka.read(pipeline.topic("t")):
        event = json.loads(record.value)
        if event["op"] == "large":
            own = [p for p in pieces if p.offset >= event["offset"]][: event["pieces"]]
            value = b"".join(base64.b64decode(json.loads(p.value)["data"]) for p in own)
            assert (len(value), zlib.crc32(value)) == (event["size"], event["crc32"])
            event = json.loads(value)
        if event["op"] == "insert":
            assert json.loads(record.key) == [event["after"]["id"]]
            rows.append((event["after"]["id"], digest(event["after"]["body"])))
    return rows


def subscribed(pipeline: Pipeline) -> list[tuple[int, str]]:
    printed = run_example_subscriber(pipeline.brokers, pipeline.topic("t"), timeout=120)
    lines = [line.split() for line in printed.splitlines()]
    return [
        (int(words[2].removeprefix("id=")), digest(words[3].removeprefix("body=").strip("'")))
        for words in lines
        if words[0] == "insert"
    ]


@pytest.mark.parametrize("sink_format", FORMATS)
@pytest.mark.parametrize("megabytes", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_large_row_is_joined(pipeline: Pipeline, megabytes: int, sink_format: str) -> None:
    pipeline.db.sql(TABLE)
    pipeline.settings["sink.format"] = sink_format
    pipeline.start()
    pipeline.db.sql(insert(1, 9) + insert(2, megabytes * MB) + insert(3, 2 * MB) + insert(4, 9))
    pipeline.wait(timeout=180)

    assert tailed(pipeline) == stored(pipeline)
    assert (join_json if sink_format == "json" else subscribed)(pipeline) == stored(pipeline)


@pytest.mark.parametrize("sink_format", FORMATS)
def test_small_topic_limit(pipeline: Pipeline, sink_format: str) -> None:
    """Every size around the limit, and small rows that would pass it together in one batch."""
    sizes = [*range(19_600, 20_010, 7), *[900] * 200, 300_000]
    pipeline.db.sql(TABLE)
    pipeline.settings |= {"sink.format": sink_format, "topics.max.message.bytes": 20_000}
    daemon = pipeline.start()
    pipeline.db.sql("".join(insert(key, size) for key, size in enumerate(sizes)))
    pipeline.wait()

    assert tailed(pipeline) == stored(pipeline)
    assert "too large" not in daemon.log.lower()


def test_raised_topic_limit_keeps_a_row_whole(pipeline: Pipeline) -> None:
    pipeline.db.sql(TABLE)
    pipeline.kafka.create(pipeline.topic("t"), config={"max.message.bytes": str(4 * MB)})
    pipeline.start()
    pipeline.db.sql(insert(1, 3 * MB) + insert(2, 5 * MB))
    pipeline.wait()

    records = [r for r in pipeline.kafka.read(pipeline.topic("t")) if r.op in ("insert", "large")]
    assert [(r.op, r.key) for r in records] == [
        ("insert", b"\x0a\x02\x20\x02"),
        ("large", b"\x0a\x02\x20\x04"),
    ]
    assert tailed(pipeline) == subscribed(pipeline) == stored(pipeline)


@pytest.mark.slow
def test_large_old_rows_and_messages_survive_a_lowered_limit(pipeline: Pipeline) -> None:
    pipeline.db.sql(f"{TABLE}; ALTER TABLE t REPLICA IDENTITY FULL")
    pipeline.settings |= {"sink.partitions": 3, "source.message_prefixes": "app"}
    pipeline.start()
    pipeline.db.sql(insert(1, 2 * MB))
    pipeline.wait()
    for topic in (pipeline.topic("t"), f"{pipeline.prefix}-large"):
        alter_topic(pipeline.kafka, topic, {"max.message.bytes": "50000"})
    pipeline.db.psql(
        f"""{insert(2, 100_000)} UPDATE t SET id = 3 WHERE id = 1; DELETE FROM t WHERE id = 2;
            SELECT pg_logical_emit_message(true, 'app', body) FROM t;"""
    )
    pipeline.wait()

    pipeline.assert_mirrors("t")
    records = pipeline.records("t")
    deletes = [r for r in records if r.op == "delete"]
    assert {r.before["id"]: len(r.before["body"]) for r in deletes} == {1: 2 * MB, 2: 100_000}
    assert [r.key for r in records if r.is_tombstone] == [r.key for r in deletes]
    (message,) = [event for event in pipeline.tail() if event["op"] == "message"]
    assert [(3, digest(message["content"]))] == stored(pipeline)


@pytest.mark.slow
def test_topic_limit_above_what_a_request_may_hold(pipeline: Pipeline) -> None:
    pipeline.db.sql(TABLE)
    pipeline.settings["topics.max.message.bytes"] = 200 * MB
    pipeline.start()
    pipeline.db.sql(insert(1, 60 * MB) + insert(2, 110 * MB))
    pipeline.wait(timeout=180)

    assert tailed(pipeline) == subscribed(pipeline) == stored(pipeline)


@pytest.mark.parametrize(
    ("setting", "limit"), [("64kB", 65536), pytest.param(None, 256 * MB, marks=pytest.mark.slow)]
)
def test_row_limit_stops_until_values_may_be_omitted(
    pipeline: Pipeline, setting: str | None, limit: int
) -> None:
    pipeline.db.sql(TABLE)
    if setting:
        pipeline.settings["source.max_row_size"] = setting
    pipeline.start().stop()
    # As a backlog, so that the first transaction shares a Kafka transaction with the second.
    pipeline.db.sql(insert(1, 9))
    pipeline.db.sql(insert(2, 9) + insert(42, limit + 1))
    pipeline.db.sql(insert(3, 9))

    stop = pipeline.command("run", expect=3).stderr

    for fact in ('"public"."t"', "key [42]", f"max_row_size ({limit} ", "source.oversize = omit"):
        assert fact in stop
    assert [record.after["id"] for record in inserts(pipeline)] == [1]

    pipeline.settings["source.oversize"] = "omit"
    daemon = pipeline.start()
    pipeline.wait()

    rows = [record.after for record in inserts(pipeline)]
    assert [row["id"] for row in rows] == [1, 2, 42, 3]
    assert rows[2] == {"id": 42, "body": Mark.OMITTED, "note": "n"}
    assert "key [42]" in daemon.log
    marked = [(e["after"], e["omitted"]) for e in pipeline.tail() if "omitted" in e]
    assert marked == [({"id": 42, "note": "n"}, ["body"])]
