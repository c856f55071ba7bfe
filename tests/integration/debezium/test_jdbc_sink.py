"""A database is copied into another by Debezium's JDBC sink, set up as the manual says."""

import json
import re

import pytest

from harness import wait_until
from harness.paths import ROOT
from support.formats import AVRO, losses, serve_metrics, start_in
from support.migrating import run, stale_names, verify

pytestmark = pytest.mark.slow

TABLES = """
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE varied (id bigserial PRIMARY KEY, small smallint, flag bool, ratio float8,
        total numeric(12,2) NOT NULL, free numeric, body text, blob bytea, token uuid, doc jsonb,
        day date, at timestamptz, plain timestamp, clock time, mood mood, tags text[],
        fallback int DEFAULT 3);
    ALTER TABLE varied ALTER body SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL;
    CREATE TABLE pair (day date, code text, n int, PRIMARY KEY (day, code));
    CREATE TABLE tokens (id uuid PRIMARY KEY, v text);
    CREATE TABLE swapped (id numeric(6,1) PRIMARY KEY, v text);
    INSERT INTO swapped SELECT n / 2.0, 'old' FROM generate_series(1, 10) AS n"""

ROUND = r"""
    INSERT INTO varied (small, flag, ratio, total, free, body, blob, token, doc, day, at, plain,
                        clock, mood, tags)
        SELECT n, n % 2 = 0, n / 7.0, n * -1.25, n / 8.0, 'é😀' || repeat('x', n * 100), '\x00ff',
            gen_random_uuid(), jsonb_build_object('n', repeat('j', n * 100)), date '2026-01-01' + n,
            now(), now(), localtime, 'glad', ARRAY['a b', n::text]
        FROM generate_series(1, 40) AS n;
    INSERT INTO varied (total, fallback) VALUES (0, NULL);
    UPDATE varied SET total = total + 1, flag = NULL WHERE id % 3 = 0;
    DELETE FROM varied WHERE id % 11 = 0;
    INSERT INTO pair SELECT date '2026-01-01' + n, gen_random_uuid(), n
        FROM generate_series(1, 9) AS n;
    UPDATE pair SET day = day + 100 WHERE n = 1; DELETE FROM pair WHERE n = 2;
    INSERT INTO tokens VALUES (gen_random_uuid(), 'v'); UPDATE tokens SET v = v || '+'"""

SWAP = """BEGIN; CREATE TABLE spare (LIKE swapped INCLUDING ALL);
          INSERT INTO spare SELECT n, 'new' FROM generate_series(4, 8) AS n;
          DROP TABLE swapped; ALTER TABLE spare RENAME TO swapped; COMMIT"""


def recipe(pipeline):
    """The sink's settings in the manual, less those of the database and the converters."""
    page = (ROOT / "docs/guides/feeding-a-sink.md").read_text()
    settings = json.loads(re.search(r"^```json\n(.*?)^```", page, re.M | re.S)[1])
    own = {k: v for k, v in settings.items() if not re.match("connection|key.conv|value.conv", k)}
    return own | {"topics.regex": settings["topics.regex"].replace("shop", pipeline.prefix)}


def rows(db, table):
    """As JSON, so that the sink's choice of types does not matter."""
    query = f"SELECT to_jsonb(t) AS r FROM {table} AS t"
    return sorted((row["r"] for row in db.rows(query)), key=lambda r: json.dumps(r, sort_keys=True))


@pytest.fixture
def copy(worker, pipeline, new_database, cleanup):
    """`copy(converters)` starts the sink, and returns a function that waits for equal tables."""

    def start_sink(converters):
        target = new_database()
        sink = worker.add_jdbc_sink(target, pipeline.prefix, recipe(pipeline) | converters)
        cleanup.callback(sink.delete)

        def await_equal(table, expected):
            def found():
                sink.require_healthy()
                return (
                    rows(target, table) if target.value("SELECT to_regclass(%s)", [table]) else None
                )

            try:
                wait_until(lambda: found() == expected, f"the copy of {table}", 90)
            except TimeoutError:
                assert found() == expected

        return await_equal

    return start_sink


def test_a_database_arrives_whole(pipeline, registry, copy):
    pipeline.db.sql(TABLES)
    pipeline.db.psql(ROUND)
    serve_metrics(pipeline)
    settings = {
        "sink__partitions": 3,
        "source__refetch_unchanged": "on",
        "source__exclude_tables": "spare",
    }
    daemon = start_in(pipeline, AVRO, registry, **settings)
    for subject in registry.subjects(pipeline.prefix):
        registry.set_compatibility(subject, "BACKWARD")
    await_equal = copy(registry.converter_settings())

    for migration in ("SELECT", "ALTER TABLE varied ADD later text DEFAULT 'filled'", SWAP):
        pipeline.db.psql(ROUND)
        pipeline.db.psql(migration)
        daemon.kill()
        pipeline.db.psql(ROUND)
        daemon = pipeline.start()
    pipeline.wait()
    assert stale_names(pipeline) == ["public.swapped"]
    verify(pipeline, "--repair")
    run(pipeline, "INSERT INTO varied (id, total, body) VALUES (-1, 1, repeat('x', 2000000))")

    assert losses(pipeline) == {"shortened": 1}
    assert re.search(
        r'column "body" of table "public"."varied" is left out.* key \[-1\]', daemon.log
    )
    for table in ("varied", "pair", "tokens", "swapped"):
        expected = rows(pipeline.db, table)
        for row in expected:
            if row.get("id") == -1:
                row["body"] = "__debezium_unavailable_value"
        await_equal(table, expected)


@pytest.mark.parametrize("name", ["debezium", AVRO])
def test_the_sink_outlives_every_header(pipeline, registry, copy, name):
    pipeline.db.sql("""CREATE TABLE t (id int, code text, body jsonb, n numeric(5,2), grid int[],
                                       PRIMARY KEY (id, code))""")
    start_in(pipeline, name, registry if name == AVRO else None)
    run(
        pipeline,
        """INSERT INTO t VALUES (1, 'a', to_jsonb(repeat('x', 2000000)), 'NaN',
               '{{1,2},{300000,4}}');
                     DELETE FROM t; INSERT INTO t VALUES (2, 'b'); UPDATE t SET id = 3""",
    )
    copy(registry.converter_settings() if name == AVRO else {})("t", rows(pipeline.db, "t"))
