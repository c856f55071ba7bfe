"""Our outbox, flat rows, keys and value modes against a real Debezium's, for the same changes."""

import re

import pytest

from harness import Topics, wait_until
from support.debezium_cases import KEYS, TYPE_SETUP, VALUES, parse
from support.debezium_comparing import envelope_differences, record_differences

pytestmark = pytest.mark.slow

STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"


@pytest.fixture(params=["json", "avro"])
def avro_registry(request):
    return request.getfixturevalue("registry") if request.param == "avro" else None


MODAL = [name for name in VALUES if re.match("numeric|money|cost|date|time|moment|interval", name)]
MODAL_KEYS = "n numeric(10,2), d date, t timestamp, PRIMARY KEY (n, d, t)"
MODAL_DEFAULTS = """a numeric(5,2) NOT NULL DEFAULT 1.5, b date NOT NULL DEFAULT '2020-01-02',
                    c timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
                    d time NOT NULL DEFAULT '01:02:03', e numeric NOT NULL DEFAULT 2.50"""


@pytest.mark.parametrize(
    ("decimals", "times"),
    [
        ("double", "connect"),
        ("string", "isostring"),
        ("double", "adaptive_time_microseconds"),
        ("string", "microseconds"),
        ("precise", "nanoseconds"),
    ],
)
def test_value_modes(both, db, decimals, times, avro_registry):
    columns = ", ".join(f'"{name}" {name}' for name in MODAL)
    db.sql(f"""{TYPE_SETUP} CREATE TABLE typed (id int PRIMARY KEY, {columns});
               CREATE TABLE required (id int PRIMARY KEY, {columns.replace(', "', ' NOT NULL, "')});
               CREATE TABLE keyed ({MODAL_KEYS});
               CREATE TABLE defaults (id int PRIMARY KEY, {MODAL_DEFAULTS});
               CREATE TABLE odd (id int PRIMARY KEY, n numeric(5,2), v numeric)""")

    def row(number):
        texts = (VALUES[name][number:][:1] for name in MODAL)
        return (
            f"({number}, " + ", ".join(f"'{text[0]}'" if text else "NULL" for text in texts) + ")"
        )

    rows = map(row, range(3 if times == "nanoseconds" else 9))
    changes = f"""INSERT INTO typed VALUES {", ".join(rows)};
                  INSERT INTO required VALUES {row(0)}; DELETE FROM required;
                  INSERT INTO keyed VALUES (1.5, '2020-01-02', '2020-01-02 03:04:05.678901');
                  DELETE FROM keyed; INSERT INTO defaults (id) VALUES (1); DELETE FROM defaults"""
    if times == "nanoseconds":  # Debezium fails on an old row with no values, and on other years.
        db.sql("ALTER TABLE required REPLICA IDENTITY FULL")
        db.sql("ALTER TABLE defaults REPLICA IDENTITY FULL")
    if decimals != "precise":
        changes += (
            "; INSERT INTO odd VALUES (1, 'NaN', 'NaN'), (2, 0, 'Infinity'), (3, 0, '-Infinity')"
        )
    theirs = {"decimal.handling.mode": decimals, "time.precision.mode": times}
    records = both(
        changes, theirs, {"sink.decimals": decimals, "sink.times": times}, True, avro_registry
    )
    short = "time_3_" if avro_registry else "time(3)"
    midnight = {f"typed/headers: ['time', '{short}'] but Debezium has []"}
    assert envelope_differences(*records) == (midnight if times == "isostring" else set())


