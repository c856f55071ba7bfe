"""The walsender's socket is corked only for a moment, and only while WAL is waiting."""

import ctypes
import os
import socket
from pathlib import Path

import pytest

from harness import wait_until

PIDFD_GETFD = 438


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


def test_the_cork_goes_although_the_wal_behind_a_commit_brings_nothing(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE other (v text)")
    pipeline.settings["source.tables"] = "item"
    pipeline.command("init")
    db.sql("INSERT INTO item VALUES (1)")
    db.sql("INSERT INTO other SELECT repeat('x', 1000) FROM generate_series(1, 1000)")
    pipeline.start()
    pipeline.wait()
    with client_socket(db.slot(pipeline.slot)["active_pid"]) as sender:
        wait_until(lambda: not sender.getsockopt(socket.IPPROTO_TCP, socket.TCP_CORK), "no cork", 5)
    pipeline.assert_mirrors("item")
