"""What a role needs in order to copy a table, and how a table goes stale if it lacks that."""

import pytest

from harness import wait_until
from harness.monitoring import Endpoint
from support.copying import await_op, copied_rows, count_ops, fill, log_in_without_grants
from support.doctor import cure, examine
from support.migrating import stale

NO_GRANT = "ALTER TABLE draft RENAME TO live_new"
ROW_SECURITY = f"""GRANT SELECT ON draft TO {{role}};
                   ALTER TABLE draft ENABLE ROW LEVEL SECURITY; {NO_GRANT}"""


@pytest.fixture
def role(pipeline):
    return log_in_without_grants(pipeline)


def make_stale(pipeline, role, obstacle=NO_GRANT):
    db = pipeline.db
    fill(db, 1, table="live_old")
    fill(db, 5, table="draft")
    db.sql(f"GRANT SELECT ON live_old TO {role}")
    pipeline.settings["source.tables"] = "live_*"
    daemon = pipeline.spawn("run")
    pipeline.wait()
    db.sql(obstacle.format(role=role))
    daemon.wait_for_log('warning: table "public"."live_new" is stale')
    wait_until(lambda: stale(pipeline), "the mark to be stored")
    return daemon


@pytest.mark.parametrize("obstacle", [NO_GRANT, ROW_SECURITY], ids=["no grant", "row security"])
def test_a_table_that_cannot_be_copied_is_stale_until_it_can(pipeline, db, role, obstacle):
    http = Endpoint()
    pipeline.settings["http.listen"] = http.address
    daemon = make_stale(pipeline, role, obstacle)
    db.sql("INSERT INTO live_old VALUES (2); INSERT INTO live_new VALUES (6)")
    await_op(pipeline, "live_old", "insert")
    await_op(pipeline, "live_new", "insert")

    (entry,) = stale(pipeline)
    assert (entry["schema"], entry["table"]) == ("public", "live_new")
    assert entry["command"] in entry["cause"]
    assert entry["command"] in pipeline.command("status").stdout
    assert "live_new" in pipeline.command("status", "--check", expect=1).stderr
    assert '"live_new" is stale' in pipeline.command("wait", expect=1).stderr
    assert http.scrape().by("walferry_table_stale") == {("public", "live_new"): 1}

    db.sql(entry["command"])
    pipeline.wait()
    pipeline.assert_mirrors("live_new")
    assert stale(pipeline) == []
    pipeline.command("status", "--check")
    assert http.scrape().by("walferry_table_stale") == {}
    assert daemon.log.count("streaming from") == 1


def test_the_mark_outlasts_the_daemon_and_does_not_stop_the_next(pipeline, db, role):
    make_stale(pipeline, role).kill()
    pipeline.command("status", "--check", expect=1)
    daemon = pipeline.start()
    daemon.wait_for_log("is stale")
    db.sql("INSERT INTO live_old VALUES (2)")
    await_op(pipeline, "live_old", "insert")


@pytest.mark.parametrize("end", ["DROP TABLE live_new", "ALTER TABLE live_new RENAME TO draft"])
def test_a_table_that_leaves_takes_its_mark_along(pipeline, db, role, end):
    make_stale(pipeline, role)
    db.sql(end)
    wait_until(lambda: stale(pipeline) == [], "the mark to go")
    pipeline.wait()


def test_an_oversize_row_holds_up_only_its_table(pipeline, db):
    fill(db, 1)
    fill(db, 1, table="other")
    db.sql("UPDATE item SET v = repeat('x', 2000)")
    pipeline.settings["source.max_row_size"] = "1kB"
    daemon = pipeline.start()
    pipeline.command("snapshot", "item", "other")
    daemon.wait_for_log("is stale.*source.oversize = omit")
    await_op(pipeline, "other", "snapshot_end")
    db.sql("UPDATE item SET v = 'short'")
    assert copied_rows(pipeline, "item") == [{"id": 1, "v": "short"}]


def test_a_new_empty_table_needs_no_right(pipeline, db, role):
    db.sql(f"""CREATE TABLE sale (id int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
               GRANT SELECT ON sale TO {role}""")
    pipeline.settings["source.tables"] = "public.*"
    daemon = pipeline.start()
    db.sql("""CREATE TABLE sale_1 PARTITION OF sale FOR VALUES FROM (10) TO (20);
              CREATE TABLE guarded (id int PRIMARY KEY);
              ALTER TABLE guarded ENABLE ROW LEVEL SECURITY""")
    pipeline.wait()
    db.sql("INSERT INTO sale VALUES (1, 15); INSERT INTO guarded VALUES (1)")
    pipeline.wait()
    pipeline.assert_mirrors("sale")
    pipeline.assert_mirrors("guarded")
    assert "stale" not in daemon.log


def test_a_closed_working_table_stops_nothing(pipeline, db, role):
    """It joins the selection with its rows, cannot be read, and is dropped."""
    fill(db, 1)
    db.sql(f"GRANT SELECT ON item TO {role}; CREATE SCHEMA work; CREATE SCHEMA audit")
    pipeline.settings["source.exclude_tables"] = "audit.*"
    daemon = pipeline.start()
    fill(db, 5, table="audit.table_1")
    db.sql("ALTER TABLE audit.table_1 SET SCHEMA work")
    daemon.wait_for_log("is stale")
    db.sql("DROP TABLE work.table_1; INSERT INTO item VALUES (2)")
    wait_until(lambda: stale(pipeline) == [], "the mark to go")
    pipeline.wait()
    pipeline.assert_mirrors("item")


