"""With no transactions, nothing is lost, and a repeat can be told by its identity."""

import json
import re

import pytest

from harness import wait_until
from harness.fold import drop_repeats
from harness.kafka import Kafka
from harness.kafka_admin import alter_topic
from harness.kafka_proxy import BatchScreen
from harness.protos import state_pb2
from support.copying import assert_keyless_mirrors

ANY_OF_THE_SET = rb"set/\d"
# Compression hides the keys from the screen.
SETTINGS = {"sink.delivery": "at_least_once", "kafka.compression.codec": "none"}


@pytest.fixture(scope="module")
def kafka(module_scratch):
    with Kafka(module_scratch / "kafka", proxied=True) as cluster:
        cluster.nodes[0].proxy.screen = BatchScreen()
        yield cluster


@pytest.fixture
def screen(kafka):
    yield kafka.nodes[0].proxy.screen
    kafka.nodes[0].proxy.screen.refuse(None)


@pytest.fixture
def pipeline(db, kafka, new_pipeline):
    pipeline = new_pipeline(db, kafka)
    pipeline.settings |= SETTINGS
    db.sql("""CREATE TABLE item (id int PRIMARY KEY, v text);
              CREATE TABLE log (v int); ALTER TABLE log REPLICA IDENTITY FULL""")
    return pipeline


def start(pipeline):
    """Returns a daemon that has stored all there is, and that may add events of its own."""
    daemon = pipeline.start()
    pipeline.db.sql("INSERT INTO log VALUES (0)")
    pipeline.wait()
    return daemon


def as_sent(pipeline, table):
    return [r for r in pipeline.kafka.read(pipeline.topic(table)) if not r.is_tombstone]


def publish_unstored(pipeline, screen, sql, has_arrived, topic, pattern=ANY_OF_THE_SET):
    """Kills a daemon whose records have reached a topic while its state could not be stored."""
    daemon = start(pipeline)
    # A request names its topic before a count of partitions, a varint in later versions.
    screen.refuse(pattern, after=re.escape(topic.encode()) + rb"[\x00\x02]")
    pipeline.db.sql(sql)
    wait_until(has_arrived, "the records")
    daemon.kill()
    screen.refuse(None)


def live_state(pipeline):
    """What compaction would leave."""
    latest = {r.key.decode(): r.value for r in pipeline.kafka.read(f"{pipeline.prefix}-state")}
    return {key: value for key, value in latest.items() if value is not None}


def write_state(pipeline, records):
    producer = pipeline.kafka.producer()
    for key, value in records:
        producer.produce(f"{pipeline.prefix}-state", value, key, partition=0)
    assert producer.flush(30) == 0


def heads(state):
    return {key: value for key, value in state.items() if re.fullmatch(r"set/\d+", key)}


def stored_position(pipeline):
    return json.loads(pipeline.command("status", "--json").stdout)["position"]


def test_a_repeat_is_the_same_record(pipeline, db, screen):
    pipeline.settings["sink.partitions"] = 3
    sql = """INSERT INTO item SELECT g, 'a' FROM generate_series(1, 30) g;
             UPDATE item SET id = -id WHERE id < 4"""
    publish_unstored(
        pipeline, screen, sql, lambda: len(as_sent(pipeline, "item")) == 36, pipeline.topic("item")
    )
    first = as_sent(pipeline, "item")
    slot = "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = %s"
    assert db.value(slot, [pipeline.slot]) < first[0].event.commit_lsn
    start(pipeline)
    both = as_sent(pipeline, "item")
    assert sorted((r.partition, r.value) for r in both) == sorted(
        2 * [(r.partition, r.value) for r in first]
    )
    assert drop_repeats(both) == first
    pipeline.assert_mirrors("item")


def test_a_copy_comes_after_all_that_is_repeated(pipeline, db, screen):
    """Its truncate is due at once, and would be dropped if it had the stored position."""
    sql = "INSERT INTO item SELECT g, 'a' FROM generate_series(1, 5) g"
    publish_unstored(
        pipeline, screen, sql, lambda: len(as_sent(pipeline, "item")) == 5, pipeline.topic("item")
    )
    pipeline.command("snapshot", "item", "--truncate")
    start(pipeline)
    assert [r.op for r in pipeline.records("item")] == [
        *["insert"] * 5,
        *["truncate", "snapshot_start", *["read"] * 5, "snapshot_end"],
    ]


