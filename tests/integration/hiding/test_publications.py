"""source.publication with our own plugin."""

import pytest

from support import doctor
from support.copying import await_op
from support.hiding import CARD, SECRET, leaks
from support.migrating import assert_right, either_plugin, held, run, start, verify

TABLES = f"""
    {CARD} ALTER TABLE card REPLICA IDENTITY DEFAULT;
    CREATE TABLE whole (id int PRIMARY KEY, v text, twice int GENERATED ALWAYS AS (id * 2) STORED);
    CREATE TABLE unlisted (id int PRIMARY KEY, v text DEFAULT '{SECRET}');
    CREATE TABLE log (id int PRIMARY KEY, v text, pin text) PARTITION BY RANGE (id);
    CREATE TABLE log_0 PARTITION OF log FOR VALUES FROM (0) TO (10);
    CREATE TABLE log_1 (pin text, id int NOT NULL, v text);
    ALTER TABLE log ATTACH PARTITION log_1 FOR VALUES FROM (10) TO (20);
    CREATE SCHEMA shop; CREATE TABLE shop.item (id int PRIMARY KEY);
    INSERT INTO whole VALUES (1, 'a'); INSERT INTO unlisted VALUES (1);
    INSERT INTO shop.item VALUES (1);
"""
CHANGES = f"""
    INSERT INTO card VALUES (2, 'bob', '{SECRET}'); UPDATE card SET pin = pin || '!';
    UPDATE card SET id = 3 WHERE id = 2; DELETE FROM card WHERE id = 1;
    ALTER TABLE card RENAME pin TO code; ALTER TABLE card ADD later text DEFAULT '{SECRET}';
    INSERT INTO card VALUES (4, 'cy', '{SECRET}');
    INSERT INTO whole VALUES (2, 'b'); UPDATE whole SET v = 'c'; TRUNCATE whole;
    INSERT INTO unlisted VALUES (2); TRUNCATE unlisted;
    INSERT INTO log VALUES (1, 'a', 'p'), (11, 'b', 'p'); UPDATE log SET id = 12 WHERE id = 1;
    INSERT INTO shop.item VALUES (2);
"""


def comparable(pipeline):
    """A table's events in order, without what depends on when a pipeline read them."""
    parts = ("schema", "table", "leaf_table", "op", "key", "before", "after", "columns")
    events = [{part: event.get(part) for part in parts} for event in pipeline.tail()]
    return sorted(
        events, key=lambda event: (event["schema"], event["table"], event["leaf_table"] or "")
    )


@pytest.mark.newer_server(15)
@pytest.mark.parametrize(
    ("members", "tables"),
    [
        ("TABLE card (id, owner), whole", {"card", "whole"}),
        ("TABLE log_1 (id, v), card (owner, id)", {"log", "card"}),
        ("TABLE log, TABLES IN SCHEMA shop", {"log", "item"}),
        ("TABLE card (id), whole WITH (publish = 'insert, delete')", {"card", "whole"}),
    ],
)
def test_both_plugins_give_the_same_events(new_pipeline, db, members, tables):
    db.psql(f'{TABLES} CREATE PUBLICATION "Shop" FOR {members}')
    pipelines = [new_pipeline(db), new_pipeline(db)]
    for pipeline, plugin in zip(pipelines, ("walferry", "pgoutput"), strict=True):
        operations = "insert,delete" if "publish" in members else "insert,update,delete,truncate"
        pipeline.settings |= {"source.publication": "Shop", "source.operations": operations}
        start(pipeline, plugin, snapshot__heal_limit=0)
    db.psql(CHANGES)
    for pipeline in pipelines:
        pipeline.wait()
        assert leaks(pipeline) == []
    ours, theirs = map(comparable, pipelines)
    assert ours == theirs
    assert {event["table"] for event in ours} == tables
    assert {"read", "insert", "delete"} <= {event["op"] for event in ours}


