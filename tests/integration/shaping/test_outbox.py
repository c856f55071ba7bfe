"""The outbox router. tests/integration/debezium has the comparison with Debezium's."""

import json
import uuid

import pytest

from harness import wait_until
from harness.monitoring import Endpoint
from support import doctor
from support.hiding import SECRET, has_secret
from support.migrating import either_plugin, restart, run, start, verify

OUTBOX = """CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text,
            aggregateid text, type text, payload jsonb, at timestamptz, part int)"""


@pytest.fixture
def outbox(pipeline, db):
    """The topics begin like the pipeline's own, so that they are removed with those."""
    db.sql(OUTBOX)
    pipeline.settings |= {"outbox.tables": "outbox", "outbox.topic": pipeline.prefix + "-x.{route}"}
    return pipeline


def send(pipeline, route="order", key="1", payload='{"n": 1}', **others):
    row = {"aggregatetype": route, "aggregateid": key, "payload": payload, **others}
    marks = ", ".join(["%s"] * len(row))
    insert = f"INSERT INTO outbox ({', '.join(row)}) VALUES ({marks}) RETURNING id::text"
    return pipeline.db.value(insert, list(row.values()))


def messages(pipeline, route="order"):
    pipeline.wait()
    return pipeline.kafka.read(f"{pipeline.prefix}-x.{route}")


def kept(pipeline):
    pipeline.wait()
    return [record.after for record in pipeline.records("outbox") if record.op == "insert"]


@either_plugin
def test_only_inserts_and_the_first_copy_are_messages(outbox, db, plugin):
    ids = [send(outbox)]
    daemon = start(outbox, plugin)
    ids.append(send(outbox, key="2", payload='{"é": null}'))
    run(outbox, "UPDATE outbox SET type = 'sent'; DELETE FROM outbox; TRUNCATE outbox")
    assert [(r.key, json.loads(r.value), r.headers) for r in messages(outbox)] == [
        (b'"1"', '{"n": 1}', (("id", ids[0].encode()),)),
        (b'"2"', '{"é": null}', (("id", ids[1].encode()),)),
    ]
    assert outbox.records("outbox") == []
    printed = outbox.tail("--topic", f"{outbox.prefix}-x.order")
    assert [line["kafka_key"] for line in printed] == ['"1"', '"2"']
    assert "its updates are skipped" in daemon.log


@either_plugin
def test_nothing_but_its_name_has_an_outbox_sent_again(outbox, db, plugin):
    daemon = start(outbox, plugin)
    send(outbox)
    run(outbox, "ALTER TABLE outbox ALTER part TYPE bigint USING 1; VACUUM FULL outbox")
    restart(outbox, daemon, mask__null="outbox.type")
    outbox.command("snapshot", "public.*", expect=None)
    outbox.command("verify", "--repair", expect=None)
    assert len(messages(outbox)) == 1
    outbox.command("snapshot", "public.outbox")
    assert len(messages(outbox)) == 2


@either_plugin
@pytest.mark.parametrize("key", ["", "DROP CONSTRAINT outbox_pkey, "], ids=["keyed", "keyless"])
def test_the_first_copy_repeats_no_streamed_message(outbox, db, plugin, key):
    fill = "INSERT INTO outbox SELECT gen_random_uuid(), 'order', g FROM generate_series(1, 999) g"
    db.sql(f"ALTER TABLE outbox {key} REPLICA IDENTITY FULL; {fill}")
    outbox.settings |= {"snapshot.mode": "initial", "source.plugin": plugin}
    outbox.settings["keys.public.*"] = "aggregateid"  # which the two fills share
    outbox.command("init")
    db.sql(fill)
    if not key:  # The copy of a keyless table starts over after a crash.
        daemon = outbox.spawn("run", "--set", "snapshot.max_rate=8kB")
        topic = f"{outbox.prefix}-x.order"
        wait_until(
            lambda: topic in outbox.topics() and outbox.kafka.read(topic, settle=False), topic
        )
        daemon.kill()
    start(outbox, plugin)
    ids = [record.headers[0][1].decode() for record in messages(outbox)]
    assert sorted(ids) == sorted(text for (text,) in db.sql("SELECT id::text FROM outbox"))


