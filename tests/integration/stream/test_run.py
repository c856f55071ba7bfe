"""`walferry run` and `init` on a healthy system: slots, topics, keys and an orderly stop."""

import pytest

from harness import Mark, event_pb2, state_pb2, wait_until
from support.transports import confirmed, each_transport


def stored_position(pipeline):
    records = [r for r in pipeline.kafka.read(f"{pipeline.prefix}-state") if r.key == b"position"]
    return state_pb2.State.FromString(state_pb2.Stored.FromString(records[-1].value).state).position


def java_partition(key, partitions):
    """Java's client: murmur2 with its seed, made positive."""
    m, mask = 0x5BD1E995, 0xFFFFFFFF
    h = 0x9747B28C ^ len(key)
    whole = len(key) // 4 * 4
    for at in range(0, whole, 4):
        k = int.from_bytes(key[at : at + 4], "little") * m & mask
        h = (h * m & mask) ^ ((k ^ k >> 24) * m & mask)
    if whole < len(key):
        h = (h ^ int.from_bytes(key[whole:], "little")) * m & mask
    h = (h ^ h >> 13) * m & mask
    return ((h ^ h >> 15) & 0x7FFFFFFF) % partitions


def test_a_first_start_creates_the_slot_and_the_topics(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    pipeline.settings |= {"sink.partitions": 3, "topics.retention.ms": 123456789}
    pipeline.start()
    assert db.slot(pipeline.slot)["plugin"] == "walferry"
    wait_until(lambda: pipeline.topic("item") in pipeline.topics(), "the table's topic")
    partitions = pipeline.kafka.partitions(pipeline.prefix)
    assert (partitions[pipeline.topic("item")], partitions[f"{pipeline.prefix}-state"]) == (3, 1)
    assert pipeline.kafka.config(pipeline.topic("item"))["retention.ms"] == "123456789"
    assert pipeline.kafka.config(f"{pipeline.prefix}-state")["cleanup.policy"] == "compact"


def test_a_slot_that_the_user_made_is_adopted_with_its_backlog(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    db.create_slot(pipeline.slot)
    db.sql("INSERT INTO item VALUES (1), (2)")
    pipeline.start()
    pipeline.wait()
    assert [(r.op, r.after) for r in pipeline.records("item")] == [
        ("insert", {"id": 1}),
        ("insert", {"id": 2}),
    ]


def test_init_fixes_the_start_and_can_be_repeated(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    pipeline.command("init")
    first = stored_position(pipeline)
    assert (first.slot, first.database, first.lsn) == (
        pipeline.slot,
        db.name,
        confirmed(pipeline),
    )
    db.sql("INSERT INTO item VALUES (1)")
    pipeline.command("init")
    assert stored_position(pipeline).lsn == first.lsn

    daemon = pipeline.start()
    pipeline.command("init")
    db.sql("INSERT INTO item VALUES (2)")
    pipeline.wait()
    assert [r.after["id"] for r in pipeline.records("item")] == [1, 2]
    assert "warning" not in daemon.log, "init must not fence a running daemon"


def test_an_event_says_who_and_when(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY, name text)")
    pipeline.start()
    with db.connect() as session, session.transaction():
        session.execute("INSERT INTO item VALUES (1, 'a'), (2, NULL)")
        xid, began, inside = session.execute(
            "SELECT pg_current_xact_id()::text::bigint, extract(epoch FROM now()) * 1000000,"
            " pg_current_wal_insert_lsn() - '0/0'"
        ).fetchone()
    ended, after = db.sql(
        "SELECT extract(epoch FROM now()) * 1000000, pg_current_wal_insert_lsn() - '0/0'"
    )[0]
    pipeline.wait()
    records = pipeline.records("item")
    assert [r.after for r in records] == [{"id": 1, "name": "a"}, {"id": 2, "name": None}]
    assert [r.event.ordinal for r in records] == [0, 1]
    for event in (r.event for r in records):
        assert (event.schema, event.table, event.xid, event.epoch) == ("public", "item", xid, 0)
        assert began <= event.commit_time <= ended
        assert inside < event.commit_lsn <= after


def test_keys_depend_on_values_alone_and_are_partitioned_as_java_does(pipeline, db):
    db.sql("CREATE TABLE item (id int, zone text, v int, PRIMARY KEY (zone, id))")
    pipeline.settings["sink.partitions"] = 5
    pipeline.start()
    db.sql("INSERT INTO item SELECT g, repeat('z', g % 7), 0 FROM generate_series(1, 40) g")
    db.sql("ALTER TABLE item RENAME id TO ref; ALTER TABLE item ALTER ref TYPE bigint")
    db.sql("UPDATE item SET v = 1")
    pipeline.wait()
    records = pipeline.records("item")
    assert len(records) == 80
    for record in records:
        zone, number = record.row_key.values()
        key = event_pb2.Key(values=[event_pb2.Value(text=zone), event_pb2.Value(integer=number)])
        assert record.key == key.SerializeToString()
        assert record.partition == java_partition(record.key, 5)


def test_deletes_and_key_changes_leave_tombstones(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY, name text)")
    pipeline.start()
    db.psql("INSERT INTO item VALUES (1, 'a'); UPDATE item SET id = 2; DELETE FROM item;")
    pipeline.wait()
    first, removal, grave, arrival, last, last_grave = records = pipeline.records("item")
    assert [r.op for r in records] == [
        *["insert", "delete", "tombstone"],
        *["insert", "delete", "tombstone"],
    ]
    assert first.key == removal.key == grave.key != arrival.key == last.key == last_grave.key
    assert (removal.before, removal.event.new_key[0].value.integer) == ({"id": 1}, 2)
    assert (arrival.after, arrival.event.old_key[0].value.integer) == ({"id": 2, "name": "a"}, 1)
    assert arrival.identity == (*removal.identity[:3], removal.event.part + 1)


def test_a_truncate_reaches_every_partition(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    pipeline.settings["sink.partitions"] = 4
    pipeline.start()
    db.sql("INSERT INTO item SELECT generate_series(1, 20); TRUNCATE item")
    db.sql("INSERT INTO item VALUES (3)")
    pipeline.wait()
    truncates = [r for r in pipeline.records("item") if r.op == "truncate"]
    assert [r.partition for r in truncates] == [0, 1, 2, 3]
    assert {event_pb2.Key.FromString(r.key).reserved.table for r in truncates} == {"item"}
    pipeline.assert_mirrors("item")


@pytest.mark.parametrize("policy", ["delete", "compact"])
def test_a_keyless_table_keeps_to_one_partition(pipeline, db, policy):
    db.sql("CREATE TABLE note (n int)")
    pipeline.settings |= {"sink.partitions": 3, "topics.cleanup.policy": policy}
    pipeline.start()
    db.sql("INSERT INTO note SELECT generate_series(1, 10)")
    pipeline.wait()
    records = pipeline.records("note")
    assert [(r.partition, r.after["n"]) for r in records] == [(0, n) for n in range(1, 11)]
    keys = {r.key for r in records}
    assert len(keys) == 10 if policy == "compact" else keys == {None}


def test_unchanged_toast_is_marked(pipeline, db):
    db.sql("CREATE TABLE page (id int PRIMARY KEY, hits int, body text)")
    db.sql("ALTER TABLE page ALTER body SET STORAGE EXTERNAL")
    pipeline.start()
    db.sql("INSERT INTO page VALUES (1, 0, repeat('x', 9000)); UPDATE page SET hits = 1")
    pipeline.wait()
    assert pipeline.records("page")[-1].after == {"id": 1, "hits": 1, "body": Mark.UNCHANGED}
    pipeline.assert_mirrors("page")


@each_transport
def test_sigterm_commits_confirms_and_exits_0(pipeline, db, transport):
    db.sql("CREATE TABLE item (id serial PRIMARY KEY)")
    pipeline.settings["source.transport"] = transport
    pipeline.command("init")
    daemon = pipeline.spawn("run")
    db.sql("INSERT INTO item DEFAULT VALUES")
    pipeline.wait()
    daemon.stop()
    assert confirmed(pipeline) == stored_position(pipeline).lsn
    assert stored_position(pipeline).lsn >= pipeline.events("item")[-1].commit_lsn
    assert "warning" not in daemon.log


def test_the_json_format_in_kafka(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY, total numeric)")
    pipeline.settings["sink.format"] = "json"
    pipeline.start()
    db.sql("INSERT INTO item VALUES (7, 12.50); DELETE FROM item")
    pipeline.wait()
    insert, delete, tombstone = pipeline.kafka.read(pipeline.topic("item"))
    assert insert.key == delete.key == tombstone.key == b"[7]"
    assert b'"after":{"id":7,"total":"12.50"}' in insert.value
    assert tombstone.value is None
    assert [event["op"] for event in pipeline.tail()] == ["insert", "delete"]


def test_wait_may_start_first_and_covers_asynchronous_commits(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    db.create_slot(pipeline.slot)
    db.sql("SET synchronous_commit = off; INSERT INTO item VALUES (1)")
    waiter = pipeline.spawn("wait", "--timeout", "60")
    pipeline.spawn("run")
    assert waiter.wait() == 0
    assert len(pipeline.records("item")) == 1


def test_wait_times_out_and_says_what_is_missing(pipeline, db):
    assert "no state" in pipeline.command("wait", "--timeout", "1", expect=1).stderr
    pipeline.command("init")
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    assert "short of" in pipeline.command("wait", "--timeout", "1", expect=1).stderr


def test_wait_returns_while_the_pipeline_stays_busy(pipeline, db, scratch):
    db.sql("CREATE TABLE item (id serial PRIMARY KEY)")
    (scratch / "load.sql").write_text("INSERT INTO item DEFAULT VALUES;\n")
    pipeline.start()
    load = db.start_pgbench("-n", "-f", scratch / "load.sql", "-R", "1000", "-T", "60")
    for _ in range(5):
        pipeline.wait()
    assert load.running
    load.kill()
