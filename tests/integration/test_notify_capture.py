"""What NOTIFY, pg_notify() and walferry.notify() write to WAL."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest
from notify_forms import END, FORMS, SETTINGS, SETUP, Heard, Listener, send_all

from harness import Database, Installation, Postgres

NATIVE, BYTEA = 1, 2


class Written(NamedTuple):
    flags: int
    channel: str
    payload: bytes
    pid: int


def watch(db: Database) -> Database:
    db.create_slot(db.name, "test_decoding")
    return db


def changes(db: Database) -> list[bytes]:
    """test_decoding's lines since the last call."""
    query = "SELECT data FROM pg_logical_slot_get_binary_changes(%s, NULL, NULL)"
    return [data for (data,) in db.sql(query, [db.name])]


def written(db: Database) -> list[Written]:
    """The notifications committed since the last call."""
    found = []
    for line in changes(db):
        if line.startswith(b"message: transactional: 1 prefix: walferry,"):
            content = line.split(b" content:", 1)[1]
            assert content[0] == 1
            channel, payload = content[6:].split(b"\0", 1)
            pid = int.from_bytes(content[2:6], "big")
            found.append(Written(content[1], channel.decode(), payload, pid))
    return found


def payloads(db: Database) -> list[str]:
    return [each.payload.decode() for each in written(db)]


@pytest.fixture(scope="module")
def preloaded(installation: Installation, session_scratch: Path) -> Iterator[Postgres]:
    """Other libraries' hooks are on both sides of ours."""
    libraries = {"shared_preload_libraries": "pg_stat_statements, walferry, auto_explain"}
    settings = {**SETTINGS, **libraries, "autovacuum": "off"}
    with Postgres.create(installation, session_scratch / "capture", settings) as server:
        yield server


@pytest.fixture
def bare(preloaded: Postgres) -> Iterator[Database]:
    """A database on that server, without the extension."""
    database = watch(preloaded.create_database())
    yield database
    preloaded.drop_database(database)


@pytest.fixture
def relaying(bare: Database) -> Database:
    bare.sql("CREATE EXTENSION walferry")
    return bare


def assert_forms_are_captured(db: Database) -> None:
    with Listener(db) as native:
        send_all(db)
        heard = native.until_end()
    assert [each.payload for each in heard] == [*(p for f in FORMS for p in f.payloads), END]
    found = written(db)
    assert [Heard(each.channel, each.payload.decode(), each.pid) for each in found] == heard
    assert {each.flags for each in found} == {NATIVE}


def test_every_form_equals_a_native_listener(relaying: Database) -> None:
    relaying.sql(SETUP)
    assert_forms_are_captured(relaying)
