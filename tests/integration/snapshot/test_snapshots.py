"""Which tables are copied, and when: the first start, a wider selection, and requests."""

import re

import pytest

from harness import Mark, json_lines, wait_until
from support.transports import each_transport


@pytest.fixture
def pipeline(pipeline):
    pipeline.settings["snapshot.mode"] = "initial"
    return pipeline


def ops(pipeline, table):
    """The operations in a topic, with each run of one as (op, count)."""
    runs = []
    for record in pipeline.records(table):
        if runs and runs[-1][0] == record.op:
            runs[-1] = (record.op, runs[-1][1] + 1)
        else:
            runs.append((record.op, 1))
    return runs


def copy_of(rows):
    return [("snapshot_start", 1), *([("read", rows)] if rows else []), ("snapshot_end", 1)]


def fill(db, table, rows):
    db.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, v text)")
    db.sql(f"INSERT INTO {table} SELECT g, 'v' || g FROM generate_series(1, {rows}) g")


@each_transport
def test_a_first_start_copies_once(pipeline, db, transport):
    fill(db, "item", 3000)
    fill(db, "empty", 0)
    pipeline.settings |= {"source.transport": transport, "snapshot.chunk_size": "8kB"}
    daemon = pipeline.spawn("run")
    pipeline.wait()
    daemon.stop()
    db.sql("UPDATE item SET v = 'new' WHERE id = 1")
    pipeline.spawn("run")
    pipeline.wait()
    assert ops(pipeline, "item") == [*copy_of(3000), ("update", 1)]
    assert ops(pipeline, "empty") == copy_of(0)
    pipeline.assert_mirrors("item")
    assert len(pipeline.kafka.read(f"{pipeline.prefix}-schemas")) == 1


def test_an_adopted_slot_gives_its_backlog_and_then_the_copy(pipeline, db):
    fill(db, "item", 10)
    db.create_slot(pipeline.slot)
    db.sql("DELETE FROM item WHERE id = 1")
    pipeline.spawn("run")
    pipeline.wait()
    assert ops(pipeline, "item") == [("delete", 1), ("tombstone", 1), *copy_of(9)]


def test_init_already_stores_what_is_due(pipeline, db):
    fill(db, "item", 10)
    pipeline.command("init")
    position = json_lines(pipeline.command("position show", "--json").stdout)[0]["lsn"]
    waited = pipeline.command("wait", "--lsn", position, "--timeout", "1", expect=1)
    assert "being copied" in waited.stderr


def test_keys_of_any_type_order_and_collation(pipeline, db):
    db.sql("""
        CREATE EXTENSION citext;
        CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
        CREATE DOMAIN feeling AS mood;
        CREATE TABLE composite (a int, b citext, c feeling, PRIMARY KEY (c, a, b));
        INSERT INTO composite SELECT g % 3, CASE WHEN g % 2 = 0 THEN upper(md5(g::text))
            ELSE md5(g::text) END, (enum_range(NULL::mood))[g % 7 % 3 + 1]
            FROM generate_series(1, 500) g;
        CREATE TABLE odd ("a""b" text COLLATE "C" PRIMARY KEY);
        INSERT INTO odd SELECT E'\\\\''\\t\\n%s' || g FROM generate_series(1, 500) g;
        CREATE TABLE by_uuid (id uuid PRIMARY KEY);
        INSERT INTO by_uuid SELECT gen_random_uuid() FROM generate_series(1, 500);
        CREATE TABLE by_index (a varchar(9) NOT NULL, b numeric(6, 2) NOT NULL);
        CREATE UNIQUE INDEX place ON by_index (a COLLATE "POSIX" text_pattern_ops, b DESC);
        ALTER TABLE by_index REPLICA IDENTITY USING INDEX place;
        INSERT INTO by_index SELECT g % 4, g / 4.0 FROM generate_series(1, 500) g;
    """)
    pipeline.settings["snapshot.chunk_size"] = "1kB"
    pipeline.spawn("run")
    pipeline.wait()
    for table in ("composite", "odd", "by_uuid", "by_index"):
        assert ops(pipeline, table) == copy_of(500), table
        assert len({r.key for r in pipeline.records(table) if r.op == "read"}) == 500
        assert len({r.event.ordinal for r in pipeline.records(table)}) > 8, "several chunks"


def test_partitioned_inherited_and_keyless_tables(pipeline, db):
    db.sql("""
        CREATE TABLE sale (id int, zone int, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
        CREATE TABLE sale_1 PARTITION OF sale FOR VALUES IN (1);
        CREATE TABLE sale_2 (zone int NOT NULL, id int NOT NULL);
        ALTER TABLE sale ATTACH PARTITION sale_2 FOR VALUES IN (2);
        INSERT INTO sale VALUES (1, 1), (2, 2), (3, 2);
        CREATE TABLE asset (id int PRIMARY KEY);
        CREATE TABLE van (plate text, PRIMARY KEY (id)) INHERITS (asset);
        INSERT INTO asset VALUES (1); INSERT INTO van VALUES (2, 'zz');
        CREATE TABLE note (n int); INSERT INTO note VALUES (1), (1), (NULL);
        CREATE TABLE husk (); INSERT INTO husk DEFAULT VALUES;
    """)
    pipeline.spawn("run")
    pipeline.wait()
    for leaf, rows in (("sale_1", 1), ("sale_2", 2)):
        found = [r.op for r in pipeline.records("sale") if r.event.leaf_table == leaf]
        assert found == ["snapshot_start", *["read"] * rows, "snapshot_end"]
    assert len(pipeline.records("sale")) == 7
    assert ops(pipeline, "asset") == copy_of(1)
    assert ops(pipeline, "note") == [("truncate", 1), *copy_of(3)]
    assert ops(pipeline, "husk") == [("truncate", 1), *copy_of(1)]
    for table in ("sale", "van", "note"):
        pipeline.assert_mirrors(table)


