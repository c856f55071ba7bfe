"""The plugin as it is built for PostgreSQL 19, where it asks for no rows of a table's rewrite."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from harness import Database, Installation, Pipeline, Postgres
from support.migrating import ITEM, LOG, assert_right, copies, run, stale, start

pytestmark = pytest.mark.slow

REWRITES = {
    "a column": ("item", "ALTER TABLE item ALTER v TYPE text USING upper(v);"),
    "the key": ("item", "ALTER TABLE item ALTER id TYPE int USING id + 10;"),
    "a volatile default": ("item", "ALTER TABLE item ADD r int DEFAULT random() * 1000;"),
    "each leaf": ("log", "ALTER TABLE log ALTER v TYPE text USING upper(v);"),
    "among rows": (
        "item",
        """BEGIN; INSERT INTO item VALUES (3, 'c'); ALTER TABLE item ALTER id TYPE bigint;
           INSERT INTO item VALUES (4, 'd'); ALTER TABLE item ALTER v TYPE text USING upper(v);
           INSERT INTO item VALUES (5, 'e'); COMMIT;""",
    ),
}


@pytest.fixture(scope="module")
def server(module_scratch: Path) -> Iterator[Postgres]:
    installation = Installation(module_scratch / "installation")
    flags = os.environ.get("PLUGIN_CFLAGS", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILD", str(module_scratch / "build"))
        patch.setenv("PLUGIN_CFLAGS", f"{flags} -DCOMPAT_RECEIVES_REWRITES=false")
        installation.install_plugin()
    with Postgres.create(installation, module_scratch / "postgres") as running:
        yield running


@pytest.fixture
def started(server: Postgres, new_pipeline: Callable[[Database], Pipeline]) -> Pipeline:
    pipeline = new_pipeline(server.create_database())
    pipeline.db.psql(ITEM + LOG)
    start(pipeline)
    return pipeline


@pytest.mark.parametrize("what", REWRITES)
def test_a_rewrite_is_healed(started: Pipeline, what: str) -> None:
    table, script = REWRITES[what]
    run(started, script)
    assert {record.op for record in started.kafka.read(f"{started.prefix}-schemas")} == {"schema"}
    assert stale(started) == []
    assert_right(started, table)


def test_a_new_file_alone_causes_no_copy(started: Pipeline) -> None:
    run(
        started,
        """VACUUM FULL item; CLUSTER item USING item_pkey; ALTER TABLE item ALTER id TYPE bigint;
           BEGIN; TRUNCATE item; INSERT INTO item VALUES (3, 'c'); COMMIT;""",
    )
    assert (copies(started, "item"), stale(started)) == (1, [])
    assert_right(started, "item")