def test_a_table_that_joins_the_publication_is_copied(pipeline, db):
    db.psql(f"{TABLES} CREATE PUBLICATION shop FOR TABLE whole")
    start(pipeline, source__publication="shop")
    run(pipeline, "ALTER PUBLICATION shop ADD TABLE shop.item; INSERT INTO shop.item VALUES (2)")
    assert_right(pipeline, "shop.item")
    assert set(verify(pipeline)) == {"whole", "item"}
    run(pipeline, "ALTER PUBLICATION shop DROP TABLE shop.item; INSERT INTO shop.item VALUES (3)")
    assert len(held(pipeline, "shop.item")) == 2


def test_a_missing_publication_is_refused(pipeline, db):
    db.psql(CARD)
    pipeline.settings["source.publication"] = "shop"
    assert "no such publication; create it" in pipeline.command("run", expect=2).stderr
    assert db.slot(pipeline.slot) is None
    assert "no such publication" in doctor.find(pipeline, "publication-refused", "error")["problem"]


@pytest.mark.newer_server(15)
def test_a_row_filter_is_refused(pipeline, db):
    db.psql(f"{CARD} CREATE PUBLICATION shop FOR TABLE card WHERE (id > 1)")
    pipeline.settings["source.publication"] = "shop"
    assert "source.plugin = pgoutput" in pipeline.command("run", expect=2).stderr
    assert "has a row filter" in doctor.find(pipeline, "publication-refused", "error")["problem"]


@pytest.mark.newer_server(15)
def test_a_row_filter_that_comes_later_lets_no_row_through(pipeline, db):
    db.psql(
        "CREATE TABLE card (id int PRIMARY KEY, v text); CREATE PUBLICATION shop FOR TABLE card"
    )
    daemon = start(pipeline, source__publication="shop")
    db.psql(f"""ALTER PUBLICATION shop SET TABLE card WHERE (id > 5);
                INSERT INTO card VALUES (1, '{SECRET}')""")
    assert daemon.wait() == 2
    assert "has a row filter" in daemon.log
    assert leaks(pipeline) == []
    db.psql("ALTER PUBLICATION shop SET TABLE card")
    start(pipeline)
    assert_right(pipeline, "card")


def test_a_publication_that_is_newer_than_the_position_is_refused(pipeline, db):
    db.psql(CARD)
    start(pipeline).stop()
    db.psql("UPDATE card SET owner = 'bob'; CREATE PUBLICATION shop FOR TABLE card")
    refusal = pipeline.command("run", "--set", "source.publication=shop", expect=2).stderr
    assert "changes from a time with no publication" in refusal
    assert "until `walferry wait` returns" in refusal
    start(pipeline).stop()
    start(pipeline, source__publication="shop")
    run(pipeline, "DELETE FROM card")
    assert [r.op for r in pipeline.records("card") if r.event and r.event.xid] == [
        "update",
        "delete",
    ]


@pytest.mark.newer_server(15)
@either_plugin
def test_a_table_that_leaves_during_its_copy_keeps_its_column_list(pipeline, db, plugin):
    db.psql(f"""{CARD} INSERT INTO card SELECT g, 'x', '{SECRET}' FROM generate_series(2, 9000) g;
                CREATE PUBLICATION shop FOR TABLE card (id, owner)""")
    # A large catalog is seldom scanned, so the copy finds out first that its table has left.
    db.psql("".join(f"CREATE TABLE other_{n} (id int PRIMARY KEY);" for n in range(400)))
    pipeline.settings |= {"source.publication": "shop", "source.plugin": plugin}
    pipeline.settings |= {"snapshot.mode": "initial", "snapshot.chunk_size": "1kB"}
    pipeline.spawn("run", "--set", "snapshot.max_rate=16kB")
    await_op(pipeline, "card", "read")
    run(pipeline, "ALTER PUBLICATION shop DROP TABLE card")
    assert leaks(pipeline) == []
    assert len(held(pipeline, "card")) < 9000


def test_operations_that_the_publication_lacks_are_reported(pipeline, db):
    db.psql(f"{CARD} CREATE PUBLICATION shop FOR TABLE card WITH (publish = 'insert, update')")
    assert "leaves out every delete" in start(pipeline, source__publication="shop").log
    doctor.find(pipeline, "publication-lacks-operations", "warning")
