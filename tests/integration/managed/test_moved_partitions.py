"""MERGE PARTITIONS and SPLIT PARTITION of PostgreSQL 19, as the steps that its source takes.

Both detach the old leaves, create tables with no index, insert the rows, attach the tables and drop
the old leaves, all in one transaction. An old leaf whose name is wanted is renamed first.
"""

import pytest

from harness import Pipeline
from harness.aurora import replace_function
from support.hiding import SECRET, leaks
from support.migrating import assert_right, drift, either_plugin, mend, run, stale, start

MERGE = """BEGIN; ALTER TABLE log DETACH PARTITION log_0; ALTER TABLE log DETACH PARTITION log_1;
    CREATE TABLE merged (LIKE log); INSERT INTO merged TABLE log_0 UNION ALL TABLE log_1;
    DROP TABLE log_0, log_1; ALTER TABLE log ATTACH PARTITION merged FOR VALUES FROM (0) TO (20);
    COMMIT;"""
SPLIT = """BEGIN; ALTER TABLE log DETACH PARTITION log_0; ALTER TABLE log_0 RENAME TO split_tmp;
    CREATE TABLE log_0 (LIKE log); CREATE TABLE upper (LIKE log);
    INSERT INTO log_0 SELECT * FROM split_tmp WHERE id < 5;
    INSERT INTO upper SELECT * FROM split_tmp WHERE id >= 5;
    ALTER TABLE log ATTACH PARTITION log_0 FOR VALUES FROM (0) TO (5);
    ALTER TABLE log ATTACH PARTITION upper FOR VALUES FROM (5) TO (10);
    DROP TABLE split_tmp; COMMIT;"""

# Each is a plugin, with the settings that change what it sends of a table that is not yet attached.
READERS = {
    "walferry": ("walferry", {}),
    "walferry by name": ("walferry", {"source.tables": "public.log"}),
    "pgoutput": ("pgoutput", {}),
    "pgoutput for all tables": ("pgoutput", {"source.publication": "everything"}),
}
CASES = [
    pytest.param(
        reader,
        script,
        id=f"{name}-{reader}",
        marks=[] if (name, reader) == ("merge", "walferry") else [pytest.mark.slow],
    )
    for name, script in (("merge", MERGE), ("split", SPLIT))
    for reader in READERS
]


def begin(pipeline: Pipeline, reader: str, key: str = "", has_commands: bool = True) -> None:
    plugin, settings = READERS[reader]
    pipeline.db.psql(f"""
        CREATE TABLE log (id int {key}, v text) PARTITION BY RANGE (id);
        CREATE TABLE log_0 PARTITION OF log FOR VALUES FROM (0) TO (10);
        CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (10) TO (20);
        CREATE TABLE log_2 PARTITION OF log FOR VALUES FROM (20) TO (30);
        INSERT INTO log SELECT id, '{SECRET}' FROM unnest(ARRAY[1, 7, 11, 21]) AS id""")
    for leaf in () if key else ("log_0", "log_1", "log_2"):
        pipeline.db.sql(f"ALTER TABLE {leaf} REPLICA IDENTITY FULL")
    if "source.publication" in settings:
        pipeline.db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    if has_commands:
        replace_function(
            pipeline.db, "pg_get_keywords()", "TABLE (word text)", "RETURN QUERY SELECT 'split';"
        )
    pipeline.settings |= settings
    start(pipeline, plugin)


def identify_new_leaves(pipeline: Pipeline) -> None:
    """The daemon's own publication takes no keyless leaf without this."""
    for (leaf,) in pipeline.db.sql("SELECT relid::text FROM pg_partition_tree('log') WHERE isleaf"):
        pipeline.db.sql(f"ALTER TABLE {leaf} REPLICA IDENTITY FULL")
    pipeline.wait()


@pytest.mark.parametrize(("reader", "script"), CASES)
def test_keyed_rows_are_replaced(pipeline: Pipeline, reader: str, script: str) -> None:
    begin(pipeline, reader, "PRIMARY KEY")
    run(pipeline, f"{script} DELETE FROM log WHERE id = 1; UPDATE log SET v = 'b' WHERE id = 7;")
    if script == SPLIT and reader == "pgoutput for all tables":
        # The moved rows have come with no key, under a name whose truncate would take kept rows.
        assert stale(pipeline)
        assert "snapshot --truncate" in pipeline.command("verify", "--repair", expect=1).stdout
        assert stale(pipeline)
        pipeline.command("snapshot", "--truncate", "log")
        pipeline.wait()
    assert stale(pipeline) == []
    assert_right(pipeline, "log")


@pytest.mark.parametrize(("reader", "script"), CASES)
def test_keyless_rows_are_marked(pipeline: Pipeline, reader: str, script: str) -> None:
    begin(pipeline, reader)
    run(pipeline, script)
    identify_new_leaves(pipeline)
    assert any("snapshot --truncate" in mark["command"] for mark in stale(pipeline))
    pipeline.command("snapshot", "log")
    pipeline.wait()
    assert stale(pipeline) or drift(pipeline, "log") == ([], [])
    mend(pipeline)
    assert stale(pipeline) == []
    assert_right(pipeline, "log")


@pytest.mark.slow
@pytest.mark.parametrize(("reader", "script"), CASES)
def test_keyless_rows_are_healed_if_dropped_ones_are_not_kept(
    pipeline: Pipeline, reader: str, script: str
) -> None:
    pipeline.settings["source.on_drop"] = "truncate"
    begin(pipeline, reader)
    run(pipeline, script)
    identify_new_leaves(pipeline)
    assert stale(pipeline) == []
    assert_right(pipeline, "log")


@pytest.mark.slow
@pytest.mark.parametrize(("reader", "script"), CASES)
def test_hidden_columns_stay_hidden(pipeline: Pipeline, reader: str, script: str) -> None:
    pipeline.settings["source.exclude_columns"] = "public.log.v"
    begin(pipeline, reader, "PRIMARY KEY")
    run(pipeline, script)
    assert pipeline.records("log")
    assert not leaks(pipeline)


@pytest.mark.slow
@either_plugin
@pytest.mark.parametrize("arrival", ["loaded earlier", "partition of", "empty on an older server"])
def test_rotating_partitions_is_no_move(pipeline: Pipeline, plugin: str, arrival: str) -> None:
    begin(pipeline, plugin, has_commands="older" not in arrival)
    create, bounds = "CREATE TABLE log_3 (LIKE log);", "FOR VALUES FROM (30) TO (40);"
    attach = f"ALTER TABLE log ATTACH PARTITION log_3 {bounds}"
    script = {
        "loaded earlier": f"{create} INSERT INTO log_3 VALUES (31); BEGIN; {attach}",
        "partition of": f"""BEGIN; CREATE TABLE log_3 PARTITION OF log {bounds}
                            INSERT INTO log VALUES (31);""",
        "empty on an older server": f"BEGIN; {create} {attach}",
    }[arrival]
    run(pipeline, f"{script} DROP TABLE log_0; COMMIT;")
    assert stale(pipeline) == []