@either_plugin
def test_an_outbox_that_is_created_later_loses_and_repeats_nothing(outbox, db, plugin):
    db.sql("DROP TABLE outbox; CREATE TABLE item (id int PRIMARY KEY)")
    daemon = start(outbox, plugin, source__tables="item, outbox")
    db.sql(OUTBOX)
    ids = [send(outbox)]
    wait_until(
        lambda: ids.append(send(outbox)) or f"{outbox.prefix}-x.order" in outbox.topics(), "it"
    )
    assert sorted(r.headers[0][1].decode() for r in messages(outbox)) == sorted(ids)

    run(
        outbox,
        """BEGIN; CREATE TABLE new (LIKE outbox INCLUDING ALL); INSERT INTO new TABLE outbox;
                   DROP TABLE outbox; ALTER TABLE new RENAME TO outbox; COMMIT""",
    )
    assert len(messages(outbox)) == len(ids)
    assert "if they are new messages, run: walferry snapshot" in daemon.log


def test_each_message_arrives_once_through_kills(outbox, db, scratch):
    daemon = start(outbox, sink__partitions=3, outbox__value_format="bare")
    (script := scratch / "load.sql").write_text(
        """\\set n random(1, 9)
           INSERT INTO outbox (aggregatetype, aggregateid, payload)
           VALUES ('t' || :n % 2, :n, to_jsonb(nextval('n')))"""
    )
    db.sql("CREATE SEQUENCE n")
    load = db.start_pgbench("-n", "-f", script, "-R", "500", "-t", "1500")
    for goal in (300, 600, 900):
        wait_until(lambda g=goal: db.value("SELECT count(*) FROM outbox") > g, "more messages")
        daemon.kill()
        daemon = outbox.start()
    assert load.wait() == 0
    found = messages(outbox, "t0") + messages(outbox, "t1")
    assert sorted(int(record.value) for record in found) == list(range(1, 1501))
    for key in {record.key for record in found}:
        own = [(record.partition, int(record.value)) for record in found if record.key == key]
        assert own == sorted(own)
        assert len({partition for partition, _ in own}) == 1


def test_a_row_that_cannot_be_routed_is_kept_and_counted(outbox, db):
    prefix = outbox.prefix
    outbox.settings |= {"outbox.topic": "{route}", "outbox.max_topics": 2}
    outbox.settings[f"notify_routes.{prefix}-my.jobs"] = "jobs"
    daemon = start(outbox, http__listen=(http := Endpoint()).address)
    own = [f"{prefix}-state", f"{prefix}-requests", f"{prefix}-notify", f"{prefix}.public.later"]
    own += [f"{prefix}_public_later", f"{prefix}-my_jobs"]
    odd = [None, "", "a b", "é", "x" * 250, "..", "__consumer_offsets", "a\nwarning: forged"]
    routes = [*own, *odd, f"{prefix}-x.a", f"{prefix}-x_a", f"{prefix}-x.b", f"{prefix}-x.c"]
    for route in routes:
        send(outbox, route)
    refused = [*own, *odd, f"{prefix}-x_a", f"{prefix}-x.c"]
    assert [row["aggregatetype"] for row in kept(outbox)] == refused
    assert len(messages(outbox, "a")) == len(messages(outbox, "b")) == 1
    http.wait_for(lambda s: s["walferry_outbox_unroutable_total"] == len(refused), "the count")
    assert outbox.topic("outbox") in daemon.log
    assert "forged" not in daemon.log

    restart(outbox, daemon)
    send(outbox, f"{prefix}-x.c")
    send(outbox, f"{prefix}-x.b")
    assert len(kept(outbox)) == len(refused) + 1
    assert len(messages(outbox, "b")) == 2


