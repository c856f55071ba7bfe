"""A field keeps its number for good, and every migration gives a compatible schema."""

from itertools import pairwise

import pytest

from harness.process import run as run_program
from harness.typed import breaches, compile_proto, set_fields
from support.formats import TYPED, printed_proto, start_in, typed_rows, use
from support.migrating import either_plugin, restart, run, verify

TABLE = "CREATE TABLE t (id int PRIMARY KEY, a text, b int, c real)"
ROW = "INSERT INTO t (id) SELECT coalesce(max(id), 0) + 1 FROM t"

# After these, no column's attnum is its field's number in a restored table.
HISTORY = "ALTER TABLE t DROP a; ALTER TABLE t ALTER c TYPE float8; ALTER TABLE t ADD d text"
AFTER_HISTORY = {"id": 1, "b": 3, "c": 1601, "d": 5}

MIGRATIONS = [
    ("ALTER TABLE t ADD d text NOT NULL DEFAULT 'x'", {"id": 1, "a": 2, "b": 3, "c": 4, "d": 5}),
    ("ALTER TABLE t RENAME a TO e", {"id": 1, "e": 2, "b": 3, "c": 4, "d": 5}),
    (
        "ALTER TABLE t ALTER b TYPE bigint, ALTER id TYPE bigint",
        {"id": 1, "e": 2, "b": 3, "c": 4, "d": 5},
    ),
    ("ALTER TABLE t DROP e", {"id": 1, "b": 3, "c": 4, "d": 5}),
    ("ALTER TABLE t DROP d, ADD d text", {"id": 1, "b": 3, "c": 4, "d": 6}),
    ("ALTER TABLE t ALTER b TYPE text", {"id": 1, "b": 1601, "c": 4, "d": 6}),
    ("ALTER TABLE t ALTER b TYPE int USING b::int", {"id": 1, "b": 1602, "c": 4, "d": 6}),
    ("ALTER TABLE t ALTER c TYPE real[] USING ARRAY[0]", {"id": 1, "b": 1602, "c": 1603, "d": 6}),
    ("ALTER TABLE t DROP c", {"id": 1, "b": 1602, "d": 6}),
    (
        """BEGIN; CREATE TABLE s (x int, d text, id bigint PRIMARY KEY, b int);
           DROP TABLE t; ALTER TABLE s RENAME TO t; COMMIT""",
        {"id": 1, "b": 1602, "d": 6, "x": 1604},
    ),
    (
        "ALTER TABLE t RENAME id TO key; ALTER TABLE t ADD id int",
        {"key": 1, "b": 1602, "d": 6, "x": 1604, "id": 1605},
    ),
]


@either_plugin
def test_every_migration_is_compatible(pipeline, registry, plugin):
    pipeline.db.sql(TABLE)
    pipeline.settings["source.tables"] = "public.t"
    daemon = start_in(pipeline, TYPED, registry, plugin=plugin)
    subject = f"{pipeline.topic('t')}-value"
    for step, (migration, numbers) in enumerate(MIGRATIONS):
        row = "INSERT INTO t (key) VALUES (99)" if "key" in numbers else ROW
        run(pipeline, f"{migration}; {row}")
        assert compile_proto(registry.versions(subject)[-1]["schema"]).numbers == numbers, migration
        if step % 3 == 0:
            daemon = restart(pipeline, daemon)

    for side in ("key", "value"):
        texts = [v["schema"] for v in registry.versions(f"{pipeline.topic('t')}-{side}")]
        assert len(texts) == (2 if side == "key" else len(MIGRATIONS) + 1)
        for old, new in pairwise(map(compile_proto, texts)):
            assert breaches(old, new) == []
    verify(pipeline)


