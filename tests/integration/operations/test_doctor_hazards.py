"""What `doctor` finds of locks, slots and servers that put a pipeline at risk."""

import pytest

from support.doctor import await_clear, cure, examine, find
from support.hazards import (
    find_lock_key,
    hold_lock,
    make_two_phase_slot,
    needs_earlier_release,
    new_role,
    rewind_slot,
    start_copy,
    start_earlier_release,
)
from support.recovery import begin, move_to, start, stop
from support.transports import each_transport


def test_a_lock_that_no_daemon_holds(pipeline, db):
    key = find_lock_key(pipeline)
    role = new_role(db)
    with hold_lock(db, key, "postgres"):
        assert "'reports'" in find(pipeline, "lock-held", "warning")["problem"]
    stranger = hold_lock(db, key, role)
    assert f"user {role}" in cure(pipeline, "lock-held", "error")["problem"]
    stranger.close()
    db.psql(f"BEGIN; SELECT pg_advisory_xact_lock({key}); PREPARE TRANSACTION '{role}'")
    assert f"prepared transaction '{role}'" in find(pipeline, "lock-held", "error")["problem"]


@each_transport
def test_a_daemons_lock_is_no_finding(pipeline, db, transport):
    begin(pipeline, transport)
    pipeline.dsn = db.dsn_with(user=new_role(db, "REPLICATION"), application_name="other")
    assert "lock-held" not in examine(pipeline)


@pytest.mark.newer_server(15)
def test_a_two_phase_slot(pipeline, db):
    make_two_phase_slot(pipeline)
    find(pipeline, "position-refused", "error")
    db.sql(find(pipeline, "slot-two-phase", "warning")["fix"].partition("nothing: ")[2])
    await_clear(pipeline, "slot-two-phase")
    pipeline.command("doctor")


def test_a_read_only_default(pipeline, db):
    role = new_role(db, "SUPERUSER")
    db.sql(f"ALTER ROLE {role} SET default_transaction_read_only = on")
    pipeline.dsn = db.dsn_with(user=role)
    pipeline.settings["source.plugin"] = "pgoutput"
    assert "default_transaction_read_only" in pipeline.command("run", expect=2).stderr
    cure(pipeline, "publication-read-only", "error")
    start(pipeline)


@needs_earlier_release
def test_an_earlier_release(new_pipeline, scratch, cleanup):
    pipeline = new_pipeline(start_earlier_release(scratch, cleanup).admin)
    pipeline.settings |= {"source.plugin": "pgoutput", "source.transport": "sql"}
    assert "17.6" in find(pipeline, "release-misses-ddl", "warning")["fix"]
    assert "17.5" in cure(pipeline, "release-unsafe-advance", "warning")["fix"]


def test_a_restore_that_cannot_be_ruled_out(private_postgres, new_pipeline):
    db = private_postgres.admin
    pipeline = new_pipeline(db)
    pipeline.settings["source.plugin"] = "pgoutput"
    db.sql(f"CREATE PUBLICATION {pipeline.slot} FOR ALL TABLES")
    db.create_slot("early", "pgoutput")
    stop(pipeline, begin(pipeline))
    db.sql("CREATE PUBLICATION later FOR ALL TABLES")
    rewind_slot(pipeline, "early")
    assert "restore-unchecked" not in examine(pipeline)
    pipeline.settings["source.publication"] = "later"
    assert "publication has changed" in find(pipeline, "restore-unchecked", "warning")["problem"]


def test_a_timeline_that_cannot_be_told_from_its_twin(
    private_postgres, new_pipeline, scratch, cleanup
):
    pipeline = new_pipeline(private_postgres.admin)
    role = new_role(pipeline.db, "REPLICATION")
    stop(pipeline, begin(pipeline, "sql"))
    fork = start_copy(private_postgres, scratch, cleanup, fork=True)
    move_to(pipeline, fork)
    start(pipeline).stop()
    fork.restart()
    pipeline.dsn = pipeline.db.dsn_with(user=role)
    assert "GRANT EXECUTE" in find(pipeline, "timeline-unchecked", "warning")["fix"]
    assert "could not check that this server's timeline 2" in start(pipeline).log


def test_a_role_that_sees_a_standbys_timeline_late(private_postgres, new_postgres, new_pipeline):
    role = new_role(private_postgres.admin, "REPLICATION")
    pipeline = new_pipeline(new_postgres(standby_of=private_postgres).admin)
    pipeline.dsn = pipeline.db.dsn_with(user=role)
    assert "standby-timeline-hidden" not in examine(pipeline)
    pipeline.settings["source.transport"] = "sql"
    cure(pipeline, "standby-timeline-hidden", "warning", private_postgres.admin)
