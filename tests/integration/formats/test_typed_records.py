"""What a subscriber gets from typed protobuf, through protoc and Google's runtime."""

import json
from datetime import datetime

import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import event_pb2
from harness.registry import Registry, schema_id
from harness.typed import FRAME, own_proto, set_fields
from support.formats import TYPED, printed_proto, start_in, typed_rows, use, values
from support.migrating import either_plugin, restart, run, verify

ORDERS = """CREATE TABLE orders (id int PRIMARY KEY, total numeric(10,2), note text,
                                 placed timestamptz, tags text[])"""


@either_plugin
def test_a_row_has_real_fields(pipeline, plugin):
    pipeline.db.sql("""CREATE TABLE t (id bigint PRIMARY KEY, b bool, r real, d float8, n numeric,
        u uuid, y bytea, j jsonb, day date, at timestamptz, plain timestamp, span interval,
        counts smallint[], ratios real[], moments timestamptz[], none text[], zero int,
        empty text)""")
    start_in(pipeline, TYPED, plugin=plugin)
    run(
        pipeline,
        """INSERT INTO t VALUES (-7, true, 1.5, 'Infinity', 'NaN',
        '00010203-0405-0607-0809-0a0b0c0d0e0f', '\\x00ff', '{"a":1}', '2026-01-02',
        '1969-12-31 23:59:59.25+00', '2026-01-02 03:04:05.678901', '1 mon', '{1,-2}', '{0.5}',
        '{2026-01-02 00:00+00}', '{}', 0, '')""",
    )

    (event,) = typed_rows(pipeline, "t")
    row = set_fields(event.after)
    assert (event.op, event.commit_lsn > 0, event.xid > 0) == (event_pb2.OP_INSERT, True, True)
    assert row.pop("at").ToDatetime() == datetime(1969, 12, 31, 23, 59, 59, 250000)
    assert row.pop("plain").ToDatetime() == datetime(2026, 1, 2, 3, 4, 5, 678901)
    assert [moment.ToDatetime() for moment in row.pop("moments").values] == [datetime(2026, 1, 2)]
    assert [list(row.pop(name).values) for name in ("counts", "ratios", "none")] == [
        [1, -2],
        [0.5],
        [],
    ]
    assert row == {
        "id": -7, "b": True, "r": 1.5, "d": float("inf"), "n": "NaN",
        "u": "00010203-0405-0607-0809-0a0b0c0d0e0f", "y": b"\0\xff", "j": '{"a": 1}',
        "day": "2026-01-02", "span": "P1M", "zero": 0, "empty": "",
    }  # fmt: skip
    assert not event.HasField("after_marks")


@either_plugin
def test_null_unchanged_and_absent_differ(pipeline, plugin):
    pipeline.db.sql(f"{ORDERS}; ALTER TABLE orders ALTER note SET STORAGE EXTERNAL")
    start_in(pipeline, TYPED, plugin=plugin)
    run(
        pipeline,
        """INSERT INTO orders (id, note) VALUES (1, repeat('x', 4000));
           UPDATE orders SET total = 2; UPDATE orders SET id = 2, note = '';
           -- settle
           ALTER TABLE orders ADD later int; DELETE FROM orders""",
    )

    insert, update, removal, moved, delete = typed_rows(pipeline, "orders")
    assert list(insert.after_marks.nulls) == [2, 4, 5]
    assert printed_proto(pipeline, "orders").numbers["later"] == 6
    assert not insert.after.HasField("later")
    assert set_fields(update.after) == {"id": 1, "total": "2.00"}
    assert (list(update.after_marks.unchanged), list(update.after_marks.nulls)) == ([3], [4, 5])
    assert (removal.before.id, removal.new_key.id, moved.old_key.id) == (1, 2, 1)
    assert set_fields(delete.before) == {"id": 2}
    assert not delete.HasField("before_marks")


def test_a_value_that_its_field_cannot_hold_is_a_literal(new_database, new_pipeline):
    pipeline = new_pipeline(new_database("SQL_ASCII"))
    pipeline.db.sql(
        "CREATE TABLE t (a timestamptz, b timestamp, c int[], d text[], e int[], f text)"
    )
    start_in(pipeline, TYPED)
    run(
        pipeline,
        r"""INSERT INTO t VALUES ('infinity', '0044-03-15 BC', '{1,NULL}', '{{a,"b c"}}',
                                            '[0:0]={5}', E'a\xff')""",
    )

    (event,) = typed_rows(pipeline, "t")
    assert set_fields(event.after) == {}
    assert [(one.field, one.text or one.raw_text) for one in event.after_marks.literals] == [
        (1, "infinity"),
        (2, "0044-03-15T00:00:00 BC"),
        (3, "{1,NULL}"),
        (4, '{{a,"b c"}}'),
        (5, "[0:0]={5}"),
        (6, b"a\xff"),
    ]