@pytest.mark.parametrize("wrapper", [True, False])
def test_chosen_keys_roots_and_no_tombstones(both, db, wrapper):
    db.sql(TYPE_SETUP)
    chosen = {"pair": "b, a", "keyless": "n", "wide": "code"}
    for table, (columns, _) in KEYS.items():
        db.sql(f"CREATE TABLE {table} ({columns}); ALTER TABLE {table} REPLICA IDENTITY FULL")
        chosen[table] = "b, c" if table == "k_composite" else "id"
    db.sql(f"""CREATE TABLE pair (a int, b text, v text, PRIMARY KEY (a, b));
              CREATE TABLE keyless (n int, v text); ALTER TABLE keyless REPLICA IDENTITY FULL;
              CREATE TABLE wide (id int PRIMARY KEY, code text DEFAULT 'x', v text);
              ALTER TABLE wide REPLICA IDENTITY FULL; INSERT INTO wide VALUES (0, 'copied', 'a');
              CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
              CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
              CREATE TABLE high PARTITION OF parted FOR VALUES FROM (10) TO (20);
              CREATE PUBLICATION {db.name} FOR ALL TABLES WITH (publish_via_partition_root)""")
    changes = "".join(
        f"INSERT INTO {table} VALUES {', '.join(f'({row})' for row in rows)}; DELETE FROM {table};"
        for table, (_, rows) in KEYS.items()
    )
    changes += """INSERT INTO pair VALUES (1, 'é', 'a'); UPDATE pair SET v = 'b';
        UPDATE pair SET a = 2; INSERT INTO keyless VALUES (1, 'a'), (NULL, 'b');
        UPDATE keyless SET v = 'c'; DELETE FROM keyless;
        INSERT INTO wide VALUES (1, 'a', 'a'); UPDATE wide SET id = 2 WHERE id = 1;
        UPDATE wide SET code = 'b' WHERE id = 2; DELETE FROM wide;
        INSERT INTO parted VALUES (1), (11); UPDATE parted SET id = 12 WHERE id = 1"""
    theirs = {
        "message.key.columns": ";".join(
            f"public.{t}:{c.replace(' ', '')}" for t, c in chosen.items()
        ),
        "tombstones.on.delete": "false",
    }
    ours = {f"keys.public.{table}": columns for table, columns in chosen.items()}
    ours |= {"sink.tombstones": "off", "sink.leaves_under_root": "on"}
    assert envelope_differences(*both(changes, theirs, ours, wrapper)) == {
        "pair/headers: a member keeps Connect from parsing the key",
        "parted/headers: ['__walferry.leaf_schema', '__walferry.leaf_table'] but Debezium has []",
    }


def flat_view(record):
    value = parse(record.value)
    row = value["payload"] if value and "schema" in value else value
    for name in ("__lsn", "__ts_ms"):
        row and name in row and row.update({name: "-"})
    return {"partition": record.partition, "key": record.key, "value": value}


@pytest.mark.parametrize(
    ("mode", "ours", "wrapper"),
    [
        ("delete-to-tombstone", {}, True),
        ("delete-to-tombstone", {}, False),
        ("rewrite", {"sink.flat_deletes": "mark", "sink.tombstones": "off"}, False),
        ("rewrite-with-tombstone", {"sink.flat_deletes": "mark"}, True),
    ],
)
def test_flat_rows(both, db, mode, ours, wrapper, avro_registry):
    db.sql("""CREATE TABLE item (id int PRIMARY KEY, n numeric(5,2) NOT NULL, t date, v text[]);
              CREATE TABLE whole (id text PRIMARY KEY, v text NOT NULL DEFAULT 'x');
              ALTER TABLE whole REPLICA IDENTITY FULL""")
    changes = """INSERT INTO item VALUES (1, 1.5, '2020-01-02', '{a}'), (2, 0, NULL, NULL);
                 UPDATE item SET n = 2; UPDATE item SET id = 3 WHERE id = 2; DELETE FROM item;
                 INSERT INTO whole VALUES ('é', 'a'); DELETE FROM whole"""
    fields = "op,db,schema,table,lsn,txId,source.ts_ms,ts_ms" if ours else ""
    theirs = {
        "transforms": "flat",
        "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.flat.delete.tombstone.handling.mode": mode,
        "transforms.flat.add.fields": fields,
    }
    ours = ours | {"sink.flatten": "on", "sink.flat_fields": fields}
    assert (
        record_differences(*both(changes, theirs, ours, wrapper, avro_registry), flat_view) == set()
    )


