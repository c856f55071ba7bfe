"""The daemon and the plugin of 0.1.0, built from the repository, each beside today's other half."""

import os
import subprocess

import pytest

from harness import Installation, Postgres
from harness.paths import ROOT
from harness.process import run
from support import hiding, migrating
from support.copying import await_op, copied_rows, fill, stored_copy
from support.debezium_cases import create_type_tables, fill_type_tables, parse

RELEASE = "6492797"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def released(module_scratch):
    known = subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT, check=False)
    if known.returncode != 0:
        pytest.skip("needs the repository's history")
    tree = module_scratch / "0.1.0"
    tree.mkdir()
    run(["git", "archive", "-o", tree / "tree.tar", RELEASE], cwd=ROOT)
    run(["tar", "xf", "tree.tar"], cwd=tree)
    return tree


@pytest.fixture(scope="module")
def released_daemon(released):
    run(["make", "-j2", "daemon", "CFLAGS=-O0"], cwd=released, env={"PATH": os.environ["PATH"]})
    return str(released / "build" / "walferry")


def schemas_and_rows(pipeline):
    """Publish every type as a copy and as changes, and return all that does not depend on time."""
    pipeline.settings |= {"sink.format": "debezium", "snapshot.mode": "initial"}
    create_type_tables(pipeline.db)
    fill_type_tables(pipeline.db, 100)
    pipeline.start()
    pipeline.wait()
    fill_type_tables(pipeline.db, 200)
    pipeline.db.psql("ANALYZE; UPDATE required SET id = id + 1; DELETE FROM nullable")
    pipeline.wait()

    def lasting(data):
        return data and parse(data.replace(pipeline.prefix.encode(), b"prefix"))

    found = []
    for table in ("nullable", "required"):
        for record in pipeline.kafka.read(pipeline.topic(table)):
            value = lasting(record.value)
            rows = value and [value["payload"][part] for part in ("op", "before", "after")]
            found.append((lasting(record.key), value and value["schema"], rows, record.headers))
    assert {rows[0] for _, _, rows, _ in found if rows} == {"r", "c", "d"}
    return found


@pytest.fixture
def released_server(released, scratch, cleanup, monkeypatch):
    monkeypatch.delenv("BUILD", raising=False)
    installation = Installation(scratch / "installation")
    installation.install_plugin(released)
    return cleanup.enter_context(Postgres.create(installation, scratch / "postgres"))


def test_todays_daemon_reads_the_released_plugin(released_server, pipeline, new_pipeline):
    assert schemas_and_rows(new_pipeline(released_server.admin)) == schemas_and_rows(pipeline)


@pytest.mark.timeout(600)
def test_the_released_daemon_reads_todays_plugin(
    released_daemon, pipeline, new_pipeline, new_database, monkeypatch
):
    expected = schemas_and_rows(pipeline)
    monkeypatch.setenv("WALFERRY_BIN", released_daemon)
    assert schemas_and_rows(new_pipeline(new_database())) == expected


@pytest.mark.timeout(600)
def test_a_copy_that_the_released_daemon_began_goes_on(released_daemon, pipeline, db, monkeypatch):
    fill(db, 20_000)
    pipeline.settings["snapshot.mode"] = "initial"
    with monkeypatch.context() as patch:
        patch.setenv("WALFERRY_BIN", released_daemon)
        daemon = pipeline.spawn("run", "--set", "snapshot.max_rate=8kB")
        await_op(pipeline, "item", "read")
        daemon.kill()
    assert 0 < stored_copy(pipeline, "item").rows < 20_000
    pipeline.spawn("run", "--set", "snapshot.chunk_size=8kB")
    assert sorted(row["id"] for row in copied_rows(pipeline, "item")) == list(range(1, 20_001))


@pytest.mark.timeout(600)
def test_a_publication_that_the_release_ignored_drops_no_table(
    released_daemon, pipeline, db, monkeypatch
):
    db.psql(migrating.ITEM + migrating.LOG + "CREATE PUBLICATION shop FOR TABLE item")
    with monkeypatch.context() as patch:
        patch.setenv("WALFERRY_BIN", released_daemon)
        migrating.start(pipeline, source__publication="shop").stop()
    assert "remove the setting to go on as before" in pipeline.command("run", expect=2).stderr
    migrating.start(pipeline, source__exclude_tables="public.log")


@pytest.mark.parametrize("setting", ["source.include_columns", "source.publication"])
def test_the_released_plugin_is_refused_what_it_cannot_hide(released_server, new_pipeline, setting):
    pipeline = new_pipeline(released_server.admin)
    pipeline.db.psql(migrating.ITEM + "CREATE PUBLICATION v FOR TABLE item")
    pipeline.settings[setting] = "v"
    assert setting in pipeline.command("run", expect=2).stderr


def test_a_rule_follows_a_rename_through_the_released_plugin(released_server, new_pipeline):
    pipeline = new_pipeline(released_server.admin)
    pipeline.db.psql(hiding.CARD)
    migrating.start(pipeline, source__exclude_columns="card.pin")
    migrating.run(pipeline, "ALTER TABLE card RENAME pin TO code; UPDATE card SET owner = 'bob'")
    assert hiding.leaks(pipeline) == []
    migrating.assert_right(pipeline, "card", "SELECT id, owner FROM card")


def test_migrations_are_followed_through_the_released_plugin(released_server, new_pipeline):
    pipeline = new_pipeline(released_server.admin)
    pipeline.db.psql(migrating.ITEM + migrating.LOG)
    daemon = migrating.start(pipeline)
    assert "too old to report DDL" in daemon.log
    migrating.run(pipeline, migrating.SWAP + "ALTER TABLE log ADD n int DEFAULT 7")
    migrating.assert_right(pipeline, "item")
    migrating.assert_right(pipeline, "log")
    assert migrating.stale(pipeline) == []


@pytest.mark.timeout(600)
@migrating.either_plugin
def test_a_pipeline_that_the_release_began_is_only_marked(
    released_daemon, pipeline, db, monkeypatch, plugin
):
    db.psql(migrating.ITEM)
    with monkeypatch.context() as patch:
        patch.setenv("WALFERRY_BIN", released_daemon)
        migrating.start(pipeline, plugin).stop()
    before = migrating.ops(pipeline, "item")
    daemon = migrating.start(pipeline, plugin)
    assert migrating.stale(pipeline) == []
    migrating.run(pipeline, "ALTER TABLE item ALTER id TYPE int USING id + 10")
    assert migrating.stale_names(pipeline) == ["public.item"]
    assert migrating.ops(pipeline, "item") == before
    migrating.restart(pipeline, daemon, snapshot__heal_limit="1GB")
    migrating.assert_right(pipeline, "item")