@pytest.mark.parametrize("key", ["PRIMARY KEY (id, day)", "CHECK (true)"], ids=["keyed", "keyless"])
def test_a_grant_on_the_root_serves_for_its_leaves(pipeline, db, role, key):
    db.sql(f"""CREATE TABLE sale (id int, day int, {key}) PARTITION BY RANGE (day);
               CREATE TABLE sale_0 PARTITION OF sale FOR VALUES FROM (0) TO (10);
               CREATE TABLE sale_1 PARTITION OF sale DEFAULT;
               INSERT INTO sale SELECT g, g % 20 FROM generate_series(1, 500) g;
               GRANT SELECT ON sale TO {role}""")
    assert "table-unreadable" not in examine(pipeline)
    pipeline.spawn("run", "--set", "snapshot.chunk_size=1kB")
    assert sorted(row["id"] for row in copied_rows(pipeline, "sale")) == list(range(1, 501))


PERSON = """CREATE TABLE person (id int PRIMARY KEY, name text, secret text);
            INSERT INTO person VALUES (1, 'a', 's')"""


@pytest.mark.parametrize(
    "hiding", ["setting", pytest.param("column list", marks=pytest.mark.newer_server(15))]
)
@pytest.mark.parametrize("adviser", ["doctor", "run"])
def test_a_grant_on_the_published_columns_is_enough(pipeline, db, role, hiding, adviser):
    db.sql(f"{PERSON}; GRANT SELECT (id) ON person TO {role}")
    if hiding == "setting":
        pipeline.settings["source.exclude_columns"] = "public.person.secret"
    else:
        db.sql("CREATE PUBLICATION mine FOR TABLE person (id, name)")
        pipeline.settings |= {"source.plugin": "pgoutput", "source.publication": "mine"}
    if adviser == "doctor":
        cure(pipeline, "table-unreadable", "error")
    else:
        db.sql(pipeline.command("run", expect=2).stderr.rpartition("run: ")[2])
    assert not db.value("SELECT has_column_privilege(%s, 'person', 'secret', 'SELECT')", [role])
    pipeline.spawn("run")
    assert copied_rows(pipeline, "person") == [{"id": 1, "name": "a"}]


def test_a_key_whose_type_is_in_a_closed_schema(pipeline, db, role):
    db.sql(f"""CREATE SCHEMA addons; CREATE EXTENSION citext SCHEMA addons;
               CREATE TABLE login (name addons.citext PRIMARY KEY, note text);
               ALTER TABLE login ALTER note SET STORAGE EXTERNAL;
               INSERT INTO login VALUES ('Ab', repeat('x', 3000)), ('cD', '');
               GRANT SELECT ON login TO {role}""")
    pipeline.start()
    pipeline.wait()
    db.sql("INSERT INTO login VALUES ('ef', ''); UPDATE login SET name = 'Gh' WHERE name = 'Ab'")
    assert sorted(row["name"] for row in copied_rows(pipeline, "login")) == ["Ab", "Gh", "cD"]
    pipeline.assert_mirrors("login")


def test_an_index_whose_collation_has_changed_is_not_trusted(pipeline, db):
    """An upgrade of the operating system is imitated in the catalog."""
    if not db.value("SELECT count(*) FROM pg_collation WHERE collname = 'en-x-icu'"):
        pytest.skip("this server was built without ICU")
    locale = db.value("""SELECT max(attname::text) FROM pg_attribute
                         WHERE attrelid = 'pg_collation'::regclass
                         AND attname IN ('collcollate', 'colliculocale', 'colllocale')""")
    db.sql(f"""CREATE COLLATION drifting (provider = icu, locale = 'en');
               CREATE TABLE word (k text COLLATE drifting PRIMARY KEY, n int, note text);
               ALTER TABLE word ALTER note SET STORAGE EXTERNAL;
               INSERT INTO word SELECT 'w' || g, g, repeat('x', 3000 * (g % 100 = 0)::int)
               FROM generate_series(1, 3000) g;
               UPDATE pg_collation SET {locale} = 'en-u-kn-true', collversion = '1.0'
               WHERE collname = 'drifting'""")
    if locale == "collcollate":
        db.sql("UPDATE pg_collation SET collctype = collcollate WHERE collname = 'drifting'")
    pipeline.settings |= {"snapshot.mode": "initial", "source.refetch_unchanged": "on"}
    daemon = pipeline.spawn("run")
    assert len({row["k"] for row in copied_rows(pipeline, "word")}) == 3000
    assert "REINDEX" in daemon.log

    db.sql("UPDATE word SET n = 0 WHERE n % 100 = 0")
    assert sum(row["n"] == 0 for row in copied_rows(pipeline, "word")) == 30
    assert count_ops(pipeline.records("word"))["truncate"] == 1


@pytest.mark.parametrize(("columns", "connections"), [("", 1), ("(id, v)", 2)])
def test_workers_that_get_no_connection_leave_the_copy_to_one_that_does(
    pipeline, db, columns, connections
):
    fill(db, 5000)
    fill(db, 5000, table="other")
    reader = f"{db.name}_reader"
    db.sql(f"""CREATE ROLE {reader} LOGIN CONNECTION LIMIT {connections};
               GRANT SELECT {columns} ON item, other TO {reader}""")
    pipeline.settings |= {"snapshot.mode": "initial", "snapshot.dsn": f"user={reader}"}
    pipeline.settings |= {"snapshot.workers": 3, "snapshot.chunk_size": "4kB"}
    daemon = pipeline.spawn("run")
    assert len(copied_rows(pipeline, "item")) == len(copied_rows(pipeline, "other")) == 5000
    assert "one worker fewer" in daemon.log
    assert "stale" not in daemon.log
