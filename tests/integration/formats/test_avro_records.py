"""What stock readers get from debezium-avro, where Debezium itself cannot be the measure."""

import json
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import avro
from harness.registry import schema_id
from support.doctor import find
from support.formats import AVRO, start_in, values
from support.migrating import run, verify


def test_confluents_deserializer_reads_odd_names_and_scales(pipeline, registry):
    has_odd_scales = pipeline.db.server.installation.major >= 15
    scales = (
        "small numeric(3,5), round numeric(2,-3)"
        if has_odd_scales
        else "small numeric(5,5), round int"
    )
    pipeline.db.sql(f"""CREATE TABLE "2020-a" (id int PRIMARY KEY, "a b" text,
                                  odd float8 DEFAULT 'NaN',
                                  total numeric(6,2), {scales})""")
    start_in(pipeline, AVRO, registry)
    run(pipeline, """INSERT INTO "2020-a" VALUES (1, 'space', NULL, -4.5, 0.001, 5000)""")

    (record,) = values(pipeline, "2020-a")
    read = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    assert read(record.key, SerializationContext(record.topic, MessageField.KEY)) == {"id": 1}
    envelope = read(record.value, SerializationContext(record.topic, MessageField.VALUE))
    assert (envelope["op"], envelope["source"]["table"]) == ("c", "2020-a")
    assert envelope["after"] == {
        "id": 1, "a_b": "space", "odd": None, "total": Decimal("-4.50"),
        "small": Decimal("0.001"), "round": b"\x05" if has_odd_scales else 5000,
    }  # fmt: skip
    printed = pipeline.command("schema", '"2020-a"').stdout
    assert printed == registry.text(schema_id(record.value)) + "\n"
    assert json.loads(printed)["namespace"] == f"{pipeline.prefix}.public._2020_a"


def test_the_newest_schema_reads_every_record_after_compatible_migrations(pipeline, registry):
    pipeline.db.sql(
        """CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL, b int);
           INSERT INTO t VALUES (1, 'a', 2)"""
    )
    start_in(pipeline, AVRO, registry, snapshot__heal_limit=0)
    subject = f"{pipeline.topic('t')}-value"
    registry.set_compatibility(subject, "BACKWARD")
    run(
        pipeline,
        """ALTER TABLE t ADD c int NOT NULL DEFAULT 7, ALTER b TYPE bigint;
           INSERT INTO t VALUES (2, 'b'); ALTER TABLE t DROP a; INSERT INTO t VALUES (3, 4, 5)""",
    )

    newest = registry.versions(subject)[-1]["schema"]
    assert [avro.decode(registry, r.value, newest)["after"] for r in values(pipeline, "t")] == [
        {"id": 1, "b": 2, "c": 7},
        {"id": 2, "b": None, "c": 7},
        {"id": 3, "b": 4, "c": 5},
    ]


def test_keys_stay_distinct_in_a_compacted_topic(pipeline, registry):
    pipeline.db.sql("CREATE TABLE t (id numeric(5,1) PRIMARY KEY); CREATE TABLE log (v int)")
    start_in(pipeline, AVRO, registry, topics__cleanup__policy="compact")
    run(pipeline, "INSERT INTO t VALUES (0), ('NaN'); INSERT INTO log VALUES (1), (1)")
    verify(pipeline)
    run(pipeline, "TRUNCATE t")

    for table, count in (("t", 3), ("log", 2)):
        assert len({record.key for record in values(pipeline, table)}) == count
    assert list(avro.decode(registry, values(pipeline, "log")[0].key)) == ["__walferry_event"]
    assert len({schema_id(record.key) for record in values(pipeline, "t")}) == 1
    assert registry.subjects(pipeline.prefix) == [
        f"{pipeline.topic(table)}-{side}" for table in ("log", "t") for side in ("key", "value")
    ]
    verify(pipeline)


def test_columns_with_one_adjusted_name_are_refused(pipeline, registry):
    pipeline.db.sql("""CREATE TABLE t (id int PRIMARY KEY, "имя" text, "код" text)""")
    daemon = start_in(pipeline, AVRO, registry)
    assert '"имя" and "код"' in find(pipeline, "schema-refused", "error")["problem"]
    pipeline.db.sql("INSERT INTO t VALUES (1, 'name', 'code')")
    assert daemon.wait() == 3
    assert "sink.field_names = avro_unicode" in daemon.log
    start_in(pipeline, AVRO, sink__field_names="avro_unicode")
    (record,) = values(pipeline, "t")
    assert avro.decode(registry, record.value)["after"]["_u043a_u043e_u0434"] == "code"


def test_heartbeats_are_avro_and_notifications_are_json(pipeline, registry, cleanup):
    beats = f"__debezium-heartbeat.{pipeline.prefix}"
    cleanup.callback(pipeline.kafka.delete, beats)
    pipeline.db.sql("CREATE EXTENSION walferry")
    daemon = start_in(pipeline, AVRO, registry, sink__heartbeat="1h")
    run(pipeline, "SELECT walferry.notify('news', 'hi')")
    daemon.stop()

    beat = pipeline.kafka.read(beats)[0]
    assert avro.decode(registry, beat.key) == {"serverName": pipeline.prefix}
    assert list(avro.decode(registry, beat.value)) == ["ts_ms"]
    (notification,) = pipeline.kafka.read(f"{pipeline.prefix}-notify")
    assert json.loads(notification.value)["payload"] == "hi"


def test_a_new_key_schema_is_reported(pipeline, registry):
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    daemon = start_in(pipeline, AVRO, registry)
    assert "rows can move" not in daemon.log
    run(pipeline, "ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (2)")
    assert 'field "id" has changed from required int to required long' in daemon.log
    assert "rows can move to other partitions" in daemon.log


def test_a_hidden_columns_default_does_not_reach_the_registry(pipeline, registry):
    pipeline.db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, pin text DEFAULT 'hunter2', v text DEFAULT 'x')"
    )
    start_in(pipeline, AVRO, registry, mask__redact="pin")
    run(pipeline, "INSERT INTO t VALUES (1)")
    (record,) = values(pipeline, "t")
    text = registry.text(schema_id(record.value))
    assert ('"default":"x"' in text, "hunter2" in text + repr(record.value)) == (True, False)


@pytest.mark.parametrize("record_format", [AVRO, "debezium"])
def test_a_key_that_names_a_column_twice_is_read_and_repaired(pipeline, registry, record_format):
    pipeline.db.sql("""CREATE TABLE t (a int NOT NULL, b int NOT NULL);
                       CREATE UNIQUE INDEX twice ON t (a, a, b);
                       ALTER TABLE t REPLICA IDENTITY USING INDEX twice""")
    start_in(pipeline, record_format, registry if record_format == AVRO else None)
    run(pipeline, "INSERT INTO t VALUES (1, 2), (3, 4); DELETE FROM t WHERE a = 3")
    record = values(pipeline, "t")[0]
    if record_format == AVRO:
        read = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
        key = read(record.key, SerializationContext(record.topic, MessageField.KEY))
        assert key == {"a": 1, "b": 2}
    verify(pipeline)

    deleted = values(pipeline, "t")[1]
    producer = pipeline.kafka.producer()
    producer.produce(deleted.topic, deleted.value, deleted.key)
    assert producer.flush(60) == 0
    pipeline.command("verify", expect=1)
    pipeline.command("verify", "--repair")
    verify(pipeline)
    run(pipeline, "TRUNCATE t")
    verify(pipeline)
