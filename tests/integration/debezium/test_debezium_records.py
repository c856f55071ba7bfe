"""sink.format = debezium, with no Debezium. test_debezium_format.py compares with a real one."""

import base64
import json
from typing import Any

import pytest

from harness import Pipeline, wait_until
from harness.ration import RationedProxy
from harness.records import Record
from support.debezium_cases import VALUES, create_type_tables, fill_type_tables, payload

UNAVAILABLE = "__debezium_unavailable_value"


@pytest.fixture(autouse=True)
def use_format(pipeline: Pipeline) -> None:
    pipeline.settings |= {"sink.format": "debezium", "sink.schema_wrapper": "off"}


def publish(pipeline: Pipeline, changes: str, table: str = "t") -> list[Record]:
    pipeline.start()
    pipeline.db.psql(changes)
    pipeline.wait()
    return pipeline.kafka.read(pipeline.topic(table))


def ops(records: list[Record]) -> list[str | None]:
    return [record.value and payload(record)["op"] for record in records]


def logs(pipeline: Pipeline) -> str:
    return "".join(daemon.log for daemon in pipeline.daemons)


def own_events(pipeline: Pipeline, suffix: str) -> list[dict[str, Any]]:
    return [json.loads(record.value) for record in pipeline.kafka.read(pipeline.prefix + suffix)]


def test_key_change_with_wrapper(pipeline: Pipeline) -> None:
    del pipeline.settings["sink.schema_wrapper"]
    pipeline.db.sql("CREATE TABLE t (id serial PRIMARY KEY, a text NOT NULL, b int)")
    records = publish(pipeline, "INSERT INTO t (a, b) VALUES ('x', 5); UPDATE t SET id = 2;")

    assert ops(records) == ["c", "d", None, "c"]
    assert records[0].key.decode() == (
        '{"schema":{"type":"struct","fields":[{"type":"int32","optional":false,"default":0,'
        f'"field":"id"}}],"optional":false,"name":"{pipeline.topic("t")}.Key"}},'
        '"payload":{"id":1}}'
    )
    assert records[0].key == records[1].key == records[2].key != records[3].key
    moved = (("__debezium.newkey", b'{"id":2}'),)
    assert [r.headers for r in records] == [(), moved, moved, (("__debezium.oldkey", b'{"id":1}'),)]
    assert payload(records[1])["before"] == {"id": 1, "a": "", "b": None}
    source = json.loads(records[0].value)["schema"]["fields"][2]
    assert all(isinstance(field["optional"], bool) for field in source["fields"])
    assert [line["payload"]["op"] for line in pipeline.tail()] == ["c", "d", "c"]


@pytest.mark.parametrize("plugin", ["walferry", "pgoutput"])
def test_every_type_is_the_same_copied_and_streamed(pipeline: Pipeline, plugin: str) -> None:
    pipeline.settings |= {"snapshot.mode": "initial", "source.plugin": plugin}
    create_type_tables(pipeline.db)
    fill_type_tables(pipeline.db, 0)
    pipeline.start()
    pipeline.wait()
    fill_type_tables(pipeline.db, 100)
    pipeline.wait()

    records = pipeline.kafka.read(pipeline.topic("nullable"))
    rows = [payload(record)["after"] | {"id": 0} for record in records]
    half = len(rows) // 2
    assert ops(records) == ["r"] * half + ["c"] * half
    assert rows[:half] == rows[half:]
    assert not any(record.headers for record in records)
    assert [name for name in VALUES if rows[0][name] is None] == []
    assert [row["numeric(10,2)"] for row in rows[:3]] == ["AA==", "MDk=", "z8c="]
    assert base64.b64decode(rows[3]["numeric(200,0)"]) == (1 - 10**200).to_bytes(84, signed=True)
    assert rows[2]["numeric"] == {"scale": 1, "value": "Dw=="}
    assert (rows[0]["cost"], rows[0]["moment"]) == ("Bdw=", 1478260290123)
    assert rows[4]["timestamptz"] == "-0043-03-15T12:00:00.000000Z"
    assert rows[1]["interval"] == 37091106780000


