"""The daemon's sessions, under settings and failures that are not of its own making."""

import re
import resource
from pathlib import Path

import pytest

from harness import wait_until
from harness.paths import daemon_binary
from harness.ration import RationedProxy
from support.hazards import new_role
from support.recovery import TABLE, begin, insert, published, start
from support.transports import ITEM, MB, add_items, each_transport, holds_for

AWKWARD_DEFAULTS = {
    "default_transaction_isolation": "serializable",
    "default_transaction_deferrable": "on",
    "statement_timeout": "1ms",
    "lock_timeout": "1ms",
    "idle_in_transaction_session_timeout": "1ms",
    "exit_on_error": "on",
    "enable_indexscan": "off",
    "enable_nestloop": "off",
    "array_nulls": "off",
    "transform_null_equals": "on",
    "standard_conforming_strings": "off",
    "backslash_quote": "off",
    "quote_all_identifiers": "on",
    "client_min_messages": "debug5",
    "search_path": "nowhere",
    "xmloption": "document",
}


def use_role_with(pipeline, defaults, attributes="SUPERUSER"):
    role = new_role(pipeline.db, attributes)
    for name, value in defaults.items():
        pipeline.db.sql(f"ALTER ROLE {role} SET {name} = '{value}'")
    pipeline.dsn = pipeline.db.dsn_with(user=role)


@pytest.mark.parametrize(("plugin", "transport"), [("walferry", "stream"), ("pgoutput", "sql")])
def test_a_roles_defaults_end_no_session(pipeline, db, plugin, transport):
    db.sql(f"{ITEM}; {add_items(100)}")
    use_role_with(pipeline, AWKWARD_DEFAULTS)
    pipeline.settings |= {"source.plugin": plugin, "source.transport": transport}
    pipeline.settings["snapshot.mode"] = "initial"
    daemon = pipeline.spawn("run")
    daemon.wait_for_log("streaming from", 20)
    db.sql(add_items())
    pipeline.wait()
    pipeline.assert_mirrors("item")
    assert "warning" not in daemon.log
    pipeline.command("doctor")


@pytest.mark.parametrize("exit_on_error", ["on", "off"])
def test_a_first_statement_that_is_cancelled_is_tried_again(pipeline, db, exit_on_error):
    """A lock on the view that it reads makes sure that a cancel finds it, as a timeout may."""
    use_role_with(pipeline, {"exit_on_error": exit_on_error})
    pipeline.command("init")
    cancel = """SELECT pg_cancel_backend(pid) FROM pg_locks
                WHERE relation = 'pg_settings'::regclass AND NOT granted"""
    with db.connect(autocommit=False) as session:
        session.execute("ALTER VIEW pg_settings OWNER TO CURRENT_USER")
        status = pipeline.spawn("status")
        wait_until(lambda: db.value(cancel), "the statement")
        session.rollback()
    assert status.wait() == 0, status.log


def test_a_lock_timeout_ends_no_session_under_exit_on_error(pipeline, db):
    use_role_with(pipeline, {"exit_on_error": "on"})
    pipeline.settings |= {"source.plugin": "pgoutput"}
    begin(pipeline).stop()
    db.sql("CREATE TABLE late (id int PRIMARY KEY)")
    with db.connect(autocommit=False) as migration:
        migration.execute("LOCK TABLE late IN SHARE UPDATE EXCLUSIVE MODE")
        daemon = pipeline.spawn("run")
        daemon.wait_for_log("streaming from", 15)
    assert "retrying" not in daemon.log


def test_a_standby_can_be_asked_under_a_serializable_default(
    private_postgres, new_postgres, new_pipeline
):
    role = new_role(private_postgres.admin, "SUPERUSER")
    private_postgres.admin.sql(
        f"ALTER ROLE {role} SET default_transaction_isolation = serializable"
    )
    pipeline = new_pipeline(new_postgres(standby_of=private_postgres).admin)
    pipeline.dsn = pipeline.db.dsn_with(user=role)
    report = pipeline.command("doctor", expect=None).stdout
    assert "standby-no-feedback" in report
    assert "serializable" not in report


@pytest.mark.newer_server(16)
@each_transport
def test_a_standby_is_read_under_a_serializable_default(
    private_postgres, new_postgres, new_pipeline, transport
):
    primary = private_postgres.admin
    primary.sql(TABLE)
    role = new_role(primary, "SUPERUSER")
    primary.sql(f"ALTER ROLE {role} SET default_transaction_isolation = serializable")
    standby = new_postgres({"hot_standby_feedback": "on"}, standby_of=private_postgres)
    pipeline = new_pipeline(standby.admin)
    pipeline.dsn = pipeline.db.dsn_with(user=role)
    pipeline.settings["source.transport"] = transport
    daemon = pipeline.spawn("run")

    def streams():
        primary.sql("SELECT pg_log_standby_snapshot()")
        return "streaming from" in daemon.log

    wait_until(streams, "the slot to be made", 20)
    insert(primary, 1)
    standby.catch_up_with(private_postgres)
    assert published(pipeline) == [(0, 1)]


