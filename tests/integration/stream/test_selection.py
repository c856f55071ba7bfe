"""What is captured: tables, columns, operations and origins, as a subscriber sees the result."""

import re

from harness import Pipeline

ROW_OPS = ("insert", "update", "delete", "truncate")


def test_patterns_columns_and_operations(pipeline: Pipeline) -> None:
    pipeline.db.sql(
        """CREATE SCHEMA audit;
           CREATE TABLE users (id int PRIMARY KEY, name text, password text, pin_hash text);
           ALTER TABLE users REPLICA IDENTITY FULL;
           CREATE TABLE "Users" (id int PRIMARY KEY);
           CREATE TABLE "Odd, name" (id int PRIMARY KEY);
           CREATE TABLE audit.log (id int PRIMARY KEY, password text) PARTITION BY RANGE (id);
           CREATE TABLE leaf PARTITION OF audit.log DEFAULT;
           CREATE TABLE audit.log_tmp (id int PRIMARY KEY)"""
    )
    pipeline.settings |= {
        "source.tables": 'public.USERS, audit.*, "Odd, name", public.userz, leaf',
        "source.exclude_tables": "*_tmp, nothing.*",
        "source.exclude_columns": "password, public.users.*_hash, users.pasword",
        "source.operations": "insert,update",
    }
    daemon = pipeline.start()
    pipeline.db.psql(
        """INSERT INTO users VALUES (1, 'ann', 'secret', 'secret');
           UPDATE users SET name = 'bea';
           DELETE FROM users;
           TRUNCATE users;
           INSERT INTO "Users" VALUES (2);
           INSERT INTO "Odd, name" VALUES (3);
           INSERT INTO leaf VALUES (4, 'secret');
           INSERT INTO audit.log_tmp VALUES (5);
           CREATE TABLE audit.later (id int PRIMARY KEY, password text);
           INSERT INTO audit.later VALUES (6, 'secret');
           ALTER TABLE audit.later RENAME TO later_tmp;
           INSERT INTO audit.later_tmp VALUES (7, 'secret');"""
    )
    pipeline.wait()

    topics = pipeline.topics()
    records = pipeline.kafka.read(*topics)
    tables = [topic for topic in topics if topic.startswith(f"{pipeline.prefix}.")]
    names = ["audit.later", "audit.log", "Odd-2c-20name", "users"]
    assert tables == [pipeline.topic(name) for name in names]
    changes = [r for r in records if r.topic in tables and r.op in (*ROW_OPS, "tombstone")]
    assert [(r.event.table, r.op, r.before, r.after) for r in changes] == [
        ("later", "insert", {}, {"id": 6}),
        ("log", "insert", {}, {"id": 4}),
        ("Odd, name", "insert", {}, {"id": 3}),
        ("users", "insert", {}, {"id": 1, "name": "ann"}),
        ("users", "update", {"id": 1, "name": "ann"}, {"id": 1, "name": "bea"}),
    ]
    assert not [r for r in records if b"secret" in (r.value or b"")]
    # The state has the names, so that a rule can follow its column.
    naming = {r.topic for r in records if re.search(b"password|pin_hash", r.value or b"")}
    assert naming == {f"{pipeline.prefix}-state"}
    assert sorted(re.findall(r"the pattern (\S+) in (\S+) matches no", daemon.log)) == [
        ("leaf", "source.tables"),
        ("nothing.*", "source.exclude_tables"),
        ("public.userz", "source.tables"),
        ("users.pasword", "source.exclude_columns"),
    ]


def test_key_column_cannot_be_excluded(pipeline: Pipeline) -> None:
    pipeline.db.sql("CREATE TABLE t (email text PRIMARY KEY)")
    pipeline.settings["source.exclude_columns"] = "email"

    refusal = pipeline.command("run", expect=2).stderr

    assert '"email", a key column of "public"."t"' in refusal
    assert pipeline.db.slot(pipeline.slot) is None


def test_excluded_key_of_a_later_table_stops_and_loses_nothing(pipeline: Pipeline) -> None:
    pipeline.settings["source.exclude_columns"] = "email"
    daemon = pipeline.start()
    pipeline.db.sql("CREATE TABLE t (email text PRIMARY KEY); INSERT INTO t VALUES ('a')")

    assert daemon.wait() == 2
    assert re.search(r"key column.*email|email.*key column", daemon.log)

    del pipeline.settings["source.exclude_columns"]
    pipeline.start()
    pipeline.wait()
    assert [r.after for r in pipeline.records("t") if r.op == "insert"] == [{"email": "a"}]


def test_origins(pipeline: Pipeline) -> None:
    east, west, other = (f"{pipeline.slot}.{name}" for name in ("dc_east", "dc_west", "other"))
    pipeline.db.sql("CREATE TABLE t (id serial PRIMARY KEY)")
    pipeline.settings["source.origins"] = "local, *.dc_*"
    pipeline.settings["source.exclude_origins"] = "*_west"
    pipeline.start()
    with pipeline.db.connect() as connection:
        for origin in (east, west, other):
            connection.execute("SELECT pg_replication_origin_create(%s)", [origin])
            connection.execute("SELECT pg_replication_origin_session_setup(%s)", [origin])
            connection.execute("INSERT INTO t DEFAULT VALUES")
            connection.execute("SELECT pg_replication_origin_session_reset()")
            # Origins belong to the shared cluster. The stream must know this one's name even so.
            connection.execute("SELECT pg_replication_origin_drop(%s)", [origin])
        connection.execute("INSERT INTO t DEFAULT VALUES")
    pipeline.wait()

    inserts = [r for r in pipeline.records("t") if r.op == "insert"]
    assert [(r.after["id"], r.event.origin) for r in inserts] == [(1, east), (4, "")]
