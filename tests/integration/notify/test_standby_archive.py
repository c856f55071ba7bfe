"""LISTEN on a standby that takes its WAL from an archive."""

import shlex
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import Database, Postgres
from harness.installation import give_to_server_user
from harness.postgres import Settings
from harness.wait import wait_until
from support.notify_forms import END, Listener
from support.standby_pair import (
    PRIMARY,
    STANDBY,
    Pair,
    heard,
    heard_until_disconnected,
    next_payload,
    stopped,
    worker_stalled,
    workers,
)

RESTORING: Settings = {
    **STANDBY,
    "wal_retrieve_retry_interval": "100ms",
    "max_standby_archive_delay": -1,
}


@pytest.fixture
def pair(new_postgres: Callable[..., Postgres], scratch: Path) -> Pair:
    """The standby streams, and falls back on the archive."""
    folder = scratch / "archive"
    folder.mkdir()
    give_to_server_user(folder)
    archive = shlex.quote(str(folder))
    primary = new_postgres(
        {
            **PRIMARY,
            "archive_mode": "on",
            "archive_command": f"cp %p {archive}/%f.new && mv {archive}/%f.new {archive}/%f",
            "restore_command": f"cp {archive}/%f %p 2>/dev/null",
        }
    )
    return Pair.create(primary, new_postgres(RESTORING, standby_of=primary))


def stop_streaming(standby: Postgres) -> None:
    standby.configure({"primary_conninfo": ""})
    stopped = "SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'walreceiver'"
    wait_until(lambda: standby.admin.value(stopped), "streaming to stop")


def current_segment(pair: Pair) -> Path:
    """The standby's copy of the file that the primary is writing."""
    name = pair.primary.value("SELECT pg_walfile_name(pg_current_wal_insert_lsn())")
    return pair.standby.server.data / "pg_wal" / name


def assert_worker_was_undisturbed(standby: Postgres) -> None:
    assert "walferry could not" not in standby.log_path.read_text()
    assert len(workers(standby)) == 1


def test_a_streamed_segment_is_replaced_from_the_archive(pair: Pair) -> None:
    with Listener(pair.standby) as listener:
        pair.notify("streamed")
        assert next_payload(listener) == "streamed"
        stop_streaming(pair.standby.server)
        pair.notify("restored", END)
        pair.primary.sql("SELECT pg_switch_wal()")
        assert heard(listener) == ["restored"]
    assert_worker_was_undisturbed(pair.standby.server)


@pytest.mark.parametrize("old_segment", ["absent", "incomplete"])
def test_a_delayed_standby_follows_a_failover(
    pair: Pair, new_postgres: Callable[..., Postgres], old_segment: str
) -> None:
    """Replay reads the old timeline's last records from the new timeline's first file."""
    primary, standby = pair.primary.server, pair.standby.server
    heir = Pair(pair.primary, Database(new_postgres(standby_of=primary), pair.primary.name))
    promoted = Pair(heir.standby, heir.standby)
    pair.primary.sql("CREATE TABLE gate ()")
    pair.catch_up()
    stop_streaming(standby)
    if old_segment == "absent":
        pair.primary.sql("SELECT pg_switch_wal()")

    with Listener(pair.standby) as listener:
        # A lock delays replay at a chosen record, which recovery_min_apply_delay cannot.
        with pair.standby.connect(autocommit=False) as delay:
            delay.execute("SELECT FROM gate")
            pair.notify("before the delay")
            pair.primary.sql("DROP TABLE gate")
            pair.notify("after the delay")
            heir.catch_up()
            archived = "SELECT count(*) = 0 FROM pg_ls_archive_statusdir() WHERE name ~ 'ready$'"
            wait_until(lambda: pair.primary.value(archived), "whole segments to be archived")
            primary.crash()
            heir.standby.server.promote()
            promoted.notify("new timeline", END)
            promoted.primary.sql("SELECT pg_switch_wal()")
            assert next_payload(listener) == "before the delay"
        assert heard(listener) == ["after the delay", "new timeline"]
    assert_worker_was_undisturbed(standby)


def test_an_idle_worker_keeps_no_segment_open(pair: Pair) -> None:
    with Listener(pair.standby) as listener:
        pair.notify(END)
        assert heard(listener) == []
    descriptors = Path(f"/proc/{workers(pair.standby.server)[-1]}/fd")
    wait_until(
        lambda: all("pg_wal" not in each.resolve().parts for each in descriptors.iterdir()),
        "the worker to close its segment",
        timeout=10,
    )


def test_a_segment_is_missing_for_a_moment(pair: Pair) -> None:
    """Replay removes a segment before it puts the archive's copy in its place."""
    standby = pair.standby.server
    assert standby.process
    standby.configure({"log_min_messages": "debug1"})
    with Listener(pair.standby) as listener:
        pair.notify("first")
        assert next_payload(listener) == "first"
        with worker_stalled(standby):
            pair.notify("second", END)
            segment = current_segment(pair)
            pair.catch_up()
            aside = segment.rename(segment.with_name("aside"))
        standby.process.wait_for_log("walferry waits for the WAL")
        aside.rename(segment)
        assert heard(listener) == ["second"]
    assert_worker_was_undisturbed(standby)


def test_a_listener_that_delivers_before_it_is_woken_stays_connected(pair: Pair) -> None:
    """Much DDL makes an idle session catch up, in a transaction that no flush follows.

    The missing segment keeps the worker between storing a notification and waking its listeners.
    The server asks one session at a time to catch up, so there is enough DDL to reach them all.
    """
    standby = pair.standby.server
    assert standby.process
    standby.configure({"log_min_messages": "debug1"})
    with Listener(pair.standby) as listener:
        pair.notify("first")
        assert next_payload(listener) == "first"
        with stopped(listener.connection.info.backend_pid):
            with worker_stalled(standby):
                pair.notify("second")
                pair.catch_up()
                pair.primary.sql("SELECT pg_switch_wal()")
                pair.primary.sql("".join(f"CREATE TABLE t{n} (a int);" for n in range(300)))
                segment = current_segment(pair)
                pair.catch_up()
                aside = segment.rename(segment.with_name("aside"))
            standby.process.wait_for_log("walferry waits for the WAL")
        assert next_payload(listener) == "second"
        aside.rename(segment)
        pair.notify("third", END)
        assert heard(listener) == ["third"]


@pytest.mark.slow
def test_a_lost_segment_is_not_blamed_on_recycling(pair: Pair) -> None:
    standby = pair.standby.server
    with Listener(pair.standby) as listener:
        with worker_stalled(standby):
            pair.notify("missed")
            segment = current_segment(pair)
            pair.primary.sql("SELECT pg_switch_wal()")
            pair.catch_up()
            segment.unlink()
        assert heard_until_disconnected(listener, "may have missed notifications") == []
    log = standby.log_path.read_text()
    assert f'could not open file "pg_wal/{segment.name}"' in log
    assert "wal_keep_size" not in log
