"""The walsender's socket is corked only for a moment, and only while WAL is waiting."""

import ctypes
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest
from psycopg.pq import ExecStatus

from harness import Postgres, wait_until
from support.plugin_reader import Slot, parse

PIDFD_GETFD = 438
XLOG_DATA_HEADER = 25

TABLES = "CREATE TABLE item (id serial PRIMARY KEY); CREATE TABLE other (v text)"
BACKLOG = "INSERT INTO other SELECT repeat('x', 1000) FROM generate_series(1, 1000)"


def client_socket(pid):
    """A duplicate of a server process's TCP socket."""
    process = os.pidfd_open(pid)
    try:
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if not os.path.exists(link) or not link.is_socket():
                continue
            copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, process, int(link.name), 0)
            if copy < 0:
                pytest.skip("this user may not look at the server's sockets")
            found = socket.socket(fileno=copy)
            if (found.family, found.type) == (socket.AF_INET, socket.SOCK_STREAM):
                return found
            found.close()
    finally:
        os.close(process)
    raise AssertionError("the process has no TCP socket")


def is_corked(sender):
    return bool(sender.getsockopt(socket.IPPROTO_TCP, socket.TCP_CORK))


def start_stream(client, slot, options):
    command = f"START_REPLICATION SLOT {slot.name} LOGICAL 0/0 ({options})"
    client.pgconn.send_query(command.encode())
    assert client.pgconn.get_result().status == ExecStatus.COPY_BOTH


def next_frame(client):
    """Returns None once the stream has ended."""
    while True:
        size, data = client.pgconn.get_copy_data(0)
        if size < 0:
            return None
        if data[0] == ord("w"):
            return parse(bytes(data[XLOG_DATA_HEADER:]))


@pytest.fixture(scope="module")
def quiet_db(installation, module_scratch):
    """A database on a server that writes no WAL but the test's."""
    with Postgres.create(installation, module_scratch / "quiet", {"autovacuum": "off"}) as server:
        server.admin.sql(f"{TABLES}; CREATE EXTENSION walferry")
        yield server.admin


def test_the_cork_goes_although_the_wal_behind_a_commit_brings_nothing(pipeline, db):
    db.sql(TABLES)
    pipeline.settings["source.tables"] = "item"
    pipeline.command("init")
    db.sql("INSERT INTO item VALUES (1)")
    db.sql(BACKLOG)
    pipeline.start()
    pipeline.wait()
    with client_socket(db.slot(pipeline.slot)["active_pid"]) as sender:
        wait_until(lambda: not is_corked(sender), "no cork", 5)
    pipeline.assert_mirrors("item")


@pytest.mark.parametrize("has_backlog", [False, True], ids=["alone", "in a backlog"])
@pytest.mark.parametrize(
    "statement",
    ["INSERT INTO item DEFAULT VALUES", "SELECT walferry.notify('jobs', '7')"],
    ids=["commit", "notification"],
)
def test_only_a_backlog_is_corked(quiet_db, statement, has_backlog):
    """The plugin's own cork is too brief to be seen, but its removal takes ours out with it.

    While ours stays, the kernel sends each frame after 200 ms.
    """
    slot = Slot(quiet_db)
    quiet_db.sql(statement)
    if has_backlog:
        quiet_db.sql(BACKLOG)
    client = quiet_db.connect(replication="database")
    with closing(client), client_socket(client.info.backend_pid) as sender:
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        start_stream(client, slot, "tables 'item', notify_channels 'jobs'")
        assert next_frame(client).HasField("commit")
        if has_backlog:
            wait_until(lambda: not is_corked(sender), "the plugin to remove the cork")
        else:
            # The walsender has served any timer of the first frame before it sends a second.
            quiet_db.sql(statement)
            assert next_frame(client).HasField("commit")
            assert is_corked(sender)


def test_an_error_leaves_no_cork_for_the_next_command(db):
    """An error cancels the server's timers. Here it comes right after a frame of a backlog."""
    db.sql(f"{TABLES}; CREATE TABLE refused (secret int PRIMARY KEY)")
    slot = Slot(db)
    db.sql("""DO $$ BEGIN
                  FOR i IN 1..50 LOOP INSERT INTO item DEFAULT VALUES; COMMIT; END LOOP;
                  INSERT INTO refused VALUES (1);
              END $$""")
    db.sql(BACKLOG)
    client = db.connect(replication="database")
    with closing(client), client_socket(client.info.backend_pid) as sender:
        for _ in range(12):  # A process has only ten timers to give out.
            start_stream(client, slot, "exclude_columns 'secret'")
            assert sum(1 for _ in iter(lambda: next_frame(client), None)) == 50
            (result,) = iter(client.pgconn.get_result, None)
            assert b"matches key column" in result.error_message
            assert not is_corked(sender)
