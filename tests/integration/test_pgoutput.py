"""source.plugin = pgoutput, as a role that is no superuser, and the publication that it reads."""

import secrets

import pytest

from harness import Pipeline
from transports import each_transport

ITEM = "CREATE TABLE item (id int PRIMARY KEY, note text)"


@pytest.fixture
def managed(pipeline: Pipeline) -> Pipeline:
    """As on a managed service: the role owns its database and tables, and may replicate."""
    role = f"owner_{secrets.token_hex(4)}"
    pipeline.db.sql(
        f"""CREATE ROLE {role} LOGIN REPLICATION;
            ALTER DATABASE {pipeline.db.name} OWNER TO {role};
            ALTER SCHEMA public OWNER TO {role};
            ALTER ROLE postgres IN DATABASE {pipeline.db.name} SET role = {role}"""
    )
    pipeline.dsn = pipeline.db.dsn_with(user=role)
    pipeline.settings = {"source.plugin": "pgoutput"}
    return pipeline


def serve(pipeline: Pipeline):
    daemon = pipeline.spawn("run")
    pipeline.wait()
    return daemon


def published(pipeline: Pipeline) -> list[str]:
    query = "SELECT tablename FROM pg_publication_tables ORDER BY 1"
    return [name for (name,) in pipeline.db.sql(query)]


@each_transport
def test_copies_and_streams_through_its_own_publication(managed: Pipeline, transport: str) -> None:
    managed.settings["source.transport"] = transport
    managed.db.sql(f"{ITEM}; INSERT INTO item VALUES (1, 'old')")
    daemon = serve(managed)
    managed.db.psql("""INSERT INTO item VALUES (2, 'new'); UPDATE item SET id = 3 WHERE id = 1;
                       DELETE FROM item WHERE id = 2; TRUNCATE item;""")
    managed.wait()

    assert [(r.op, r.row_key) for r in managed.records("item") if not r.is_tombstone] == [
        ("snapshot_start", {}),
        ("read", {"id": 1}),
        ("snapshot_end", {}),
        ("insert", {"id": 2}),
        ("delete", {"id": 1}),
        ("insert", {"id": 3}),
        ("delete", {"id": 2}),
        ("truncate", {}),
    ]
    assert managed.db.slot(managed.slot)["plugin"] == "pgoutput"
    assert "warning" not in daemon.log
    daemon.stop()
    managed.command("drop", "--yes")
    assert managed.db.sql("TABLE pg_publication") == []


def test_a_table_with_no_identity_is_left_out_until_it_has_one(managed: Pipeline) -> None:
    managed.db.sql(f"{ITEM}; CREATE TABLE log (line text); INSERT INTO log VALUES ('a')")
    daemon = serve(managed)
    fix = daemon.wait_for_log(r"warning: .*public.log has no replica identity.*run: (.*)")[1]
    assert published(managed) == ["item"]
    managed.db.sql("UPDATE log SET line = 'b'")

    managed.db.sql(fix)
    managed.wait()
    assert published(managed) == ["item", "log"]
    assert [r.after for r in managed.records("log") if r.op == "read"] == [{"line": "b"}]