def test_values_with_no_form_are_in_headers(pipeline: Pipeline) -> None:
    pipeline.db.sql("""
        CREATE TABLE t (id numeric PRIMARY KEY, n numeric(5,2), grid int[], big text, f real[],
                        pair box, d int DEFAULT 3);
        ALTER TABLE t ALTER big SET STORAGE EXTERNAL, ALTER f SET STORAGE EXTERNAL""")
    first, update, zero = publish(
        pipeline,
        """INSERT INTO t VALUES ('NaN', 'NaN', '{{1,2},{3,4}}', repeat('x', 4000),
                                 array_fill(1, '{1000}'), '(1,1),(0,0)', NULL);
           UPDATE t SET n = 1, grid = NULL; INSERT INTO t (id) VALUES (0);""",
    )

    after = payload(first)["after"]
    assert (after["n"], after["grid"], after["d"]) == (None, [1, 2, 3, 4], None)
    assert after["pair"] == "(1,1),(0,0)"
    assert dict(first.headers) == {
        "__walferry.after.id": b'"NaN"',
        "__walferry.after.n": b'"NaN"',
        "__walferry.after.grid": b'"{{1,2},{3,4}}"',
    }
    assert first.key == update.key != zero.key
    assert (payload(update)["after"]["big"], payload(update)["after"]["f"]) == (UNAVAILABLE, None)
    assert dict(update.headers)["__walferry.after.f"] == b"unchanged"


def test_large_rows_stay_readable(pipeline: Pipeline) -> None:
    pipeline.settings |= {"source.max_row_size": "4MB", "source.oversize": "omit"}
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY, small text, big text)")
    records = publish(
        pipeline,
        "INSERT INTO t VALUES (1, 'a', repeat('x', 2000000)), (2, 'a', repeat('x', 5000000))",
    )

    for number, record in enumerate(records, 1):
        assert payload(record)["after"] == {"id": number, "small": "a", "big": UNAVAILABLE}
        assert dict(record.headers)["__walferry.after.big"] == b"omitted"
    assert ["__walferry.large" in dict(record.headers) for record in records] == [True, False]
    assert [line["after"]["big"] for line in pipeline.tail()] == ["x" * 2000000, UNAVAILABLE]


@pytest.mark.parametrize("plugin", ["walferry", "pgoutput"])
def test_partitions_and_transactions(pipeline: Pipeline, plugin: str) -> None:
    pipeline.settings |= {"sink.transactions": "on", "sink.partitions": 2, "source.plugin": plugin}
    pipeline.db.sql("""
        CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE "a.é" PARTITION OF t FOR VALUES IN (1, 3);
        CREATE TABLE b PARTITION OF t FOR VALUES IN (2)""")
    changes = "INSERT INTO t VALUES (1), (2); UPDATE t SET id = 3 WHERE id = 1; TRUNCATE t;"
    records = publish(pipeline, f"BEGIN; {changes} COMMIT;", "b")

    assert sorted((r.key or b"", payload(r)["op"]) for r in records) == [
        (b"", "t"),
        (b'{"id":2}', "c"),
    ]
    assert pipeline.topic("public.a._") in pipeline.topics()
    assert pipeline.topic("t") not in pipeline.topics()
    lines = sorted(pipeline.tail(), key=lambda line: line["transaction"]["total_order"])
    assert [line["transaction"]["total_order"] for line in lines] == [1, 2, 3, 4, 5, 6]
    ranks = [
        e["transaction"]["data_collection_order"] for e in lines if e["source"]["table"] != "b"
    ]
    assert ranks == [1, 2, 3, 4]
    begin, end = pipeline.tail("--topic", f"{pipeline.prefix}.transaction")
    assert (begin["status"], end["status"], end["event_count"]) == ("BEGIN", "END", 6)
    assert begin["id"] == end["id"] == lines[0]["transaction"]["id"]
    assert end["data_collections"] == [
        {"data_collection": "public.a.é", "event_count": 4},
        {"data_collection": "public.b", "event_count": 2},
    ]