def test_a_chunk_that_is_read_again_gets_a_higher_identity(pipeline, db, screen):
    db.sql("INSERT INTO item SELECT g, 'copied row' FROM generate_series(1, 5) g")
    start(pipeline).stop()
    pipeline.command("snapshot", "item")
    screen.refuse(ANY_OF_THE_SET, after=b"copied row")
    daemon = pipeline.spawn("run")
    wait_until(lambda: any(r.op == "read" for r in as_sent(pipeline, "item")), "the chunk")
    daemon.kill()
    screen.refuse(None)
    start(pipeline)
    sent = as_sent(pipeline, "item")
    assert [r.op for r in sent].count("read") == 10
    assert drop_repeats(sent) == sent


def test_a_table_that_was_copied_unawares_is_truncated_when_it_is_replaced(pipeline, db, screen):
    """The state never learns of the first table's rows."""
    db.sql("INSERT INTO item VALUES (1, 'copied row')")
    pipeline.settings["snapshot.mode"] = "initial"
    screen.refuse(ANY_OF_THE_SET, after=b"copied row")
    daemon = pipeline.spawn("run")
    wait_until(lambda: pipeline.topic("item") in pipeline.topics(), "the topic")
    wait_until(lambda: any(r.op == "read" for r in as_sent(pipeline, "item")), "the chunk")
    daemon.kill()
    screen.refuse(None)
    db.sql("""DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY, v text);
              INSERT INTO item VALUES (2, 'b')""")
    start(pipeline)
    pipeline.assert_mirrors("item")


def test_pieces_without_their_head_do_not_count(pipeline, db, screen):
    sql = "CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)"

    def has_loose_piece():
        state = live_state(pipeline)
        ((key, value),) = heads(state).items()
        return f"{key}/{state_pb2.Stored.FromString(value).head.end}" in state

    # A head's key is followed by the length of its value, and a piece's by a slash.
    publish_unstored(
        pipeline, screen, sql, has_loose_piece, pipeline.topic("late"), rb"set/\d+[^/\d]"
    )
    start(pipeline)
    assert len(as_sent(pipeline, "late")) == 2
    pipeline.assert_mirrors("late")
    pipeline.command("status", "--check")


@pytest.mark.parametrize("successor", ["at_least_once", "exactly_once"])
def test_a_late_write_of_a_predecessor_does_not_rewind_the_state(pipeline, db, successor):
    start(pipeline).stop()
    old = heads(live_state(pipeline))
    pipeline.settings["sink.delivery"] = successor
    daemon = start(pipeline)
    db.sql("INSERT INTO item VALUES (1, 'a')")
    pipeline.wait()
    daemon.stop()
    position = stored_position(pipeline)
    # These fill the first stretch that a reader looks at.
    write_state(pipeline, [*old.items()] * 1100)
    assert stored_position(pipeline) == position
    start(pipeline)
    assert len(as_sent(pipeline, "item")) == 1


def test_a_predecessor_that_thaws_says_so_and_becomes_the_spare(pipeline, db, screen):
    pipeline.settings["source.timeout"] = "2s"
    first = start(pipeline)
    screen.refuse(rb"late row")
    refused = screen.refused
    db.sql("INSERT INTO item VALUES (1, 'late row')")
    wait_until(lambda: screen.refused > refused, "the row to be on its way")
    first.freeze()
    screen.refuse(None)
    second = pipeline.spawn("run")
    second.wait_for_log("streaming from")
    db.sql("UPDATE item SET v = 'new'")
    pipeline.wait()
    first.thaw()
    first.wait_for_log("another daemon took over while.*verify --repair")
    db.sql("INSERT INTO item VALUES (2, 'last')")
    pipeline.wait()
    values = [r.after["v"] for r in as_sent(pipeline, "item")]
    assert values[:3] == ["late row", "new", "late row"]
    pipeline.assert_mirrors("item")
    assert first.running
    assert second.running
    pipeline.command("verify", "item", expect=1)
    pipeline.command("verify", "item", "--repair", expect=None)
    pipeline.command("verify", "item")


def test_the_delivery_can_be_changed_back_and_forth(pipeline, db):
    for number, delivery in enumerate(["exactly_once", "at_least_once"] * 2 + ["exactly_once"], 1):
        pipeline.settings["sink.delivery"] = delivery
        daemon = start(pipeline)
        db.sql(f"""DROP TABLE IF EXISTS t{number - 1}; CREATE TABLE t{number} (id int PRIMARY KEY);
                   INSERT INTO t{number} VALUES (1); INSERT INTO item VALUES ({number})""")
        pipeline.wait()
        daemon.stop()
        assert ("position" in live_state(pipeline)) == (delivery == "exactly_once")
    assert [r.after["id"] for r in as_sent(pipeline, "item")] == [1, 2, 3, 4, 5]