def test_what_kafka_would_refuse_is_kept(outbox, db):
    outbox.kafka.create(f"{outbox.prefix}-x.small", config={"max.message.bytes": "20000"})
    outbox.kafka.create(f"{outbox.prefix}-x.compact", config={"cleanup.policy": "compact"})
    pipeline_settings = {"time_column": "at", "fields": "part:partition", "key_format": "bare"}
    outbox.settings |= {f"outbox.{name}": value for name, value in pipeline_settings.items()}
    start(outbox, sink__partitions=2)
    ids = [
        send(outbox, "small", payload=json.dumps("x" * 30000)),
        send(outbox, "compact", key=None),
        send(outbox, part=2),
        send(outbox, part=-1),
        send(outbox, at="infinity"),
    ]
    send(outbox, part=1, at=db.value("SELECT date_trunc('second', now())"))
    assert {row["id"] for row in kept(outbox)} == set(map(uuid.UUID, ids))
    (sent,) = messages(outbox)
    assert (sent.partition, sent.time % 1000) == (1, 0)
    send(outbox, part=1, at="1960-01-01")
    send(outbox, part=1, at="2999-01-01")
    assert [abs(record.time - sent.time) < 600_000 for record in messages(outbox)] == [True] * 3
    assert "get the time of sending" in outbox.daemons[0].log


def test_a_mask_holds_in_messages(outbox):
    start(outbox, mask__redact="outbox.type", outbox__fields="type:header, type:envelope:kind")
    send(outbox, type=SECRET)
    (message,) = messages(outbox)
    assert message.headers[1] == ("type", b"***")
    assert json.loads(message.value) == {"payload": '{"n": 1}', "kind": "***"}
    assert not has_secret(message.value)


def test_an_expanded_payload_loses_nothing(outbox):
    start(outbox, outbox__expand_json="on")
    send(
        outbox, payload='{"a": 1.50, "e": [], "n": null, "s": "a \\" b", "z": 12345678901234567890}'
    )
    send(outbox, payload='"text"')
    assert [record.value for record in messages(outbox)] == [
        b'{"a":1.50,"e":[],"n":null,"s":"a \\" b","z":12345678901234567890}',
        b'"\\"text\\""',
    ]


def test_an_expanded_payload_keeps_its_own_escapes(outbox, db):
    """Unlike jsonb, json keeps the escapes that the application wrote."""
    db.sql("ALTER TABLE outbox ALTER payload TYPE json")
    start(outbox, outbox__expand_json="on")
    payload = r'{"s": "\u00e9 \u20ac \u0101 \ud83d\ude00 \u0022 \u005c \u001b \u0085 \\u0041"}'
    send(outbox, payload=payload)
    (message,) = messages(outbox)
    assert json.loads(message.value) == json.loads(payload)


def test_a_bare_payload_has_no_escapes_of_json(outbox, db):
    db.sql("CREATE EXTENSION hstore; ALTER TABLE outbox ALTER payload TYPE hstore USING NULL")
    start(outbox, outbox__value_format="bare")
    send(outbox, payload="a=>b")
    assert [record.value for record in messages(outbox)] == [b'{"a":"b"}']


def test_an_update_can_stop_the_stream(outbox, db):
    daemon = start(outbox, outbox__on_update="stop")
    send(outbox)
    db.sql("UPDATE outbox SET type = 'x'")
    assert daemon.wait() == 3
    assert "set outbox.on_update = warn" in daemon.log
    start(outbox, outbox__on_update="warn")
    assert len(messages(outbox)) == 1


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("route_column", "aggregateType", 'has no column "aggregateType"'),
        ("time_column", "type", "is no timestamp"),
        ("fields", "type:partition", "is no integer"),
        ("fields", "kind:header", 'has no column "kind"'),
    ],
)
def test_a_column_that_does_not_suit_is_refused(outbox, setting, value, words):
    outbox.settings[f"outbox.{setting}"] = value
    assert words in outbox.command("run", expect=2).stderr
    doctor.find(outbox, "outbox-unusable", "error")


def test_verify_passes_over_an_outbox(outbox, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    start(outbox)
    send(outbox)
    assert list(verify(outbox)) == ["item"]


def test_moving_the_position_names_the_outbox(outbox, db):
    daemon = start(outbox)
    send(outbox)
    outbox.wait()
    daemon.stop()
    wait_until(lambda: not db.slot(outbox.slot)["active"], "the slot to be free")
    db.sql("SELECT pg_drop_replication_slot(%s)", [outbox.slot])
    assert 'the outbox "public"."outbox" may' in outbox.command("position set", "--yes").stderr
