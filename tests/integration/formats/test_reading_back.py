"""`tail`, `verify` and `verify --repair` under the typed formats."""

import json

import pytest

from support.formats import AVRO, TYPED, start_in, use
from support.migrating import LOG, run, start, verify

SETUPS = {
    "bare": (TYPED, False, {}),
    "framed": (TYPED, True, {}),
    "avro": (AVRO, True, {}),
    "flat avro": (AVRO, True, {"sink__flatten": "on", "sink__flat_fields": "op,lsn"}),
    "avro by root": (AVRO, True, {"sink__leaves_under_root": "on", "sink__decimals": "string"}),
}

TABLES = f"""{LOG}
    CREATE TABLE "odd é" ("the key" numeric(5,1), at timestamptz, "a b" text, ints int[], r real,
                          y bytea, PRIMARY KEY ("the key", at));
    ALTER TABLE "odd é" ALTER "a b" SET STORAGE EXTERNAL;
    INSERT INTO "odd é" SELECT n, '2026-01-02Z', repeat('x', 3000), ARRAY[n, NULL], 0.1, '\\x00'
        FROM generate_series(1, 5) AS n;
    INSERT INTO "odd é" VALUES ('NaN', 'infinity'), (0, 'infinity');
    CREATE TABLE keyless (n int); ALTER TABLE keyless REPLICA IDENTITY FULL;"""
CHANGES = """UPDATE "odd é" SET r = 2 WHERE "the key" < 3; DELETE FROM "odd é" WHERE "the key" = 5;
             INSERT INTO keyless VALUES (1), (1); UPDATE log SET day = 12 WHERE id = 1;
             INSERT INTO log VALUES (3, 3, repeat('x', 2000000))"""


@pytest.mark.parametrize("setup", SETUPS)
def test_verify_finds_and_repairs_what_was_missed(pipeline, registry, setup):
    name, is_framed, settings = SETUPS[setup]
    pipeline.db.sql(TABLES)
    daemon = start_in(
        pipeline,
        name,
        registry if is_framed else None,
        sink__partitions=3,
        snapshot__heal_limit=0,
        **settings,
    )
    run(pipeline, CHANGES)
    subjects = {
        subject: registry.versions(subject) for subject in registry.subjects(pipeline.prefix)
    }
    verify(pipeline)

    daemon.stop()
    pipeline.db.psql("""UPDATE "odd é" SET "a b" = 'missed' WHERE "the key" IN (1, 'NaN');
                        DELETE FROM "odd é" WHERE "the key" = 2;
                        INSERT INTO "odd é" VALUES (7, '2026-01-02Z')""")
    pipeline.command(
        "position set", "--yes", "--lsn", pipeline.db.value("SELECT pg_current_wal_lsn()::text")
    )
    pipeline.start()
    report = verify(pipeline, expect=1)["odd é"]
    assert [report[kind] for kind in ("missing", "extra", "different")] == [1, 1, 2]
    assert subjects == {s: registry.versions(s) for s in registry.subjects(pipeline.prefix)}
    verify(pipeline, "--repair")
    verify(pipeline)


def comparable(line):
    for name in (
        "topic",
        "commit_time",
        "ordinal",
        "commit_lsn",
        "ts_ms",
        "ts_us",
        "ts_ns",
        "source",
    ):
        line.pop(name, None)
    return json.dumps(line, sort_keys=True)


@pytest.mark.parametrize(
    ("name", "settings"),
    [(TYPED, {}), (AVRO, {"sink__format": "debezium", "sink__schema_wrapper": "off"})],
)
def test_tail_prints_what_it_does_for_the_plain_format(
    pipeline, new_pipeline, registry, name, settings
):
    pipeline.db.sql("""CREATE TABLE t (id int, at timestamptz, v text, ns float8[], d date, u uuid,
                                       PRIMARY KEY (at, id));
                       ALTER TABLE t ALTER v SET STORAGE EXTERNAL""")
    plain = new_pipeline(pipeline.db)
    start(plain, source__message_prefixes="box", **settings)
    start_in(pipeline, name, registry, source__message_prefixes="box")
    run(
        pipeline,
        """INSERT INTO t VALUES (1, '2026-01-02Z', repeat('é', 3000), '{1.5,NaN}', 'infinity'),
                                (2, '1969-01-02 03:04:05.6Z', repeat('x', 2000000), '{}', NULL);
           UPDATE t SET u = gen_random_uuid() WHERE id = 1; UPDATE t SET id = 3 WHERE id = 1;
           SELECT pg_logical_emit_message(true, 'box', 'hi'); TRUNCATE t""",
    )
    plain.wait()

    ours, theirs = (sorted(map(comparable, p.tail("--tombstones"))) for p in (pipeline, plain))
    assert len(ours) >= 8
    assert ours == theirs


def test_a_running_tail_learns_of_new_fields(pipeline):
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    start_in(pipeline, TYPED)
    tail = pipeline.spawn("tail", "--from-beginning")
    tail.wait_for_output(3)
    run(pipeline, "ALTER TABLE t ADD v text; INSERT INTO t VALUES (2, 'new')")
    assert tail.wait_for_output(4)[-1]["after"] == {"id": 2, "v": "new"}


@pytest.mark.parametrize("name", [TYPED, AVRO])
def test_other_settings_than_the_daemons_are_an_error(pipeline, registry, name):
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    start_in(pipeline, name, registry)
    use(pipeline, "protobuf")
    done = pipeline.command("tail", "--from-beginning", "--exit", expect=1)
    assert "give the daemon's settings if it has a typed format" in done.stderr
    use(pipeline, AVRO if name == TYPED else TYPED)
    assert "check sink.format" in pipeline.command("verify", expect=1).stderr
