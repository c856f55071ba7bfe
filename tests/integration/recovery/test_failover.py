"""Decoding from a standby, and following a failover slot to a new primary."""

import pytest

from harness import wait_until
from harness.ports import HOST
from support.recovery import (
    TABLE,
    assert_refuses,
    assert_stops,
    begin,
    follow,
    insert,
    move_to,
    position,
    published,
)
from support.transports import each_transport

LOG_SNAPSHOT = "SELECT pg_log_standby_snapshot()"


def detach(standby):
    """End replication, as a broken network would."""
    standby.configure({"primary_conninfo": ""})
    receivers = "SELECT count(*) = 0 FROM pg_stat_wal_receiver"
    wait_until(lambda: standby.admin.value(receivers), "the standby to stop receiving")


def stream_from(standby, primary, pipeline):
    daemon = pipeline.spawn("run")

    def streaming():
        daemon.require_running()
        primary.admin.sql(LOG_SNAPSHOT)
        return "streaming from" in daemon.log

    wait_until(streaming, "a slot on the standby")
    insert(primary.admin, 1)
    standby.catch_up_with(primary)
    pipeline.wait()
    return daemon


@pytest.mark.newer_server(16)
@each_transport
def test_a_standby_is_decoded_across_its_promotion(new_postgres, new_pipeline, transport):
    primary = new_postgres()
    primary.admin.sql(TABLE)
    standby = new_postgres({"hot_standby_feedback": "on"}, standby_of=primary)
    pipeline = new_pipeline(standby.admin)
    pipeline.settings |= {"source.transport": transport, "sink.partitions": 1}
    daemon = stream_from(standby, primary, pipeline)

    insert(primary.admin, *range(2, 100))
    standby.catch_up_with(primary)
    primary.crash()
    standby.promote()
    insert(standby.admin, *range(100, 200))
    pipeline.wait()
    assert position(pipeline)["timeline"] == 2
    standby.restart("immediate")  # the stored timeline and position must pass the guards
    insert(standby.admin, 200)
    assert published(pipeline) == [(0, id_) for id_ in range(1, 201)]
    daemon.stop()


@pytest.mark.newer_server(16)
def test_a_standbys_slot_that_the_primary_vacuums_away(new_postgres, new_pipeline):
    primary = new_postgres()
    primary.admin.sql(TABLE)
    standby = new_postgres({"hot_standby_feedback": "off"}, standby_of=primary)
    pipeline = new_pipeline(standby.admin)
    daemon = stream_from(standby, primary, pipeline)
    daemon.freeze()
    primary.admin.psql("CREATE TABLE gone (); DROP TABLE gone; VACUUM pg_class;")
    wait_until(lambda: standby.admin.slot(pipeline.slot)["conflicting"], "the conflict")
    daemon.thaw()
    assert "hot_standby_feedback" in assert_stops(daemon, "The slot was invalidated")


@pytest.fixture
def pair(new_postgres, new_pipeline, transport):
    """A primary, a standby with a copy of the slot, and a running pipeline that knows both."""
    primary = new_postgres()
    standby = new_postgres({"hot_standby_feedback": "on"}, standby_of=primary)
    pipeline = new_pipeline(primary.admin)
    pipeline.settings["source.failover"] = "on"
    pipeline.dsn = primary.admin.dsn_with(
        host=f"{HOST},{HOST}", port=f"{standby.port},{primary.port}", target_session_attrs="primary"
    )
    daemon = begin(pipeline, transport)
    standby.catch_up_with(primary)
    standby.configure({"sync_replication_slots": "on"})

    def synced():
        primary.admin.sql(LOG_SNAPSHOT)
        slot = standby.admin.slot(pipeline.slot)
        return slot and slot["synced"] and not slot["temporary"]

    wait_until(synced, "the standby to keep the slot")
    return primary, standby, pipeline, daemon


@pytest.mark.newer_server(17)
@each_transport
def test_a_failover_loses_and_repeats_nothing(pair):
    primary, standby, pipeline, daemon = pair
    primary.configure({"synchronized_standby_slots": f"standby_{standby.port}"})
    insert(primary.admin, *range(2, 50))
    pipeline.wait()
    daemon.freeze()  # so that the new primary has changes that are not published yet
    insert(primary.admin, *range(50, 100))
    standby.catch_up_with(primary)
    detach(standby)
    insert(primary.admin, -1)  # the failover loses this one, so it must not get out
    daemon.thaw()
    held = "SELECT true FROM pg_stat_activity WHERE wait_event = 'WaitForStandbyConfirmation'"
    wait_until(lambda: primary.admin.value(held), "the primary to hold changes back")
    primary.crash()
    standby.promote()
    insert(standby.admin, *range(100, 150))
    assert published(pipeline) == [(0, id_) for id_ in range(1, 150)]
    assert position(pipeline)["timeline"] == 2
    daemon.stop()


@pytest.mark.newer_server(17)
@each_transport
def test_a_new_primary_that_lacks_what_was_published(pair):
    primary, standby, pipeline, daemon = pair
    standby.catch_up_with(primary)
    detach(standby)
    insert(primary.admin, 2)
    pipeline.wait()
    primary.crash()
    standby.promote()
    insert(standby.admin, 20)
    assert_stops(daemon, "The timeline has diverged")
    follow(pipeline, "The timeline has diverged")
    assert published(pipeline) == [(0, 1), (0, 2), (1, 20)]


@pytest.mark.slow
def test_an_ordinary_slot_does_not_survive_a_failover(new_postgres, new_pipeline):
    primary = new_postgres()
    standby = new_postgres(standby_of=primary)
    pipeline = new_pipeline(primary.admin)
    begin(pipeline).stop()
    standby.catch_up_with(primary)
    primary.crash()
    standby.promote()
    move_to(pipeline, standby)
    assert_refuses(pipeline, "The slot is missing")
    follow(pipeline, "The slot is missing")
    insert(standby.admin, 2)
    assert published(pipeline) == [(0, 1), (1, 2)]