def test_one_schema_serves_marks_truncates_and_large_records(pipeline):
    pipeline.db.sql(f"{ORDERS}; INSERT INTO orders (id) VALUES (1)")
    start_in(pipeline, TYPED)
    run(
        pipeline,
        """TRUNCATE orders;
           INSERT INTO orders (id, total, note) VALUES (2, 5, repeat('x', 2000000))""",
    )

    proto = printed_proto(pipeline, "orders")
    events = [proto.read(record.value) for record in values(pipeline, "orders")]
    names = proto.message.DESCRIPTOR.fields_by_name["op"].enum_type.values_by_number
    assert [names[event.op].name for event in events] == [
        "OP_SNAPSHOT_START", "OP_READ", "OP_SNAPSHOT_END", "OP_TRUNCATE", "OP_INSERT"
    ]  # fmt: skip
    large = events[-1]
    assert set_fields(large.after) == {"id": 2, "total": "5.00"}
    assert list(large.after_marks.omitted) == [3]
    pieces = pipeline.kafka.read(large.large.topic)
    whole = proto.read(b"".join(piece.event.piece.data for piece in pieces))
    assert (len(pieces), whole.after.note) == (large.large.pieces, "x" * 2_000_000)
    assert pipeline.tail()[-1]["after"]["note"] == "x" * 2_000_000
    verify(pipeline)


def test_confluents_deserializer_reads_framed_keys_and_values(pipeline, registry):
    pipeline.db.sql("CREATE TABLE t (day date, id int, v text, PRIMARY KEY (id, day))")
    start_in(pipeline, TYPED, registry)
    run(pipeline, "INSERT INTO t VALUES ('2026-01-02', 1, 'a')")

    topic, record = pipeline.topic("t"), values(pipeline, "t")[-1]
    assert registry.subjects(topic) == [f"{topic}-key", f"{topic}-value"]
    found = {}
    for side, data, flags in (
        (MessageField.KEY, record.key, ["--key"]),
        (MessageField.VALUE, record.value, []),
    ):
        proto = own_proto(registry, data)
        assert proto.text == printed_proto(pipeline, "t", *flags).text
        read = ProtobufDeserializer(proto.message, {"use.deprecated.format": False})
        found[side] = read(data, SerializationContext(topic, side))
    assert set_fields(found[MessageField.KEY]) == {"id": 1, "day": "2026-01-02"}
    assert found[MessageField.VALUE].after.v == "a"


def test_a_rows_partition_does_not_depend_on_a_schemas_id(pipeline, registry, scratch, cleanup):
    pipeline.db.sql(ORDERS)
    daemon = start_in(pipeline, TYPED, sink__partitions=5)
    run(pipeline, "INSERT INTO orders (id) SELECT generate_series(1, 40)")
    rebuilt = cleanup.enter_context(Registry(scratch / "rebuilt"))
    rebuilt.request("POST", "/subjects/other/versions", {"schema": '"string"'})
    for url in (registry.url, rebuilt.url):
        daemon = restart(pipeline, daemon, registry__url=url)
        run(pipeline, "UPDATE orders SET total = random()")
        assert "have other bytes than before" in daemon.log

    key = printed_proto(pipeline, "orders", "--key")
    places = {}
    for record in values(pipeline, "orders"):
        if (row := key.read(record.key)).HasField("id"):
            places.setdefault(row.id, []).append(record)
    assert len(places) == 40
    assert len({records[0].partition for records in places.values()}) == 5
    for bare, first, second in places.values():
        assert bare.partition == first.partition == second.partition
        assert bare.key == first.key[FRAME:] == second.key[FRAME:]
        assert schema_id(first.key) != schema_id(second.key)


def test_keys_of_arrays_marks_and_keyless_rows(pipeline):
    pipeline.db.sql("CREATE TABLE t (ids int[] PRIMARY KEY); CREATE TABLE log (v int)")
    start_in(pipeline, TYPED, **{"topics__cleanup__policy": "compact"})
    run(pipeline, "INSERT INTO t VALUES ('{1,2}'); INSERT INTO log VALUES (1), (1)")

    key = printed_proto(pipeline, "t", "--key").read(values(pipeline, "t")[-1].key)
    assert set_fields(key) == {"ids": "{1,2}"}
    mark = printed_proto(pipeline, "t", "--key").read(values(pipeline, "t")[0].key)
    assert json.loads(mark.walferry_key)["op"] == "snapshot_start"
    assert {"ids": [1, 2]} in [event.get("key") for event in pipeline.tail()]
    assert len({record.key for record in values(pipeline, "log")[-2:]}) == 2
    verify(pipeline)