def test_other_events_stay_off_table_topics(pipeline: Pipeline) -> None:
    pipeline.settings |= {
        "snapshot.mode": "initial",
        "source.message_prefixes": "box",
        "source.notify_channels": "jobs",
    }
    pipeline.db.sql("CREATE EXTENSION walferry; CREATE TABLE t (n int); INSERT INTO t VALUES (1)")
    records = publish(
        pipeline,
        "SELECT walferry.notify('jobs', 'go'), pg_logical_emit_message(true, 'box', 'hi')",
    )

    assert [(record.key, payload(record)["op"]) for record in records] == [(None, "r")]
    marks = [event["op"] for event in own_events(pipeline, "-schemas")]
    assert marks == ["truncate", "snapshot_start", "schema", "snapshot_end"]
    assert [event["payload"] for event in own_events(pipeline, "-notify")] == ["go"]
    (message,) = pipeline.kafka.read(f"{pipeline.prefix}.message")
    assert message.key == b'{"prefix":"box"}'
    assert payload(message)["message"] == {"prefix": "box", "content": "aGk="}
    assert sorted(line["op"] for line in pipeline.tail()) == ["m", "notify", "r"]


def test_compacted_topic_gets_keys_and_tail_reads_debeziums_own(pipeline: Pipeline) -> None:
    pipeline.kafka.create(pipeline.topic("t"), config={"cleanup.policy": "compact"})
    pipeline.db.sql("CREATE TABLE t (n int)")
    records = publish(pipeline, "INSERT INTO t VALUES (1), (1); TRUNCATE t;")
    assert ops(records) == ["c", "c", "t"]
    assert len({record.key for record in records}) == 3

    producer = pipeline.kafka.producer()
    producer.produce(pipeline.topic("t"), '{"after":"\x7f\x85","source":{}}'.encode(), b"k")
    producer.flush()
    assert pipeline.tail()[-1]["after"] == "\x7f\x85"


def test_new_table_is_looked_up_under_a_lock(pipeline: Pipeline) -> None:
    """The table comes with its first row, and is locked again before that is published."""
    pipeline.settings["sink.schema_wrapper"] = "on"
    daemon = pipeline.start()
    daemon.kill()
    pipeline.db.sql("""
        CREATE TYPE mood AS ENUM ('a', 'b'); CREATE DOMAIN moods AS mood[];
        CREATE TABLE t (id uuid DEFAULT gen_random_uuid() PRIMARY KEY, m moods);
        INSERT INTO t (m) VALUES ('{b}')""")
    with pipeline.db.connect() as holder, holder.transaction():
        holder.execute("LOCK TABLE t")
        (record,) = publish(pipeline, "SELECT 1")

    key, moods = json.loads(record.value)["schema"]["fields"][1]["fields"]
    assert key["default"] == "00000000-0000-0000-0000-000000000000"
    assert moods["items"]["parameters"] == {"allowed": "a,b"}
    assert payload(record)["after"]["m"] == ["b"]


def test_tombstone_of_a_large_row_has_only_the_keys_header(pipeline: Pipeline) -> None:
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY, big text)")
    pipeline.db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    records = publish(
        pipeline,
        "INSERT INTO t VALUES (1, repeat('x', 2000000)); UPDATE t SET id = 2; DELETE FROM t",
    )

    assert ops(records) == ["c", "d", None, "c", "d", None]
    assert "__walferry.large" in dict(records[4].headers)
    assert records[2].headers == (("__debezium.newkey", b'{"id":2}'),)
    assert records[5].headers == ()


def test_tables_that_share_a_topic_unasked_are_warned_of(pipeline: Pipeline) -> None:
    pipeline.settings[f"routes.{pipeline.prefix}-both"] = "r1, r2"
    names = ["a_b", '"a b"', "r1", "r2"]
    daemon = pipeline.start()
    for name in names:
        pipeline.db.sql(f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1)")
    pipeline.db.sql('ALTER TABLE "a b" ADD n int; INSERT INTO "a b" VALUES (2)')
    pipeline.wait()

    records = pipeline.kafka.read(pipeline.topic("a_b"))
    assert [payload(record)["source"]["table"] for record in records] == ["a_b", "a b", "a b"]
    assert daemon.log.count("shares topic") == 1
    assert f'table "public"."a b" shares topic "{pipeline.topic("a_b")}"' in daemon.log


# An enum with more than 1 MB of labels. Our plugin then sends no details of the table, like 0.1.0.
HUGE_ENUM = """
    DO $$ BEGIN EXECUTE format('CREATE TYPE huge AS ENUM (%s)', (SELECT
        string_agg(quote_literal(lpad(n::text, 63, '0')), ',') FROM generate_series(1, 17000) n));
    END $$"""


