"""A slot that was made for another reader, and a slot's lock in other hands."""

import json
import re

import pytest

from harness import wait_until
from support.hazards import find_lock_key, hold_lock, make_two_phase_slot, new_role
from support.recovery import (
    TABLE,
    assert_stops,
    begin,
    follow,
    insert,
    published,
    start,
    stop,
)
from support.transports import each_transport

PREPARE = "BEGIN; INSERT INTO item VALUES (2); PREPARE TRANSACTION '{0}'; COMMIT PREPARED '{0}'"


@pytest.mark.newer_server(15)
def test_a_two_phase_slot_of_pgoutput_is_not_adopted(pipeline, db):
    db.sql(TABLE)
    make_two_phase_slot(pipeline)
    insert(db, 1)
    db.psql(PREPARE.format(pipeline.slot))
    refusal = pipeline.command("run", expect=2, timeout=20).stderr
    assert "two_phase" in refusal
    db.sql(re.search("SELECT pg_copy_logical_replication_slot.*", refusal)[0])
    start(pipeline)
    assert sorted(published(pipeline)) == [(0, 1), (0, 2)]
    assert db.value("SELECT count(*) FROM pg_replication_slots WHERE database = %s", [db.name]) == 1


@pytest.mark.newer_server(15)
@each_transport
def test_a_pipeline_on_such_a_slot_runs_until_a_prepare(pipeline, db, transport):
    """An earlier release may have adopted it, so the state is moved onto one here."""
    db.sql(f"CREATE PUBLICATION {pipeline.slot} FOR ALL TABLES")
    pipeline.settings["source.plugin"] = "pgoutput"
    stop(pipeline, begin(pipeline, transport))
    db.psql(f"SELECT pg_drop_replication_slot('{pipeline.slot}'); DROP PUBLICATION {pipeline.slot}")
    make_two_phase_slot(pipeline)
    pipeline.command("position set", "--yes")
    daemon = start(pipeline)
    assert re.search("warning: .*two_phase", daemon.log)
    db.psql(PREPARE.format(pipeline.slot))
    assert_stops(daemon, "The slot sends prepared transactions")
    wait_until(lambda: not db.slot(pipeline.slot)["active"], "the slot to be released")
    follow(pipeline, "The slot sends prepared transactions")
    assert published(pipeline) == [(0, 1), (1, 2)]


def test_a_two_phase_slot_of_our_plugin_is_read(pipeline, db):
    db.sql(
        "SELECT pg_create_logical_replication_slot(%s, 'walferry', false, true)", [pipeline.slot]
    )
    daemon = begin(pipeline)
    db.psql(PREPARE.format(pipeline.slot))
    assert published(pipeline) == [(0, 1), (0, 2)]
    assert "two_phase" not in daemon.log


def test_a_two_phase_slot_of_pgoutput_is_read_on_14(pipeline, db):
    if db.server.major != 14:
        pytest.skip("only this version's pgoutput ignores two_phase")
    db.sql(TABLE)
    make_two_phase_slot(pipeline)
    daemon = start(pipeline)
    db.psql(PREPARE.format(pipeline.slot))
    assert published(pipeline) == [(0, 2)]
    assert "two_phase" not in daemon.log


def test_a_stranger_that_holds_the_lock_is_named(pipeline, db):
    role = new_role(db)
    with hold_lock(db, find_lock_key(pipeline), role) as stranger:
        who = f"not walferry \\(pid {stranger.info.backend_pid}, user {role}, application 'reports'"
        status = json.loads(pipeline.command("status", "--json", expect=None).stdout)
        assert status["daemon"] == "down"
        assert re.search(who, pipeline.command("drop", "--yes", expect=1).stderr)
        daemon = pipeline.spawn("run")
        daemon.wait_for_log(f"warning: .*{who}", 15)
    daemon.wait_for_log("streaming from")