def test_a_table_that_joins_the_selection_is_copied_by_itself(pipeline, db):
    for table in ("first", "second", "draft"):
        fill(db, table, 5)
    pipeline.settings["source.tables"] = "first"
    daemon = pipeline.spawn("run")
    pipeline.wait()
    daemon.stop()

    pipeline.settings["source.tables"] = "first, second, live_*"
    waiter = pipeline.spawn("wait", "--timeout", "60")
    pipeline.spawn("run")
    assert waiter.wait() == 0
    assert ops(pipeline, "second") == copy_of(5)

    db.sql("ALTER TABLE draft RENAME TO live_one")
    pipeline.wait()
    assert ops(pipeline, "live_one") == ops(pipeline, "first") == copy_of(5)


def test_with_no_patterns_a_new_table_needs_no_copy_unless_it_was_unlogged(pipeline, db):
    db.sql("CREATE UNLOGGED TABLE cache (id int PRIMARY KEY); INSERT INTO cache VALUES (1)")
    pipeline.start()
    fill(db, "item", 5)
    db.sql("ALTER TABLE cache SET LOGGED")
    pipeline.wait()
    assert ops(pipeline, "item") == [("insert", 5)]
    assert ops(pipeline, "cache") == copy_of(1)


def test_requests_are_served_once_whether_or_not_the_daemon_runs(pipeline, db):
    fill(db, "item", 5)
    pipeline.settings["snapshot.mode"] = "never"
    pipeline.command("init")
    pipeline.command("snapshot", "public.item")
    daemon = pipeline.spawn("run")
    pipeline.wait()
    pipeline.command("snapshot", "--truncate", "item")
    pipeline.wait()
    daemon.kill()
    db.sql("INSERT INTO item VALUES (6)")
    pipeline.spawn("run")
    pipeline.wait()
    assert ops(pipeline, "item") == [*copy_of(5), ("truncate", 1), *copy_of(5), ("insert", 1)]


def test_a_request_on_standard_output(pipeline, db, scratch):
    flags = ("--stdout", "--state-file", scratch / "state")
    fill(db, "item", 1)
    daemon = pipeline.spawn("run", *flags)
    pipeline.command("wait", *flags)
    pipeline.command("snapshot", "item", *flags)
    pipeline.command("wait", *flags)
    lines = json_lines(daemon.output)
    assert [line["op"] for line in lines] == ["snapshot_start", "read", "snapshot_end"] * 2
    assert lines[1]["after"] == {"id": 1, "v": "v1"}


def test_a_request_that_cannot_be_served_is_refused(pipeline, db):
    fill(db, "item", 1)
    fill(db, "secret", 1)
    pipeline.settings["source.exclude_tables"] = "secret"
    assert "no state" in pipeline.command("snapshot", "item", expect=2).stderr
    pipeline.command("init")
    assert "itme matches no table;" in pipeline.command("snapshot", "itme", expect=2).stderr
    assert "source.exclude_tables" in pipeline.command("snapshot", "secret", expect=2).stderr


@pytest.mark.parametrize(
    "obstacle", ["REVOKE SELECT ON item FROM {}", "ALTER TABLE item ENABLE ROW LEVEL SECURITY"]
)
def test_what_the_role_may_not_read_is_an_error_with_its_fix(pipeline, db, obstacle):
    fill(db, "item", 5)
    db.sql(f"CREATE ROLE {db.name} LOGIN REPLICATION; GRANT SELECT ON item TO {db.name}")
    db.sql(obstacle.format(db.name))
    pipeline.dsn = db.dsn_with(user=db.name)
    message = pipeline.command("run", expect=2).stderr
    assert ops(pipeline, "item") == []
    db.sql(re.search("cannot copy table public.item: .* run: (.*)", message)[1])
    pipeline.spawn("run")
    pipeline.wait()
    assert ops(pipeline, "item") == copy_of(5)


@pytest.mark.parametrize("refetch", ["off", "on"])
def test_unchanged_values_are_read_again(pipeline, db, refetch):
    db.sql("CREATE TABLE page (id int, tag text, hits int, body text, PRIMARY KEY (id, tag))")
    db.sql("ALTER TABLE page ALTER body SET STORAGE EXTERNAL")
    pipeline.settings["source.refetch_unchanged"] = refetch
    pipeline.start()
    db.sql("""INSERT INTO page VALUES (1, E'"\\n''', 0, repeat('x', 9000))""")
    pipeline.wait()
    seen = len(pipeline.records("page"))
    for change in ("id = 2", "hits = 1"):
        db.sql(f"UPDATE page SET {change}")
        pipeline.wait()
    bodies = [(r.op, r.after["body"]) for r in pipeline.records("page")[seen + 2 :]]
    whole = [("read", "x" * 9000)]
    assert bodies == [
        *[("insert", Mark.UNCHANGED), *whole],
        *[("update", Mark.UNCHANGED), *(whole if refetch == "on" else [])],
    ]


def test_the_state_forgets_dropped_tables(pipeline, db):
    fill(db, "item", 1)
    pipeline.start()
    pipeline.wait()
    db.sql("DROP TABLE item")

    def forgotten():
        records = pipeline.kafka.read(f"{pipeline.prefix}-state")
        return [r for r in records if r.key.startswith(b"table/")][-1].is_tombstone

    wait_until(forgotten, "the table's state to be removed")
