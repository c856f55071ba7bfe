"""sink.flatten, as a sink that stores each value under its key sees it."""

import json

import pytest

from support import doctor
from support.migrating import ITEM, LOG, either_plugin, mend, run, stale_names, start, verify

either_format = pytest.mark.parametrize("record_format", ["json", "debezium"])


def flatten(pipeline, record_format="debezium", plugin="walferry", **settings):
    pipeline.settings |= {"sink.format": record_format, "sink.flatten": "on"}
    pipeline.settings |= {"sink.schema_wrapper": "off"} if record_format == "debezium" else {}
    return start(pipeline, plugin, **settings)


def values(pipeline, table):
    return [r.value and json.loads(r.value) for r in pipeline.kafka.read(pipeline.topic(table))]


def stored(pipeline, table):
    latest = {r.key: r.value for r in pipeline.kafka.read(pipeline.topic(table))}
    return sorted((json.loads(v) for v in latest.values() if v), key=lambda row: row["id"])


@either_format
@either_plugin
def test_the_topic_holds_only_rows_and_tombstones(pipeline, db, record_format, plugin):
    db.psql(ITEM)
    flatten(pipeline, record_format, plugin)
    run(pipeline, "UPDATE item SET v = NULL WHERE id = 1; UPDATE item SET id = 3 WHERE id = 2")
    rows = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}, {"id": 1, "v": None}]
    assert values(pipeline, "item") == [*rows, None, {"id": 3, "v": "b"}]
    assert verify(pipeline)["item"]["equal"]
    assert rows[2] in pipeline.tail()


@either_format
def test_a_delete_can_be_a_marked_row(pipeline, db, record_format):
    db.psql(ITEM + "ALTER TABLE item REPLICA IDENTITY FULL")
    flatten(pipeline, record_format, sink__flat_deletes="mark", sink__flat_fields="table, op")
    run(pipeline, "DELETE FROM item WHERE id = 2")
    row = {"id": 2, "v": "b", "__deleted": "false", "__table": "item", "__op": "r"}
    assert values(pipeline, "item")[1:] == [row, row | {"__deleted": "true", "__op": "d"}, None]
    assert verify(pipeline)["item"]["equal"]


@either_format
@either_plugin
def test_an_unchanged_value_goes_out_whole(pipeline, db, record_format, plugin):
    db.psql("""CREATE TABLE item (id int PRIMARY KEY, n int, v text);
               ALTER TABLE item ALTER v SET STORAGE EXTERNAL;
               INSERT INTO item SELECT g, 0, repeat('x', 4000) FROM generate_series(1, 3) g""")
    daemon = flatten(pipeline, record_format, plugin)
    run(pipeline, "UPDATE item SET n = 1")
    daemon.kill()
    db.psql("""UPDATE item SET n = 2; UPDATE item SET id = 4 WHERE id = 1;
               DELETE FROM item WHERE id = 2""")
    flatten(pipeline, record_format, plugin)
    assert {value["v"] for value in values(pipeline, "item") if value} == {"x" * 4000}
    assert stored(pipeline, "item") == db.rows("TABLE item ORDER BY id")


def test_a_truncate_that_flat_rows_cannot_tell_is_reported_and_mended(pipeline, db):
    db.psql(ITEM)
    flatten(pipeline)
    run(pipeline, "TRUNCATE item; INSERT INTO item VALUES (2, 'c')")
    assert stale_names(pipeline) == ["public.item"]
    mend(pipeline)
    assert stored(pipeline, "item") == [{"id": 2, "v": "c"}]
    assert stale_names(pipeline) == []


def test_tables_cannot_share_a_topic(pipeline, db):
    db.psql(ITEM + LOG)
    pipeline.settings |= {"sink.format": "json", "sink.flatten": "on"}
    pipeline.settings[f"routes.{pipeline.prefix}-all"] = "public.*"
    assert "a flat row does not say which one" in pipeline.command("run", expect=2).stderr
    doctor.find(pipeline, "flat-topic-shared", "error")


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("sink.format", "protobuf", "protobuf has no flat rows"),
        ("sink.tombstones", "off", "would be lost"),
        ("source.refetch_unchanged", "off", "cannot say that a value is unchanged"),
        ("sink.flat_fields", "op, ops", '"ops" is unknown or repeated'),
    ],
)
def test_a_setting_that_would_lose_data_is_refused(pipeline, setting, value, words):
    pipeline.settings |= {"sink.format": "json", "sink.flatten": "on", setting: value}
    assert words in pipeline.command("run", expect=2).stderr


def test_a_table_that_comes_to_share_a_topic_stops_the_stream(pipeline, db):
    db.psql(ITEM)
    daemon = flatten(pipeline, sink__topic_template="{prefix}.{table}")
    db.psql("CREATE SCHEMA s; CREATE TABLE s.item (LIKE item); INSERT INTO s.item VALUES (1, 'x')")
    assert daemon.wait() == 2
    assert "a flat row does not say which one" in daemon.log
    assert len(pipeline.kafka.read(f"{pipeline.prefix}.item", settle=False)) == 2


def test_a_shortened_row_is_reported(pipeline, db):
    db.psql(ITEM)
    daemon = flatten(pipeline)
    run(pipeline, "INSERT INTO item VALUES (3, repeat('x', 2000000))")
    assert 'column "v" of table "public"."item" is left out of a record' in daemon.log