def test_key_column_that_the_catalog_has_lost_is_warned_of(pipeline: Pipeline) -> None:
    pipeline.settings |= {"sink.schema_wrapper": "on", "source.plugin": "pgoutput"}
    pipeline.db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    pipeline.settings["source.publication"] = "everything"
    for name, record in publish_after_losses(pipeline).items():
        warned = f'key column "id" of table "public"."{name}" is not' in logs(pipeline)
        assert warned == (b'"default"' not in record.key) == (name != "kept")


def test_our_plugin_keeps_the_default_of_a_key_that_the_catalog_has_lost(
    pipeline: Pipeline,
) -> None:
    pipeline.settings["sink.schema_wrapper"] = "on"
    for record in publish_after_losses(pipeline).values():
        assert b'"default":0' in record.key
    assert "is not in the catalog any more" not in logs(pipeline)


def publish_after_losses(pipeline: Pipeline) -> dict[str, Record]:
    names = ("dropped", "renamed", "kept")
    pipeline.command("init")
    for name in names:
        pipeline.db.sql(f"""CREATE TABLE {name} (id serial PRIMARY KEY, n numeric(3,1));
                            INSERT INTO {name} (n) VALUES (1.5)""")
    pipeline.db.sql("""DROP TABLE dropped; ALTER TABLE renamed RENAME id TO number;
                       ALTER TABLE kept DROP n""")
    pipeline.start()
    pipeline.wait()

    records = {}
    for name in names:
        (records[name],) = pipeline.kafka.read(pipeline.topic(name))
        assert payload(records[name])["after"] == {"id": 1, "n": "Dw=="}
    return records


def test_a_new_default_or_label_shows_from_the_next_row_on(pipeline: Pipeline) -> None:
    pipeline.settings["sink.schema_wrapper"] = "on"
    pipeline.db.sql("CREATE TYPE mood AS ENUM ('a'); CREATE TABLE t (m mood, n int DEFAULT 1)")
    pipeline.command("init")
    for change in (
        "SELECT",
        "ALTER TABLE t ALTER n SET DEFAULT 2",
        "ALTER TYPE mood ADD VALUE 'b'",
    ):
        pipeline.db.sql(change)
        pipeline.db.sql("INSERT INTO t VALUES ('a')")

    columns = [columns_of(record) for record in publish(pipeline, "SELECT 1")]
    assert [n["default"] for _, n in columns] == [1, 2, 2]
    assert [m["parameters"]["allowed"] for m, _ in columns] == ["a", "a", "a,b"]


@pytest.mark.parametrize("plugin", ["walferry", "pgoutput"])
def test_a_key_from_the_catalog_outlasts_a_new_description(pipeline: Pipeline, plugin: str) -> None:
    """Our plugin sends no details of a table that has a composite default."""
    pipeline.settings |= {"sink.schema_wrapper": "on", "source.plugin": plugin}
    pipeline.db.sql("""CREATE TYPE pair AS (a int);
                       CREATE TABLE t (id int DEFAULT 1 PRIMARY KEY, n int,
                                       p pair DEFAULT '(1)')""")
    publish(pipeline, "INSERT INTO t DEFAULT VALUES")
    pipeline.db.sql("ALTER TABLE t ALTER id SET DEFAULT 7; UPDATE t SET n = 1")
    pipeline.command("snapshot", "t")
    pipeline.wait()
    pipeline.db.sql("ANALYZE t")
    pipeline.db.sql("UPDATE t SET n = 2; ALTER TABLE t RENAME id TO number")
    pipeline.wait()

    records = pipeline.kafka.read(pipeline.topic("t"))
    assert ops(records) == ["c", "u", "r", "u"]
    assert len({record.key for record in records}) == 1
    assert b'"default":1' in records[0].key