def test_a_dsn_that_asks_for_replication_takes_one_sender(pipeline, db):
    pipeline.dsn = db.dsn_with(replication="database", application_name=pipeline.slot)
    begin(pipeline)
    senders = "SELECT count(*) FROM pg_stat_replication WHERE application_name = %s"
    wait_until(lambda: db.value(senders, [pipeline.slot]) == 1, "the other senders to go", 10)


@pytest.mark.parametrize("setting", ["track_activities", "role"])
def test_a_slow_query_is_not_taken_for_dead(pipeline, db, setting):
    value = "off" if setting == "track_activities" else new_role(db, "REPLICATION")
    use_role_with(pipeline, {setting: value})
    pipeline.settings |= {"source.timeout": "1s", "source.transport": "sql"}
    db.sql(TABLE)
    with db.connect(autocommit=False) as writer:
        writer.execute("INSERT INTO item VALUES (1)")
        daemon = pipeline.spawn("run")
        daemon.wait_for_log("creating slot")
        holds_for(3, lambda: "retrying" not in daemon.log, "the daemon waits")
    daemon.wait_for_log("streaming from")


def test_temp_file_limit_is_named(pipeline, db):
    db.sql(ITEM)
    use_role_with(pipeline, {"temp_file_limit": "1MB", "work_mem": "1MB"})
    pipeline.settings["source.transport"] = "sql"
    daemon = start(pipeline)
    db.sql(add_items(5000, 1000))
    assert daemon.wait(20) == 2
    assert "raise temp_file_limit" in daemon.log


@pytest.mark.newer_server(18)
def test_an_idle_slot_outlasts_the_idle_timeout(new_postgres, new_pipeline):
    db = new_postgres({"idle_replication_slot_timeout": "2s", "autovacuum": "off"}).admin
    pipeline = new_pipeline(db)
    pipeline.settings["source.poll_interval"] = "100ms"
    begin(pipeline, "sql")
    # A checkpoint writes WAL, which the daemon follows, so the slot has to be left alone first.
    idle = """SELECT now() - inactive_since > '1.9s' FROM pg_replication_slots"""
    holds_for(4, lambda: not db.value(idle), "the slot is used")
    db.sql("CHECKPOINT")
    insert(db, 2)
    assert published(pipeline) == [(0, 1), (0, 2)]


@pytest.mark.newer_server(18)
@pytest.mark.parametrize("plugin", ["walferry", "pgoutput"])
def test_not_null_counts_only_once_it_is_validated(pipeline, db, plugin):
    def described():
        pipeline.wait()
        schemas = pipeline.kafka.read(f"{pipeline.prefix}-schemas")
        return [[column.not_null for column in r.event.table_schema.columns] for r in schemas]

    db.psql(f"""{ITEM}; INSERT INTO item (note) VALUES (NULL);
        ALTER TABLE item ADD CONSTRAINT noted NOT NULL note NOT VALID; VACUUM""")
    pipeline.settings |= {"source.plugin": plugin, "snapshot.mode": "initial"}
    start(pipeline)
    pipeline.wait()
    db.sql("UPDATE item SET note = 'x'")
    assert described() == [[True, False]]
    db.psql(f"ALTER TABLE item VALIDATE CONSTRAINT noted; {add_items()}")
    assert described() == [[True, False], [True, True]]


@pytest.mark.parametrize("way", ["stream", "sql", "copy"])
@pytest.mark.parametrize("room", [20 * MB, 100 * MB], ids=["unread", "read"])
def test_a_row_that_does_not_fit_in_memory(pipeline, db, scratch, way, room):
    """With more room libpq reads the row, and then cannot copy it for its caller."""
    if re.search(rb"__[atm]san_init", daemon_binary().read_bytes()):
        pytest.skip("a sanitizer cannot run under a limit on address space")
    flags = ("--stdout", "--state-file", scratch / "state")
    db.sql(ITEM)
    pipeline.settings["source.transport"] = "sql" if way == "sql" else "stream"
    if way == "copy":
        pipeline.settings["snapshot.mode"] = "initial"
        db.sql(f"{add_items(1, 60 * MB)}; {add_items()}")
    pipeline.command("init", *flags)
    with db.connect(autocommit=False) as migration:
        migration.execute("LOCK TABLE item")  # keeps the copy back until the limit is set
        daemon = start(pipeline, *flags)
        pages = int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + room
        resource.prlimit(daemon.pid, resource.RLIMIT_AS, (limit, limit))
    if way != "copy":
        db.sql(add_items(1, 60 * MB))
    daemon.wait_for_log("out of memory.*source.max_row_size", 15)
    assert daemon.wait() == 1
    assert "lost the connection" not in daemon.log


def test_a_copy_notices_at_once_that_its_connection_has_closed(pipeline, db, cleanup):
    db.sql(f"CREATE TABLE item (note text); {add_items(20_000, 1000)}")
    line = cleanup.enter_context(RationedProxy(db.server.port))
    line.allow(1 * MB)
    pipeline.dsn = db.dsn_with(port=line.port, application_name=pipeline.slot)
    pipeline.settings |= {"snapshot.mode": "initial", "source.timeout": "10min"}
    daemon = start(pipeline)
    wait_until(lambda: line.exhausted, "the copy to use its ration up")
    line.cut()
    line.allow()
    daemon.wait_for_log("retrying", 15)
    pipeline.wait()
    pipeline.assert_mirrors("item")
