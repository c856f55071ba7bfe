"""Topic names, tombstones, heartbeats, bare payloads, value modes and leaves under their root."""

import json
from collections import Counter

import pytest

from harness import wait_until
from support.migrating import (
    ITEM,
    LOG,
    either_plugin,
    mend,
    restart,
    run,
    stale_names,
    start,
    verify,
)


def test_a_template_names_the_topics(pipeline, db):
    db.psql(ITEM + "CREATE TABLE state (id int PRIMARY KEY); INSERT INTO state VALUES (1)")
    start(pipeline, sink__topic_template="{prefix}-{table}")
    names = {name.removeprefix(pipeline.prefix) for name in pipeline.topics()}
    assert {"-item", "-state-table"} <= names
    assert not [name for name in names if name.startswith(".")]
    assert {event["table"] for event in pipeline.tail()} == {"item", "state"}
    assert all(table["equal"] for table in verify(pipeline).values())


@pytest.mark.parametrize(
    ("template", "words"), [("{prefix}", "lacks {table}"), ("{db}.{table}", "cannot name a topic")]
)
def test_a_wrong_template_is_refused(pipeline, template, words):
    pipeline.settings["sink.topic_template"] = template
    assert words in pipeline.command("run", expect=2).stderr


@pytest.mark.parametrize("record_format", ["protobuf", "debezium"])
def test_tombstones_can_be_left_out(pipeline, db, record_format):
    db.psql(ITEM)
    start(pipeline, sink__tombstones="off", sink__format=record_format)
    run(pipeline, "DELETE FROM item WHERE id = 1; UPDATE item SET id = 3")
    assert all(record.value for record in pipeline.kafka.read(pipeline.topic("item")))
    assert verify(pipeline)["item"]["equal"]


def test_heartbeats_go_on_while_idle(pipeline):
    pipeline.settings["sink.heartbeat"] = "100ms"
    pipeline.start()
    topic = f"{pipeline.prefix}-heartbeat"
    wait_until(lambda: topic in pipeline.topics(), "the topic")
    beats = wait_until(lambda: pipeline.kafka.read(topic, settle=False)[3:], "four heartbeats")
    assert {record.op for record in beats} == {"heartbeat"}
    identities = [record.identity for record in pipeline.kafka.read(topic, settle=False)]
    assert identities == sorted(set(identities))
    pipeline.wait()


@either_plugin
def test_messages_can_be_bare_and_spread(pipeline, db, plugin):
    jobs = f"{pipeline.prefix}-jobs"
    pipeline.kafka.create(jobs, partitions=3)
    pipeline.settings |= {f"message_routes.{jobs}": "job", "source.message_prefixes": "job, note"}
    start(pipeline, plugin, sink__bare_prefixes="job", sink__spread_prefixes="job")
    run(
        pipeline,
        r"""SELECT pg_logical_emit_message(true, 'job', g::text) FROM generate_series(1, 28) g;
                      SELECT pg_logical_emit_message(true, 'job', '\x00ff'::bytea);
                      SELECT pg_logical_emit_message(true, 'job', '');
                      SELECT pg_logical_emit_message(true, 'note', 'whole')""",
    )
    records = pipeline.kafka.read(jobs)
    assert {r.value for r in records} == {b"%d" % n for n in range(1, 29)} | {b"\0\xff", b""}
    assert Counter(record.partition for record in records) == {0: 10, 1: 10, 2: 10}
    assert [record.op for record in pipeline.kafka.read(f"{pipeline.prefix}-messages")] == [
        "message"
    ]
    assert Counter(event["op"] for event in pipeline.tail()) == {"payload": 30, "message": 1}


def test_notifications_can_be_bare(pipeline, db):
    db.sql("CREATE EXTENSION walferry")
    start(pipeline, sink__bare_channels="jobs")
    run(pipeline, """SELECT walferry.notify('jobs', '{"é": 1}')""")
    (record,) = pipeline.kafka.read(f"{pipeline.prefix}-notify")
    assert (record.key, record.value) == (b"jobs", '{"é": 1}'.encode())


@either_plugin
def test_partitions_can_go_under_their_root(pipeline, db, plugin):
    db.psql(LOG)
    pipeline.settings |= {"sink.format": "debezium", "sink.schema_wrapper": "off"}
    start(pipeline, plugin, sink__leaves_under_root="on")
    run(pipeline, "UPDATE log SET day = 16 WHERE id = 1")
    assert [topic for topic in pipeline.topics() if ".public." in topic] == [pipeline.topic("log")]
    changes = [json.loads(r.value) for r in pipeline.kafka.read(pipeline.topic("log")) if r.value]
    assert {change["source"]["table"] for change in changes} == {"log"}
    assert [change["op"] for change in changes] == ["r", "r", "d", "c"]
    assert verify(pipeline)["log"]["equal"]

    # Debezium's truncate would empty the whole table.
    run(pipeline, "INSERT INTO log VALUES (3, 3, 'c'); TRUNCATE log_1")
    assert stale_names(pipeline) == ["public.log"]
    mend(pipeline)
    assert verify(pipeline)["log"]["equal"]


def test_another_value_mode_has_the_table_copied_again(pipeline, db):
    db.psql(f"""{ITEM} CREATE TABLE price (id int PRIMARY KEY, n numeric(5,2), d date);
                INSERT INTO price VALUES (1, 12.5, '2026-01-02')""")
    daemon = start(pipeline, sink__format="debezium", sink__schema_wrapper="off")
    restart(pipeline, daemon, sink__decimals="string", sink__times="isostring")
    last = json.loads(pipeline.kafka.read(pipeline.topic("price"))[-1].value)
    assert last["after"] == {"id": 1, "n": "12.50", "d": "2026-01-02Z"}
    assert len(pipeline.kafka.read(pipeline.topic("item"))) == 2
    assert all(table["equal"] for table in verify(pipeline).values())