@pytest.mark.parametrize(("plugin", "default"), [("walferry", 7), ("pgoutput", 1)])
def test_a_snapshot_and_the_stream_agree_on_a_key(
    pipeline: Pipeline, plugin: str, default: int
) -> None:
    pipeline.settings |= {"sink.schema_wrapper": "on", "source.plugin": plugin}
    pipeline.settings["snapshot.mode"] = "initial"
    pipeline.db.sql(
        "CREATE TABLE t (id int DEFAULT 1 PRIMARY KEY, n int); INSERT INTO t VALUES (1)"
    )
    publish(pipeline, "SELECT 1")
    pipeline.db.sql("ALTER TABLE t ALTER id SET DEFAULT 7")
    pipeline.command("snapshot", "t")
    pipeline.wait()
    pipeline.db.sql("UPDATE t SET n = 1")
    pipeline.wait()

    records = pipeline.kafka.read(pipeline.topic("t"))
    assert ops(records) == ["r", "r", "u"]
    defaults = [json.loads(record.key)["schema"]["fields"][0]["default"] for record in records]
    assert defaults == [1, default, default]


def columns_of(record: Record) -> list[dict[str, Any]]:
    return json.loads(record.value)["schema"]["fields"][1]["fields"]


@pytest.mark.parametrize("loss", ["SELECT", "DROP TABLE unsent"], ids=["kept", "dropped"])
def test_the_catalog_stands_in_for_details_that_are_not_sent(pipeline: Pipeline, loss: str) -> None:
    """Once a table is dropped, its columns' types are found by their printed names."""
    pipeline.settings |= {"sink.schema_wrapper": "on", "topics.max.message.bytes": 8_000_000}
    create_type_tables(pipeline.db)
    pipeline.db.sql(HUGE_ENUM)
    pipeline.db.sql("""ALTER TABLE nullable ADD spans interval day to second(2)[], ADD flags "bit";
                       CREATE TABLE unsent (LIKE nullable INCLUDING ALL, last huge)""")
    pipeline.command("init")
    fill_type_tables(pipeline.db, 1)
    pipeline.db.sql("INSERT INTO unsent SELECT * FROM nullable WHERE id = 1")
    pipeline.db.sql(loss)

    (unsent,) = publish(pipeline, "SELECT 1", "unsent")
    sent = pipeline.kafka.read(pipeline.topic("nullable"))[0]
    assert columns_of(unsent)[:-1] == columns_of(sent)
    assert columns_of(unsent)[-1]["parameters"]["allowed"].count(",") == 16999
    assert payload(unsent)["after"] == payload(sent)["after"] | {"last": None}
    assert ("key column" in logs(pipeline)) == loss.startswith("DROP")


def test_snapshot_says_that_its_truncate_reaches_no_subscriber(pipeline: Pipeline) -> None:
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pipeline.command("init")
    assert "warning" not in pipeline.command("snapshot", "t").stderr
    assert f'"{pipeline.prefix}-schemas"' in pipeline.command("snapshot", "--truncate", "t").stderr


def test_watch_ignores_the_format(pipeline: Pipeline) -> None:
    pipeline.db.sql("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id);
                       CREATE TABLE leaf PARTITION OF t DEFAULT""")
    watch = pipeline.spawn("watch")
    streaming = "SELECT true FROM pg_stat_replication JOIN pg_stat_activity a USING (pid)"
    streaming += " WHERE datname = current_database() AND pg_stat_replication.state <> 'startup'"
    wait_until(lambda: pipeline.db.value(streaming), "watch to stream")
    pipeline.db.sql("TRUNCATE t")
    assert watch.wait_for_output(1)[0]["op"] == "truncate"


def test_split_transaction_keeps_its_boundaries_and_ranks(pipeline: Pipeline) -> None:
    pipeline.settings |= {"sink.transactions": "on", "kafka.transaction.timeout.ms": 3000}
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY, note text)")
    pipeline.command("init")
    pipeline.db.sql("""INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 300) n;
                       UPDATE t SET id = -id""")
    with RationedProxy(pipeline.db.server.port) as line:
        line.allow(450_000)
        daemon = pipeline.start("--dsn", f"{pipeline.dsn} port={line.port}")
        wait_until(
            lambda: "split_commit_lsn" in pipeline.command("position", "show", "--json").stdout,
            "the transaction to be split",
        )
        daemon.kill()
    pipeline.start()
    pipeline.wait()

    assert [line["transaction"]["total_order"] for line in pipeline.tail()] == list(range(1, 901))
    begin, end = pipeline.tail("--topic", f"{pipeline.prefix}.transaction")
    assert (begin["status"], end["status"], end["event_count"]) == ("BEGIN", "END", 900)