def test_the_newest_schema_reads_old_values_under_their_new_names(pipeline):
    pipeline.db.sql(TABLE)
    start_in(pipeline, TYPED, snapshot__heal_limit=0)
    run(
        pipeline,
        """INSERT INTO t VALUES (1, 'a', 2, 3);
           ALTER TABLE t RENAME a TO z; ALTER TABLE t RENAME c TO a;
           ALTER TABLE t ALTER b TYPE text; INSERT INTO t VALUES (2, 'z', 'b', 4)""",
    )

    old, new = typed_rows(pipeline, "t")
    assert set_fields(old.after) == {"id": 1, "z": "a", "b_3": 2, "a": 3}
    assert set_fields(new.after) == {"id": 2, "z": "z", "b": "b", "a": 4}
    assert [event["after"] for event in pipeline.tail() if "after" in event] == [
        {"id": 1, "a": "a", "b": 2, "c": 3},
        {"id": 2, "z": "z", "b": "b", "a": 4},
    ]


@pytest.fixture
def aged(pipeline):
    """`aged(registry)` gives a table with HISTORY, and stops the daemon."""

    def make(registry=None):
        pipeline.db.sql(TABLE)
        daemon = start_in(pipeline, TYPED, registry)
        run(pipeline, f"INSERT INTO t VALUES (1, 'a', 2, 3); {HISTORY}; {ROW}")
        assert printed_proto(pipeline, "t").numbers == AFTER_HISTORY
        daemon.stop()

    return make


@pytest.mark.parametrize("way", ["position set", "drop"])
def test_numbers_survive_a_dump_and_restore(pipeline, aged, new_postgres, way):
    aged()
    programs = pipeline.db.server.installation.bindir
    dump = run_program([programs / "pg_dump", pipeline.db.dsn])
    if way == "drop":
        pipeline.command("drop", "--yes")
    pipeline.db = new_postgres().create_database()
    pipeline.dsn = pipeline.db.dsn
    pipeline.db.psql(dump)
    pipeline.settings["snapshot.mode"] = "never"
    if way == "position set":
        pipeline.command("position set", "--yes")
    pipeline.start()
    run(
        pipeline,
        "ALTER TABLE t RENAME d TO f; INSERT INTO t VALUES (8); ALTER TABLE t RENAME f TO d",
    )
    run(pipeline, "ALTER TABLE t ADD e int; INSERT INTO t VALUES (9, 8, 7, 'd', 6)")

    assert printed_proto(pipeline, "t").numbers == AFTER_HISTORY | {"e": 1602}
    assert set_fields(typed_rows(pipeline, "t")[-1].after) == {
        "id": 9,
        "b": 8,
        "c": 7,
        "d": "d",
        "e": 6,
    }


def test_a_renamed_table_brings_its_numbers_along(pipeline, aged):
    aged()
    pipeline.start()
    run(pipeline, "ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (9)")
    assert printed_proto(pipeline, "u").numbers == AFTER_HISTORY


def test_numbers_are_recovered_from_the_registry(pipeline, aged, registry):
    aged(registry)
    pipeline.kafka.delete(f"{pipeline.prefix}-state")
    assert "field numbers" not in pipeline.command("position set", "--yes").stderr
    pipeline.start()
    run(pipeline, f"ALTER TABLE t ADD e int; {ROW}")

    assert printed_proto(pipeline, "t").numbers == AFTER_HISTORY | {"e": 6}
    texts = [version["schema"] for version in registry.versions(f"{pipeline.topic('t')}-value")]
    assert breaches(*map(compile_proto, texts[-2:])) == []
    verify(pipeline)


@pytest.mark.parametrize("way", ["position set", "drop"])
def test_a_lost_state_is_reported_where_nothing_else_has_the_numbers(pipeline, aged, way):
    aged()
    pipeline.kafka.delete(f"{pipeline.prefix}-state")
    assert "field numbers of typed records were lost" in pipeline.command(way, "-y").stderr


def test_a_schema_printed_before_the_first_row_stays_right(pipeline):
    pipeline.db.sql(TABLE)
    use(pipeline, TYPED)
    early = printed_proto(pipeline, "t")
    pipeline.start()
    run(pipeline, "ALTER TABLE t DROP a; INSERT INTO t VALUES (1, 2, 3)")
    (record,) = pipeline.kafka.read(pipeline.topic("t"))
    assert set_fields(early.read(record.value).after) == {"id": 1, "b": 2, "c": 3}