def test_a_key_that_names_a_column_twice_has_one_field(pipeline):
    pipeline.db.sql("""CREATE TABLE t (a int NOT NULL); CREATE UNIQUE INDEX twice ON t (a, a);
                       ALTER TABLE t REPLICA IDENTITY USING INDEX twice""")
    start_in(pipeline, TYPED)
    run(pipeline, "INSERT INTO t VALUES (1)")
    assert pipeline.command("schema", "t", "--key").stdout.count(" = 1;") == 1
    verify(pipeline)


def test_tables_that_share_a_topic_have_subjects_of_their_own(pipeline, registry):
    pipeline.db.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id text PRIMARY KEY)")
    topic = f"{pipeline.prefix}.all"
    pipeline.settings[f"routes.{topic}"] = "public.a, public.b"
    start_in(pipeline, TYPED, registry)
    run(pipeline, "INSERT INTO a VALUES (1); INSERT INTO b VALUES ('x')")

    package = f"{topic}-walferry.{pipeline.prefix}_public"
    assert registry.subjects(topic) == [
        f"{package}_{t}.{m}" for t in "ab" for m in ("Event", "Key")
    ]
    events = [own_proto(registry, r.value).read(r.value) for r in pipeline.kafka.read(topic)[-2:]]
    assert [(event.table, event.after.id) for event in events] == [("a", 1), ("b", "x")]
    assert [(e["table"], e["after"]) for e in pipeline.tail()[-2:]] == [
        ("a", {"id": 1}),
        ("b", {"id": "x"}),
    ]
    verify(pipeline)


def test_bare_messages_cannot_share_a_topic(pipeline):
    pipeline.db.sql("CREATE TABLE a (id int PRIMARY KEY)")
    pipeline.settings[f"routes.{pipeline.prefix}.all"] = "public.*"
    daemon = start_in(pipeline, TYPED)
    run(pipeline, "INSERT INTO a VALUES (1)")
    pipeline.db.sql("CREATE TABLE b (id text PRIMARY KEY); INSERT INTO b VALUES ('x')")
    assert daemon.wait() == 2
    for log in (daemon.log, pipeline.command("run", expect=2).stderr):
        assert "a bare message does not say which schema it has" in log


@pytest.mark.parametrize(
    ("format_name", "args", "words"),
    [
        ("protobuf", ["a"], "no schemas of their own"),
        (TYPED, ["public.*"], "name one table"),
        (TYPED, ["missing"], "missing"),
    ],
)
def test_schema_says_why_it_prints_nothing(pipeline, format_name, args, words):
    pipeline.db.sql("CREATE TABLE a (id int); CREATE TABLE b (id int)")
    use(pipeline, format_name)
    done = pipeline.command("schema", *args, expect=2)
    assert (done.stdout, words in done.stderr) == ("", True), done.stderr


def test_schema_shows_no_hidden_column(pipeline):
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY, secret text, pin int, shown text)")
    use(pipeline, TYPED)
    pipeline.settings |= {"source.exclude_columns": "secret"}
    assert printed_proto(pipeline, "t").numbers == {"id": 1, "pin": 3, "shown": 4}


def test_names_that_fold_alike_do_not_share_keys(pipeline, registry):
    pipeline.db.sql("""CREATE SCHEMA shop; CREATE TABLE shop.eu_orders (id int PRIMARY KEY);
                       CREATE SCHEMA shop_eu; CREATE TABLE shop_eu.orders (id int PRIMARY KEY)""")
    topic = f"{pipeline.prefix}.all"
    pipeline.settings[f"routes.{topic}"] = "*.*"
    start_in(pipeline, TYPED, registry)
    run(pipeline, "INSERT INTO shop.eu_orders VALUES (1); INSERT INTO shop_eu.orders VALUES (1)")
    assert len({record.key for record in pipeline.kafka.read(topic)[-2:]}) == 2
    verify(pipeline)


def test_a_route_that_becomes_shared_is_reported(pipeline, registry):
    pipeline.db.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)")
    route = f"routes.{pipeline.prefix}.all"
    pipeline.settings[route] = "public.a"
    daemon = restart(pipeline, start_in(pipeline, TYPED, registry))
    run(pipeline, "INSERT INTO a VALUES (1)")
    assert "other bytes" not in daemon.log
    pipeline.settings[route] = "public.a, public.b"
    daemon = restart(pipeline, daemon)
    run(pipeline, "DELETE FROM a")
    assert 'keys of table "public"."a" have other bytes than before' in daemon.log
