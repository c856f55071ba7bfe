"""A record from which a stock sink would take a wrong value is counted and logged, or stops."""

import pytest

from support.formats import AVRO, TYPED, losses, serve_metrics, start_in, values
from support.migrating import run

TABLE = """CREATE TABLE t (id int PRIMARY KEY, body text, grid int[],
                           n numeric(5,2) NOT NULL DEFAULT 0);
           ALTER TABLE t ALTER body SET STORAGE EXTERNAL"""
CAUSES = {
    "shortened": ("body", "INSERT INTO t (id, body) VALUES (1, repeat('x', 2000000))"),
    "unfit": ("grid", "INSERT INTO t (id, grid) VALUES (2, '{{1},{2}}'), (3, '{{1},{2}}')"),
    "unchanged": (
        "body",
        "INSERT INTO t VALUES (4, repeat('x', 4000)); UPDATE t SET n = 1 WHERE id = 4",
    ),
}
EVERYTHING = "; ".join(change for _, change in CAUSES.values())


@pytest.mark.parametrize("name", ["debezium", AVRO, TYPED])
def test_each_is_counted_and_logged_once(pipeline, registry, name):
    pipeline.db.sql(TABLE)
    serve_metrics(pipeline)
    daemon = start_in(pipeline, name, registry if name == AVRO else None)
    run(pipeline, "INSERT INTO t VALUES (0, 'fine', '{1}'); DELETE FROM t")
    assert losses(pipeline) == {}
    run(pipeline, f"{EVERYTHING}; INSERT INTO t (id, n) VALUES (5, 'NaN')")

    assert losses(pipeline) == {"shortened": 1, "unfit": 2 if name == TYPED else 3, "unchanged": 1}
    lines = [
        line for line in daemon.log.splitlines() if "a stock sink stores a wrong value" in line
    ]
    assert [line.split('"')[1] for line in lines] == ["body", "grid", "body", "n"][: len(lines)]
    assert len(lines) == (3 if name == TYPED else 4)
    assert "key [2]" in lines[1]


@pytest.mark.parametrize("cause", CAUSES)
def test_a_setting_stops_the_pipeline_instead(pipeline, registry, cause):
    column, change = CAUSES[cause]
    pipeline.db.sql(TABLE)
    daemon = start_in(pipeline, AVRO, registry, sink__on_loss="stop")
    pipeline.db.sql("INSERT INTO t VALUES (0)")
    pipeline.db.sql(change)

    assert daemon.wait() == 3
    assert f'column "{column}" of table "public"."t"' in daemon.log
    assert "sink.on_loss = warn" in daemon.log
    assert len(values(pipeline, "t")) == 1
    start_in(pipeline, AVRO, registry, sink__on_loss="warn")
    assert len(values(pipeline, "t")) == (2 if cause == "shortened" else 3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"sink__format": "protobuf"}, {}),
        ({"sink__format": "json", "sink__flatten": "on"}, {"shortened": 1}),
        (
            {"sink__format": "debezium", "source__refetch_unchanged": "on"},
            {"shortened": 1, "unfit": 2},
        ),
    ],
)
def test_what_is_marked_in_place_or_sent_again_is_no_loss(pipeline, settings, expected):
    pipeline.db.sql(TABLE)
    serve_metrics(pipeline)
    start_in(pipeline, "protobuf", **settings)
    run(pipeline, EVERYTHING)
    assert losses(pipeline) == expected


@pytest.mark.parametrize(
    "value",
    [
        "date 'infinity'",
        "timestamp '-infinity'",
        "time '24:00'",
        "interval '1 mon'",
        "ARRAY[date 'infinity']",
    ],
)
def test_debeziums_own_stand_ins_are_counted(pipeline, value):
    pipeline.db.sql(
        f"CREATE TABLE t AS SELECT {value} AS v, timestamptz 'infinity' AS fine LIMIT 0"
    )
    serve_metrics(pipeline)
    start_in(pipeline, "debezium")
    run(pipeline, f"INSERT INTO t VALUES (NULL, 'infinity'), ({value}, NULL)")
    assert losses(pipeline) == {"unfit": 1}


def test_a_flat_delete_of_a_key_that_does_not_fit_stops_too(pipeline, registry):
    pipeline.db.sql("CREATE TABLE t (id numeric(5,1) PRIMARY KEY); INSERT INTO t VALUES ('NaN')")
    daemon = start_in(
        pipeline, AVRO, registry, sink__flatten="on", sink__on_loss="stop", snapshot__mode="never"
    )
    pipeline.db.sql("DELETE FROM t")
    assert daemon.wait() == 3
    assert pipeline.kafka.read(pipeline.topic("t")) == []