@either_plugin
def test_partitions_share_their_roots_fields(pipeline, registry, plugin):
    pipeline.db.sql("""CREATE TABLE t (id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
                       CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
                       CREATE TABLE high (gone int, a text, id int PRIMARY KEY);
                       ALTER TABLE high DROP gone;
                       ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)""")
    start_in(pipeline, TYPED, registry, plugin=plugin, snapshot__heal_limit=0)
    run(
        pipeline,
        """INSERT INTO t VALUES (1, 'l'), (11, 'h');
           -- settle
           ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (12, 'i'), (2, 'm')""",
    )

    assert [(event.leaf_table, event.after.b) for event in typed_rows(pipeline, "t")] == [
        ("low", "l"), ("high", "h"), ("high", "i"), ("low", "m")
    ]  # fmt: skip
    assert len(registry.versions(f"{pipeline.topic('t')}-value")) == 2


@pytest.mark.parametrize("is_framed", [True, False])
def test_the_truncate_of_a_dropped_table_changes_no_field(pipeline, registry, is_framed):
    pipeline.db.sql(TABLE)
    start_in(pipeline, TYPED, registry if is_framed else None, source__on_drop="truncate")
    run(pipeline, f"{ROW}; DROP TABLE t;\n-- settle\n{TABLE}; {ROW}")

    assert "truncate" in [event["op"] for event in pipeline.tail()]
    assert printed_proto(pipeline, "t").numbers == {"id": 1, "a": 2, "b": 3, "c": 4}
    assert [len(registry.versions(s)) for s in registry.subjects(pipeline.prefix)] == [
        1,
        1,
    ] * is_framed
    verify(pipeline)


def test_odd_names_and_retired_fields_are_recovered(pipeline, registry):
    pipeline.db.sql(
        """CREATE TABLE t ("номер" int PRIMARY KEY, "a b" int, a_b int, "имя" int, n int)"""
    )
    daemon = start_in(pipeline, TYPED, registry)
    run(
        pipeline,
        "INSERT INTO t VALUES (1); ALTER TABLE t ALTER n TYPE text; INSERT INTO t VALUES (2)",
    )
    before = printed_proto(pipeline, "t").text
    daemon.stop()
    pipeline.kafka.delete(f"{pipeline.prefix}-state")
    pipeline.command("position set", "--yes")
    assert "n_5 = 5 [deprecated = true]" in before
    assert printed_proto(pipeline, "t").text == before


@either_plugin
def test_a_new_partition_does_not_cost_a_later_rename_its_number(pipeline, plugin):
    pipeline.db.sql("""CREATE TABLE t (id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
                       CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
                       CREATE PUBLICATION everything FOR ALL TABLES""")
    pipeline.settings |= {"source.publication": "everything"} if plugin == "pgoutput" else {}
    start_in(pipeline, TYPED, plugin=plugin)
    run(
        pipeline,
        """BEGIN; CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
           INSERT INTO t VALUES (11, 'h'); ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (12);
           COMMIT;
           -- settle
           ALTER TABLE t RENAME id TO tid; INSERT INTO t VALUES (1, 'l')""",
    )
    assert printed_proto(pipeline, "t").numbers == {"tid": 1, "b": 2}


@either_plugin
def test_a_backfilled_column_never_shows_the_values_of_the_one_it_replaces(pipeline, plugin):
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY, total int); INSERT INTO t VALUES (1, 5)")
    start_in(pipeline, TYPED, plugin=plugin, snapshot__heal_limit=0)
    run(
        pipeline,
        """BEGIN; ALTER TABLE t ADD cents int; UPDATE t SET cents = total * 100;
           ALTER TABLE t DROP total; ALTER TABLE t RENAME cents TO total;
           INSERT INTO t VALUES (2, 700); COMMIT""",
    )
    totals = [set_fields(event.after).get("total") for event in typed_rows(pipeline, "t")]
    assert totals == [None, 500 if plugin == "walferry" else None, 700]
