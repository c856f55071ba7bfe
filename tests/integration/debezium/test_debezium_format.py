"""Our records against those of a real Debezium, for the same changes."""

from collections.abc import Callable
from contextlib import ExitStack

import pytest

from harness import Database, Kafka, Pipeline, Topics
from harness.debezium import WITHOUT_SCHEMAS, Connect, through_json_converter
from harness.wait import wait_until
from support.debezium_cases import (
    DEFAULTS,
    KEYS,
    TOASTED,
    create_type_tables,
    fill_type_tables,
)
from support.debezium_comparing import by_topic, compare

pytestmark = pytest.mark.slow

PARTITIONS = 3

# The listed differences that these changes show. Each must turn up, and no other.
IN_ROWS = {
    "garbled/after/fallback: None but Debezium has 3",
    "garbled/after/grid: [1, 2, 3, 4] but Debezium has [None, None]",
    "garbled/headers: ['bounds', 'grid', 'n', 'span', 'v'] but Debezium has []",
}
IN_WRAPPERS = {
    f"{table}/schema/fields/{image}/fields/mood[]/items/optional: True but Debezium has False"
    for table in ("nullable", "required")
    for image in ("before", "after")
}


def create_tables(db: Database) -> None:
    create_type_tables(db)
    for table, (columns, _) in KEYS.items():
        db.sql(f"CREATE TABLE {table} ({columns})")
    toasted = ", ".join(f'"{name}" {name}' for name in TOASTED)
    db.sql(f"""
        CREATE TABLE defaults (id int PRIMARY KEY, {DEFAULTS});
        CREATE TABLE toasted (id int PRIMARY KEY, n int, {toasted});
        CREATE TABLE whole (id int PRIMARY KEY, note text);
        CREATE TABLE keyless (n int, note text);
        CREATE TABLE indexed (id int NOT NULL UNIQUE, note text);
        ALTER TABLE whole REPLICA IDENTITY FULL;
        ALTER TABLE keyless REPLICA IDENTITY FULL;
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key;
        CREATE TABLE "odd é-😀$" ("the é" int PRIMARY KEY);
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF parted FOR VALUES FROM (10) TO (20);
        CREATE TABLE garbled (id int PRIMARY KEY, fallback int DEFAULT 3, grid int[], bounds int[],
                              n numeric(5,2), v numeric, late timestamptz,
                              late3 timestamp(3), span interval);
        CREATE TABLE last (id int PRIMARY KEY)""")
    for name in TOASTED:
        db.sql(f'ALTER TABLE toasted ALTER "{name}" SET STORAGE EXTERNAL')
    fill_type_tables(db, 0)


def make_changes(db: Database) -> None:
    fill_type_tables(db, 100)
    for table, (_, rows) in KEYS.items():
        db.sql(f"INSERT INTO {table} VALUES {', '.join(f'({row})' for row in rows)}")
        db.sql(f"DELETE FROM {table}")
    db.psql("""
        DELETE FROM required WHERE id = 100; DELETE FROM nullable WHERE id = 100;
        INSERT INTO defaults (id) VALUES (1); DELETE FROM defaults;
        INSERT INTO toasted SELECT 1, 1, t, t::bytea, to_jsonb(t), hstore('k', t), ARRAY[t], a, a,
            array_fill(gen_random_uuid(), '{300}')
            FROM repeat('x', 4000) AS t, array_fill(7, '{1000}') AS a;
        UPDATE toasted SET n = 2;
        BEGIN;
        INSERT INTO whole VALUES (1, 'a'); UPDATE whole SET note = 'b'; UPDATE whole SET id = 2;
        INSERT INTO indexed VALUES (1, 'a'); UPDATE indexed SET note = 'b';
        UPDATE indexed SET id = 2; DELETE FROM whole;
        COMMIT;
        INSERT INTO keyless VALUES (1, 'a'); UPDATE keyless SET n = 2; DELETE FROM keyless;
        INSERT INTO k_text VALUES ('a'); UPDATE k_text SET id = 'b"é';
        INSERT INTO k_composite VALUES (1, 'b', '2020-01-02'); UPDATE k_composite SET a = 2;
        INSERT INTO k_numeric VALUES (1.5); UPDATE k_numeric SET id = 2.5;
        INSERT INTO "odd é-😀$" VALUES (1);
        INSERT INTO parted VALUES (1), (11); UPDATE parted SET id = 12 WHERE id = 1;
        TRUNCATE parted, whole;
        BEGIN; SELECT pg_logical_emit_message(true, 'box', 'in');
        INSERT INTO low VALUES (2); COMMIT;
        SELECT pg_logical_emit_message(false, 'box', '\\x00ff'::bytea);
        INSERT INTO garbled VALUES (1, NULL, '{{1,2},{3,4}}', '[0:1]={1,2}', 'NaN', 'NaN',
                                    '294276-02-29 01:00:00.5+00', '294276-12-31 23:59:59.999',
                                    '178000000 years');
        INSERT INTO last VALUES (1);""")


@pytest.mark.parametrize(("wrapper", "plugin"), [(True, "walferry"), (False, "pgoutput")])
def test_records_equal_debeziums(
    worker: Connect,
    second_kafka: Kafka,
    topics: Topics,
    db: Database,
    new_pipeline: Callable[..., Pipeline],
    cleanup: ExitStack,
    wrapper: bool,
    plugin: str,
) -> None:
    prefix = db.name
    create_tables(db)
    cleanup.callback(lambda: topics.delete(*topics.partitions(prefix)))
    settings = {
        "skipped.operations": "none",
        "provide.transaction.metadata": str(wrapper),
        "topic.creation.default.partitions": PARTITIONS,
        **({} if wrapper else WITHOUT_SCHEMAS),
    }
    connector = worker.add(db, prefix, settings)
    cleanup.callback(connector.delete)
    pipeline = new_pipeline(db, second_kafka)
    pipeline.settings = {
        "source.plugin": plugin,
        "source.message_prefixes": "box",
        "sink.format": "debezium",
        "sink.schema_wrapper": "on" if wrapper else "off",
        "sink.transactions": "on" if wrapper else "off",
        "sink.topic_prefix": prefix,
        "sink.partitions": PARTITIONS,
    }
    pipeline.start()
    pipeline.wait()
    connector.wait_until_streaming()
    make_changes(db)
    pipeline.wait()
    ours = by_topic(pipeline.kafka, prefix)

    def has_caught_up() -> bool:
        connector.require_healthy()
        return bool(topics.partitions(f"{prefix}.public.last"))

    wait_until(has_caught_up, "Debezium to publish the last change", 180)
    wait_until(lambda: topics.read(f"{prefix}.public.last"), "Debezium's last record")
    connector.stop()  # which flushes its producer
    theirs = by_topic(topics, prefix)

    assert list(ours) == list(theirs)
    found = {line for topic in ours for line in compare(ours[topic], theirs[topic])}
    assert found == IN_ROWS | (IN_WRAPPERS if wrapper else set())
    documents = [part for records in ours.values() for r in records for part in (r.key, r.value)]
    again = through_json_converter(documents, wrapper)
    assert len(again) == len(documents)
    if wrapper:  # without a schema, the converter keeps no order of members
        assert again[::2] == documents[::2]