def test_a_predecessor_with_transactions_is_fenced(pipeline, db):
    pipeline.settings["sink.delivery"] = "exactly_once"
    start(pipeline).stop()
    producer = pipeline.kafka.producer({"transactional.id": f"walferry-{pipeline.prefix}"})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(f"{pipeline.prefix}-state", b"late", b"position")
    producer.flush(30)
    pipeline.settings["sink.delivery"] = "at_least_once"
    start(pipeline)
    with pytest.raises(Exception, match="FENCED"):
        producer.commit_transaction(30)


def test_only_the_latest_set_is_kept_and_it_may_have_many_pieces(pipeline, db):
    config = {"cleanup.policy": "compact", "max.message.bytes": "4000"}
    pipeline.kafka.create(f"{pipeline.prefix}-state", config=config)
    for number in range(30):
        db.sql(f"CREATE TABLE t{number} (id int PRIMARY KEY)")
    start(pipeline).kill()
    daemon = start(pipeline)

    def head():
        ((key, value),) = heads(live_state(pipeline)).items()
        return key, state_pb2.Stored.FromString(value).head

    def has_renewed():
        for _ in range(100):
            db.sql("INSERT INTO log SELECT 1 FROM pg_sleep(0.005)")
        return head()[1].first > 0

    wait_until(has_renewed, "a renewal")
    daemon.stop()
    key, latest = head()
    assert latest.end - latest.first > 2
    assert set(live_state(pipeline)) == {
        key,
        *(f"{key}/{n}" for n in range(latest.first, latest.end)),
    }
    start(pipeline)
    pipeline.assert_mirrors("log")


def test_a_lost_piece_stops_the_daemon_until_the_position_is_set(pipeline):
    start(pipeline).stop()
    (key,) = heads(live_state(pipeline))
    write_state(pipeline, [(f"{key}/0", None)])
    assert "damaged" in pipeline.command("run", expect=3).stderr
    pipeline.command("position set", "--yes")
    start(pipeline).stop()
    pipeline.command("drop", "--yes")
    assert len(heads(live_state(pipeline))) == 1


@pytest.mark.parametrize("is_known", [False, True], ids=["first batch", "later batch"])
def test_a_batch_that_is_refused_leaves_no_gap(pipeline, db, is_known):
    """A broker checks the order of a producer's batches only once it has stored one."""
    pipeline.settings["kafka.batch.size"] = 16384
    start(pipeline)
    if is_known:
        db.sql("INSERT INTO item VALUES (0, '')")
        pipeline.wait()
    # The daemon still goes by the topic's earlier limit.
    topic = pipeline.topic("item")
    alter_topic(pipeline.kafka, topic, {"max.message.bytes": "20000"})
    db.sql("INSERT INTO item VALUES (1, repeat('x', 30000)), (2, 'y'), (3, 'z')")
    pipeline.wait()
    assert [r.row_key["id"] for r in pipeline.records("item")] == [0] * is_known + [1, 2, 3]


@pytest.mark.newer_server(15)
def test_an_error_of_the_server_does_not_hold_back_what_came_before(pipeline, db):
    db.sql("CREATE PUBLICATION mine FOR TABLE log, item WHERE (1 / (id - 99) < 5)")
    pipeline.settings |= {"source.plugin": "pgoutput", "source.publication": "mine"}
    start(pipeline).stop()
    for number in [*range(50), 99]:
        db.sql("INSERT INTO item VALUES (%s)", [number])
    pipeline.spawn("run").wait_for_log("division by zero")
    assert len(as_sent(pipeline, "item")) == 50


def test_changes_that_may_be_repeated_are_not_numbered_anew(pipeline, db):
    db.sql("CREATE PUBLICATION wide FOR TABLE log, item; CREATE PUBLICATION narrow FOR TABLE log")
    pipeline.settings |= {"source.plugin": "pgoutput", "source.publication": "wide"}
    start(pipeline).kill()
    narrow = ("--set", "source.publication=narrow")
    assert "numbers them differently" in pipeline.command("run", *narrow, expect=3).stderr
    start(pipeline).stop()
    pipeline.start(*narrow)


def test_verify_counts_a_repeat_that_no_daemon_can_have_made(pipeline):
    pipeline.settings["sink.delivery"] = "exactly_once"
    start(pipeline)
    (record,) = as_sent(pipeline, "log")
    producer = pipeline.kafka.producer()
    producer.produce(record.topic, record.value, record.key)
    assert producer.flush(30) == 0
    pipeline.command("verify", "log", expect=1)