def outbox_view(record):
    headers = [header for header in record.headers if not header[0].startswith("__debezium.")]
    # Debezium names the schema of every envelope after the first route that it saw.
    value = record.value and record.value.replace(b"outbox.Customer.Value", b"outbox.order.Value")
    return {
        "partition": record.partition if record.key else None,
        "key": record.key,
        "value": value,
        "headers": headers,
        "time": record.time if record.time % 1000 == 250 else None,
    }


PLACEMENT = "type:header:eventType,n:envelope,n:header,part:partition"
OUTBOX_CASES = {
    "defaults": ({}, {}, True),
    "no wrapper": ({}, {}, False),
    "bare": (
        {"key.converter": STRING_CONVERTER, "value.converter": STRING_CONVERTER},
        {"key_format": "bare", "value_format": "bare"},
        False,
    ),
    "placed": (
        {
            "table.fields.additional.placement": PLACEMENT,
            "table.field.event.timestamp": "at",
            "table.field.event.key": "n",
        },
        {
            "fields": PLACEMENT,
            "time_column": "at",
            "key_column": "n",
        },
        True,
    ),
    "expanded": (
        {"table.expand.json.payload": "true", "route.tombstone.on.empty.payload": "true"},
        {"expand_json": "on", "tombstones": "on"},
        False,
    ),
}


@pytest.mark.parametrize("case", OUTBOX_CASES)
def test_outbox(both, db, case):
    router, ours, wrapper = OUTBOX_CASES[case]
    db.sql("""CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
                  aggregatetype varchar(255) NOT NULL, aggregateid varchar(255) NOT NULL, type text,
                  payload jsonb, n bigint, part int,
                  at timestamp DEFAULT date_trunc('second', now() AT TIME ZONE 'UTC') + '0.25 s');
              INSERT INTO outbox VALUES (DEFAULT, 'order', '0', 'Copied', '{"old": true}', 0, 0)""")
    changes = r"""INSERT INTO outbox (aggregatetype, aggregateid, type, payload, n, part) VALUES
                      ('order', '42', 'Placed', '{"s": "é \" 😀", "o": {"b": [1]}}', 1, 2),
                      ('order', 'é', NULL, '{"a": 2}', 2, 1), ('order', '42', 'Gone', NULL, 3, 0),
                      ('Customer', '', 'Met', '"text"', 4, 1),
                      ('Customer', '7', '', '[1, 2]', 5, 1);
                  UPDATE outbox SET type = 'x'; DELETE FROM outbox"""
    topic = db.name + ".event.${routedByValue}"
    theirs = {
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.route.topic.replacement": topic,
        "transforms.outbox.predicate": "box",
        "predicates": "box",
        "predicates.box.type": "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
        "predicates.box.pattern": r".*\.public\.outbox",
    }
    theirs |= {
        name if name.endswith("converter") else f"transforms.outbox.{name}": value
        for name, value in router.items()
    }
    ours = {
        f"outbox.{name}": v for name, v in (ours | {"tables": "outbox", "topic": topic}).items()
    }
    records = both(changes, theirs, ours, wrapper)
    for found in records:
        del found[f"{db.name}.public.last"]
    assert len(records[0]) == 2
    assert record_differences(*records, outbox_view) == set()


@pytest.mark.parametrize("wrapper", [True, False])
def test_heartbeats(both, db, topics, second_kafka, wrapper):
    both("SELECT", {"heartbeat.interval.ms": 100}, {"sink.heartbeat": "100ms"}, wrapper)

    def first_beat(kafka):
        topic = f"__debezium-heartbeat.{db.name}"
        wait_until(lambda: kafka.partitions(topic), topic)
        beat = wait_until(lambda: kafka.read(topic, settle=False), "a heartbeat")[0]
        return beat.key, re.sub(rb"\d{13}", b"now", beat.value)

    assert first_beat(Topics(second_kafka.brokers)) == first_beat(topics)
