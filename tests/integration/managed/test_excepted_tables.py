"""FOR ALL TABLES EXCEPT of PostgreSQL 19, as the rows that it leaves in the catalog.

Each exception is a row of pg_publication_rel. An older pgoutput ignores those and sends the table
anyway, so with it nothing here writes to a table while that is an exception.
"""

import pytest

from harness import Pipeline
from support.doctor import find
from support.migrating import ITEM, LOG, assert_right, either_plugin, mend, ops, run, stale, start

TABLES = f"""{ITEM} {LOG} CREATE TABLE kept (id int PRIMARY KEY); INSERT INTO kept VALUES (1);
             CREATE PUBLICATION most FOR ALL TABLES;"""
WRITES = "DELETE FROM item WHERE id = 1; INSERT INTO log VALUES (3, 5, 'c');"
LIFT = "DELETE FROM pg_publication_rel;"


def make_exceptions(*tables: str) -> str:
    return "".join(
        f"""INSERT INTO pg_publication_rel (oid, prpubid, prrelid)
            SELECT '{table}'::regclass, oid, '{table}'::regclass FROM pg_publication;"""
        for table in tables
    )


@either_plugin
def test_an_exception_is_not_published_until_it_is_lifted(pipeline: Pipeline, plugin: str) -> None:
    pipeline.db.psql(TABLES + make_exceptions("item", "log"))
    daemon = start(pipeline, plugin, source__publication="most")
    run(pipeline, "INSERT INTO kept VALUES (2);" + (WRITES if plugin == "walferry" else ""))
    assert_right(pipeline, "kept")
    assert ops(pipeline, "item") == ops(pipeline, "log") == []

    daemon.stop()
    pipeline.db.psql(LIFT)
    start(pipeline, plugin)
    assert stale(pipeline) == []
    assert_right(pipeline, "item")
    assert_right(pipeline, "log")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["initial", "never"])
def test_changes_that_an_exception_hid_are_not_missed(pipeline: Pipeline, mode: str) -> None:
    pipeline.db.psql(TABLES)
    start(pipeline, source__publication="most").stop()
    start(pipeline, snapshot__mode=mode)
    run(pipeline, f"{make_exceptions('item', 'log')} {WRITES} -- settle\n {LIFT}")
    assert bool(stale(pipeline)) == (mode == "never")
    mend(pipeline)
    assert_right(pipeline, "item")
    assert_right(pipeline, "log")


@pytest.mark.slow
def test_an_exception_that_takes_a_published_name_is_marked(pipeline: Pipeline) -> None:
    pipeline.db.psql(TABLES + make_exceptions("item"))
    start(pipeline, source__publication="most")
    run(pipeline, "BEGIN; DROP TABLE kept; ALTER TABLE item RENAME TO kept; COMMIT;")
    assert ["an exception" in mark["cause"] for mark in stale(pipeline)] == [True]
    run(pipeline, LIFT)
    assert stale(pipeline) == []
    assert_right(pipeline, "kept")


def test_a_table_that_is_asked_for_by_name_is_reported(pipeline: Pipeline) -> None:
    pipeline.db.psql(TABLES + make_exceptions("item"))
    pipeline.settings |= {"source.publication": "most", "source.tables": "item, kept"}
    finding = find(pipeline, "table-not-published", "warning")
    assert finding["problem"].endswith("public.item")
    assert finding["steps"] == []