def test_an_outbox_message_with_no_key_is_repeated_in_its_own_partition(pipeline, db, screen):
    db.sql("CREATE TABLE outbox (id serial PRIMARY KEY, aggregatetype text, payload text)")
    topic = f"{pipeline.prefix}.out"
    pipeline.settings |= {"outbox.tables": "outbox", "outbox.key_column": "", "sink.partitions": 3}
    pipeline.settings["outbox.topic"] = f"{pipeline.prefix}.{{route}}"
    insert = "INSERT INTO outbox (aggregatetype, payload) VALUES ('out', '{}')"
    daemon = start(pipeline)
    db.sql(insert.format("first"))
    pipeline.wait()
    screen.refuse(ANY_OF_THE_SET, after=b"second")
    db.sql(insert.format("second"))
    wait_until(lambda: len(pipeline.kafka.read(topic)) == 2, "the second message")
    daemon.kill()
    screen.refuse(None)
    start(pipeline)
    first, repeat = (r for r in pipeline.kafka.read(topic) if b"second" in r.value)
    assert first.partition == repeat.partition


def test_a_stub_is_not_sent_before_its_pieces_are_stored(pipeline, db, screen):
    pipeline.settings["topics.max.message.bytes"] = 20_000
    daemon = start(pipeline)
    screen.refuse(rb"the end of it")
    refused = screen.refused
    db.sql("INSERT INTO item VALUES (1, repeat('x', 25000) || 'the end of it')")
    wait_until(lambda: screen.refused > refused + 1, "the last piece to be refused twice")
    daemon.kill()
    assert not as_sent(pipeline, "item")
    screen.refuse(None)
    start(pipeline)
    pipeline.assert_mirrors("item")


def test_a_spread_message_is_repeated_in_its_own_partition(pipeline, db, screen):
    pipeline.settings |= {"source.message_prefixes": "*", "sink.spread_prefixes": "*"}
    pipeline.settings["sink.partitions"] = 3
    topic = f"{pipeline.prefix}-messages"
    emit = "SELECT pg_logical_emit_message(true, 'p', g::text) FROM generate_series(1, {}) g"
    daemon = start(pipeline)
    db.sql(emit.format(1))
    pipeline.wait()
    daemon.stop()
    publish_unstored(
        pipeline, screen, emit.format(7), lambda: len(pipeline.kafka.read(topic)) == 8, topic
    )
    start(pipeline)
    sent = pipeline.kafka.read(topic)
    assert (len(sent), len(drop_repeats(sent))) == (15, 8)
    assert {record.partition for record in sent} == {0, 1, 2}


def test_field_numbers_are_stored_before_a_record_has_them(pipeline, db, screen):
    pipeline.settings["sink.format"] = "typed-protobuf"
    daemon = start(pipeline)
    refused = screen.refused
    screen.refuse(rb"fields/[^\0]*item")
    db.sql("INSERT INTO item VALUES (1, 'a')")
    wait_until(lambda: screen.refused > refused, "the numbering to be refused")
    daemon.kill()
    assert not pipeline.kafka.read(pipeline.topic("item"))
    screen.refuse(None)
    start(pipeline)
    assert [row["after"] for row in pipeline.tail("--topic", pipeline.topic("item"))] == [
        {"id": 1, "v": "a"}
    ]


@pytest.mark.parametrize("sink_format", ["protobuf", "json", "typed-protobuf"])
def test_verify_drops_the_repeats_of_a_keyless_table(pipeline, db, screen, sink_format):
    pipeline.settings["sink.format"] = sink_format
    sql = "INSERT INTO log VALUES (1), (1), (2); DELETE FROM log WHERE v = 2"
    publish_unstored(
        pipeline, screen, sql, lambda: len(as_sent(pipeline, "log")) == 5, pipeline.topic("log")
    )
    start(pipeline)
    assert len(as_sent(pipeline, "log")) == 10
    pipeline.command("verify", "log")


def test_a_keyless_copy_is_right_after_a_kill(pipeline, db):
    db.sql("INSERT INTO log SELECT generate_series(1, 20000)")
    pipeline.settings |= {"snapshot.mode": "initial", "snapshot.max_rate": "16kB"}
    daemon = pipeline.start()
    wait_until(lambda: any(r.op == "read" for r in as_sent(pipeline, "log")), "the copy")
    db.sql("DELETE FROM log WHERE v > 100")
    daemon.kill()
    pipeline.settings["snapshot.max_rate"] = 0
    start(pipeline)
    assert_keyless_mirrors(pipeline, "log")
