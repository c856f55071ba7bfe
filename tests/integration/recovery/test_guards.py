"""Every cause of exit 3, and the way out that docs/operate/troubleshooting.md gives for it."""

import secrets
import time
from contextlib import suppress

import psycopg
import pytest

from harness import Pipeline, state_pb2, wait_until
from support.recovery import (
    TABLE,
    assert_quoted,
    assert_refuses,
    assert_stops,
    begin,
    follow,
    insert,
    lsn,
    move_to,
    position,
    published,
    sql_is_slow,
    start,
    stop,
)
from support.transports import each_transport

ADVANCE = "SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())"
DROP = "SELECT pg_drop_replication_slot(%s)"
COPY = "SELECT pg_copy_logical_replication_slot(%s, %s)"


@pytest.fixture
def private(private_postgres, new_pipeline):
    return new_pipeline(private_postgres.admin)


@pytest.fixture
def new_copy(scratch, cleanup):
    """A running copy of a server, which is stopped meanwhile."""

    def make(server, recovering=False):
        server.stop()
        folder = scratch / f"copy-{secrets.token_hex(3)}"
        copy = cleanup.enter_context(server.copy(folder, recovering))
        server.start()
        return copy

    return make


def on_slot(pipeline, statement, *more):
    """Run a slot function as soon as no reader has the slot."""

    def done():
        with suppress(psycopg.errors.ObjectInUse):
            return pipeline.db.sql(statement, [pipeline.slot, *more])

    wait_until(done, "the slot to be free")


def grow_wal(server):
    """Move the end of WAL to the next segment, with no change to any table."""
    server.admin.psql("SELECT pg_logical_emit_message(false, 'pad', ''); SELECT pg_switch_wal();")


def twin(pipeline, scratch, cleanup, **changes):
    """Another daemon's view of the same pipeline, with logs of its own."""
    folder = scratch / secrets.token_hex(3)
    folder.mkdir()
    other = Pipeline(
        changes.get("db", pipeline.db), pipeline.brokers, folder, changes.get("slot", pipeline.slot)
    )
    other.settings = {**pipeline.settings, "sink.topic_prefix": pipeline.prefix}
    return cleanup.enter_context(other)


def assert_undisturbed(daemon):
    """A fenced daemon would have begun a second session."""
    assert daemon.running
    assert daemon.log.count("streaming from") == 1, daemon.log


def put_state(pipeline, key, value):
    producer = pipeline.kafka.producer()
    producer.produce(f"{pipeline.prefix}-state", value, key, partition=0)
    assert producer.flush(30) == 0


def get_state(pipeline):
    return {record.key: record.value for record in pipeline.kafka.read(f"{pipeline.prefix}-state")}


def flip_a_bit(value):
    middle = len(value) // 2
    return value[:middle] + bytes([value[middle] ^ 1]) + value[middle + 1 :]


def of_a_later_version(value):
    stored = state_pb2.Stored.FromString(value)
    stored.version += 1
    return stored.SerializeToString()


# The slot


@sql_is_slow
def test_a_rewound_slot_repeats_nothing_and_raises_no_alarm(private, transport):
    db = private.db
    daemon = begin(private, transport)
    db.sql(COPY, [private.slot, "early"])
    for id_, mode in [(2, None), (4, "immediate"), (6, "fast")]:
        insert(db, id_)
        private.wait()
        stop(private, daemon)
        db.sql(DROP, [private.slot])
        db.sql(COPY, ["early", private.slot])
        if mode:
            db.server.restart(mode)
        found = position(private)
        assert lsn(found["slot_lsn"]) < lsn(found["lsn"])
        insert(db, id_ + 1)
        daemon = start(private)
    assert published(private) == [(0, id_) for id_ in range(1, 8)]


LAST_WORK = {
    "a lone message": "SELECT pg_logical_emit_message(false, 'note', 'x')",
    "a message from a rollback": """BEGIN; INSERT INTO item VALUES (2);
        SELECT pg_logical_emit_message(false, 'note', 'x'); ROLLBACK""",
    "a message ahead of its transaction": """BEGIN; INSERT INTO item VALUES (3);
        SELECT pg_logical_emit_message(false, 'note', 'x'); COMMIT""",
    "many frames": "INSERT INTO item SELECT generate_series(100, 30000)",
    "an excluded table": "CREATE TABLE other AS SELECT generate_series(1, 30000)",
    "a rewrite": "ALTER TABLE item ALTER id TYPE bigint",
}


def test_no_kind_of_last_transaction_makes_a_restart_look_like_a_restore(private, scratch):
    db = private.db
    flags = ("--stdout", "--state-file", scratch / "state")
    private.settings |= {"source.message_prefixes": "note", "source.exclude_tables": "other"}
    db.sql(TABLE)
    daemon = start(private, *flags)
    db.sql(COPY, [private.slot, "early"])
    for work in LAST_WORK.values():
        db.psql(f"{work}; CHECKPOINT;")
        private.command("wait", *flags)
        stop(private, daemon)
        db.sql(DROP, [private.slot])
        db.sql(COPY, ["early", private.slot])
        db.server.restart()
        daemon = start(private, *flags)
    private.command("wait", *flags)
    assert daemon.output == ""


@pytest.mark.slow
@each_transport
def test_a_running_daemon_outlasts_a_crash_and_a_restart(private, transport):
    begin(private, transport)
    for id_, mode in [(2, "immediate"), (3, "fast"), (4, "immediate")]:
        private.db.server.restart(mode)
        insert(private.db, id_)
        private.wait()
    assert published(private) == [(0, 1), (0, 2), (0, 3), (0, 4)]


@sql_is_slow
@pytest.mark.parametrize("how", ["advanced", "re-created", "dropped"])
def test_a_slot_that_lost_changes(pipeline, db, transport, how):
    stop(pipeline, begin(pipeline, transport))
    stored = position(pipeline)["lsn"]
    insert(db, 2)
    on_slot(pipeline, ADVANCE if how == "advanced" else DROP)
    if how == "re-created":
        db.create_slot(pipeline.slot)
    heading = "The slot is missing" if how == "dropped" else "The slot is ahead"
    words = assert_refuses(pipeline, heading, "--adopt")
    assert stored in words
    if how != "dropped":
        assert db.slot(pipeline.slot)["confirmed_flush_lsn"] in words
    follow(pipeline, heading)
    insert(db, 3)
    assert published(pipeline) == [(0, 1), (1, 3)]


@pytest.mark.parametrize(
    ("statement", "heading"),
    [(ADVANCE, "The slot is ahead"), (DROP, "The slot is missing")],
    ids=["advanced", "dropped"],
)
def test_a_slot_that_is_moved_between_two_polls(pipeline, db, statement, heading):
    daemon = begin(pipeline, "sql")
    daemon.freeze()
    insert(db, 2)
    on_slot(pipeline, statement)
    insert(db, 3)
    daemon.thaw()
    assert_stops(daemon, heading)
    assert [record.after for record in pipeline.records("item") if record.op == "insert"] == [
        {"id": 1}
    ]


@pytest.mark.slow
def test_another_plugins_slot_under_our_name(pipeline, db):
    stop(pipeline, begin(pipeline))
    on_slot(pipeline, DROP)
    db.create_slot(pipeline.slot, "test_decoding")
    assert "test_decoding" in assert_refuses(pipeline, "Another slot has taken the name")
    follow(pipeline, "Another slot has taken the name")
    insert(db, 2)
    assert published(pipeline) == [(0, 1), (1, 2)]


@each_transport
def test_a_slot_that_is_invalidated_under_a_daemon(private, scratch, transport):
    db = private.db
    daemon = begin(private, transport)
    daemon.freeze()
    db.server.configure({"max_slot_wal_keep_size": 0})

    def lost():
        grow_wal(db.server)
        db.sql("CHECKPOINT")
        return db.slot(private.slot)["wal_status"] == "lost"

    wait_until(lost, "the slot to be invalidated", timeout=10)
    db.server.configure({"max_slot_wal_keep_size": -1})
    insert(db, 2)
    daemon.thaw()
    assert "max_slot_wal_keep_size" in assert_stops(daemon, "The slot was invalidated")
    stateless = ("--stdout", "--state-file", scratch / "state", "--adopt")
    assert "no state" in assert_refuses(private, "The slot was invalidated", *stateless)
    follow(private, "The slot was invalidated")
    insert(db, 3)
    assert published(private) == [(0, 1), (1, 3)]


# The server


def test_a_misconfigured_daemon_never_fences_the_rightful_one(
    pipeline, db, new_database, private_postgres, scratch, cleanup
):
    heading = "Another cluster, database or slot"
    daemon = begin(pipeline)
    elsewhere = twin(pipeline, scratch, cleanup, db=private_postgres.admin)
    for words, other in [
        ("another cluster", elsewhere),
        ("another database", twin(pipeline, scratch, cleanup, db=new_database())),
        ("another slot", twin(pipeline, scratch, cleanup, slot=f"{pipeline.slot}_x")),
    ]:
        for transport in ("stream", "sql"):
            other.settings["source.transport"] = transport
            assert words in assert_refuses(other, heading, "--adopt")
    assert db.slot(f"{pipeline.slot}_x") is None
    assert elsewhere.db.slot(pipeline.slot) is None
    insert(db, 2)
    pipeline.wait()
    assert_undisturbed(daemon)

    daemon.stop()
    elsewhere.db.sql(TABLE)
    follow(elsewhere, heading)
    insert(elsewhere.db, 3)
    assert published(elsewhere) == [(0, 1), (0, 2), (1, 3)]


@sql_is_slow
def test_a_restored_copy(private, new_copy, scratch, cleanup, transport):
    heading = "The server was restored"
    stop(private, begin(private, transport))
    copy = new_copy(private.db.server)
    clone = twin(private, scratch, cleanup, db=copy.admin)
    daemon = start(private)
    insert(private.db, 2)
    grow_wal(private.db.server)
    private.wait()
    assert "past the end" in assert_refuses(clone, heading)
    assert "past the end" in clone.command("wait", "--timeout", "10", expect=3).stderr

    # A change of the same size may get the same xid and LSN, and differ only in its commit time.
    insert(copy.admin, 20)
    grow_wal(copy)
    grow_wal(copy)
    found = position(clone)
    assert lsn(found["slot_lsn"]) < lsn(found["lsn"]) < lsn(found["server_wal_end"])
    assert "other transactions" in assert_refuses(clone, heading)
    insert(private.db, 3)
    private.wait()
    assert_undisturbed(daemon)

    daemon.stop()
    follow(clone, heading)
    # A shutdown may or may not have rewound the slot to before the first row.
    rewound = lsn(found["slot_lsn"]) < private.events("item")[0].commit_lsn
    repeats = [(1, 1)] if rewound else []
    assert published(clone) == [(0, 1), (0, 2), (0, 3), *repeats, (1, 20)]


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["original", "copy"])
def test_a_restored_copy_where_only_one_side_changed_a_table(private, new_copy, writer):
    stop(private, begin(private))
    original = private.db.server
    copy = new_copy(original)
    insert((original if writer == "original" else copy).admin, 2)
    daemon = start(private)
    grow_wal(original)
    private.wait()
    daemon.stop()
    grow_wal(copy)
    grow_wal(copy)
    move_to(private, copy)
    assert "other transactions" in assert_refuses(private, "The server was restored")


@sql_is_slow
def test_a_diverged_timeline(private, new_copy, transport):
    heading = "The timeline has diverged"
    stop(private, begin(private, transport))
    original = private.db.server
    fork = new_copy(original, recovering=True)
    fork.promote()
    daemon = start(private)
    insert(private.db, 2)
    private.wait()
    daemon.stop()

    insert(fork.admin, 20)
    grow_wal(fork)
    move_to(private, fork)
    assert "on timeline 2, diverged from that at" in assert_refuses(private, heading)
    follow(private, heading)
    assert published(private) == [(0, 1), (0, 2), (1, 20)]

    move_to(private, original)
    assert "on timeline 1, has diverged" in assert_refuses(private, heading)


@pytest.mark.slow
@each_transport
def test_two_timelines_with_one_number(private, new_copy, transport):
    stop(private, begin(private, transport))
    first = new_copy(private.db.server, recovering=True)
    insert(private.db, 2)
    second = new_copy(private.db.server, recovering=True)
    first.promote()
    second.promote()
    move_to(private, first)
    start(private).stop()
    move_to(private, second)
    assert "on timeline 2, has diverged" in assert_refuses(private, "The timeline has diverged")


@pytest.mark.slow
def test_a_role_that_may_not_read_the_timeline_history(private, new_copy):
    private.db.sql("CREATE ROLE walferry LOGIN REPLICATION")
    stop(private, begin(private, "sql"))
    insert(private.db, 2)
    fork = new_copy(private.db.server, recovering=True)
    fork.promote()
    move_to(private, fork)
    private.dsn = private.db.dsn_with(user="walferry")
    assert "GRANT EXECUTE" in assert_refuses(private, "The timeline history cannot be read")
    follow(private, "The timeline history cannot be read")
    private.db.sql("REVOKE EXECUTE ON FUNCTION pg_read_file(text) FROM walferry")
    private.daemons[-1].stop()
    start(private)
    assert published(private) == [(0, 1), (0, 2)]


def test_a_fenced_daemon_gives_way_to_an_owner_on_another_server(
    private, new_copy, scratch, cleanup
):
    stop(private, begin(private))
    copy = new_copy(private.db.server)
    old = start(private)
    grow_wal(copy)  # with the same transactions and more WAL, the copy passes for the original
    successor = twin(private, scratch, cleanup, db=copy.admin)
    new = start(successor)
    successor.wait()
    insert(private.db, 2)
    assert f":{new.pid}," in assert_stops(old, "The pipeline has a new owner")
    follow(private, "The pipeline has a new owner")
    assert private.db.slot(private.slot) is None
    insert(copy.admin, 20)
    assert published(successor) == [(0, 1), (0, 20)]
    assert_undisturbed(new)


# The state


@pytest.mark.parametrize(
    "harm", ["deleted", "flipped", pytest.param("table lost", marks=pytest.mark.slow)]
)
def test_lost_or_damaged_state_in_kafka(pipeline, db, harm):
    stop(pipeline, begin(pipeline))
    state = get_state(pipeline)
    if harm == "deleted":
        pipeline.kafka.delete(f"{pipeline.prefix}-state")
    elif harm == "flipped":
        put_state(pipeline, b"position", flip_a_bit(state[b"position"]))
    else:
        (key,) = (key for key in state if key.startswith(b"table/"))
        put_state(pipeline, key, None)
    insert(db, 2)
    heading = "There is no state" if harm == "deleted" else "The state is damaged"
    assert f"{pipeline.prefix}-state" in assert_refuses(pipeline, heading)
    before = int(time.time())
    follow(pipeline, heading)
    first, (epoch, id_) = published(pipeline)
    assert (first, id_) == ((0, 1), 2)
    assert epoch == 1 if harm == "table lost" else before <= epoch <= time.time()


@pytest.mark.parametrize("harm", ["deleted", "emptied", "cut", "flipped"])
def test_a_lost_or_damaged_state_file(pipeline, db, scratch, harm):
    state = scratch / "state"
    flags = ("--stdout", "--state-file", state)
    db.sql(TABLE)
    pipeline.command("init", *flags)
    good = state.read_bytes()
    if harm == "deleted":
        state.unlink()
    else:
        state.write_bytes({"emptied": b"", "cut": good[:-9], "flipped": flip_a_bit(good)}[harm])
    insert(db, 1)
    heading = "There is no state" if harm == "deleted" else "The state is damaged"
    assert str(state) in assert_refuses(pipeline, heading, *flags)
    before = int(time.time())
    follow(pipeline, heading, *flags)
    (event,) = pipeline.daemons[-1].wait_for_output(1)
    assert event["after"] == {"id": 1}
    assert before <= event["epoch"] <= time.time()


@pytest.mark.parametrize("place", ["kafka", "file"])
def test_state_of_a_later_version_is_left_alone(pipeline, db, scratch, place):
    file = scratch / "state"
    flags = ("--stdout", "--state-file", file) if place == "file" else ()

    def read():
        return file.read_bytes() if flags else get_state(pipeline)[b"position"]

    pipeline.command("init", *flags)
    later = of_a_later_version(read())
    if flags:
        file.write_bytes(later)
    else:
        put_state(pipeline, b"position", later)
    for command in ("run --adopt", "position set --yes", "drop --yes"):
        refusal = pipeline.command(command, *flags, expect=3)
        assert_quoted("The state is of a later release", refusal.stderr)
    assert read() == later
    assert db.slot(pipeline.slot)


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_a_state_topic_that_is_not_compacted(pipeline, db, policy):
    pipeline.kafka.create(f"{pipeline.prefix}-state", config={"cleanup.policy": policy})
    assert policy in assert_refuses(pipeline, "The state topic is not compacted")
    assert db.slot(pipeline.slot) is None


@pytest.mark.slow
def test_compacting_the_state_topic_lets_the_daemon_start(pipeline, db):
    db.sql(TABLE)
    pipeline.kafka.create(f"{pipeline.prefix}-state", config={"cleanup.policy": "delete"})
    follow(pipeline, "The state topic is not compacted")
    insert(db, 1)
    assert published(pipeline) == [(0, 1)]


def test_a_spare_with_a_mistyped_prefix_does_not_adopt_the_slot(pipeline, scratch, cleanup):
    daemon = begin(pipeline)
    mistyped = twin(pipeline, scratch, cleanup)
    mistyped.settings["sink.topic_prefix"] = f"{pipeline.prefix}x"
    heading = "The slot is locked and there is no state"
    assert_quoted(heading, mistyped.command("init", expect=3).stderr)
    follow(pipeline, heading)
    spare = mistyped.spawn("run")
    spare.wait_for_log("waiting as a spare")
    daemon.stop()
    assert "another daemon" in assert_stops(spare, "There is no state")
    assert mistyped.topics() == []


@pytest.mark.parametrize("loss", ["deleted", "dropped"])
def test_adopt_does_not_cover_a_loss_after_the_start(
    pipeline, db, postgres, new_proxy, scratch, loss
):
    state = scratch / "state"
    flags = ("--stdout", "--state-file", state)
    proxy = new_proxy(postgres.port)
    pipeline.dsn = db.dsn_with(port=proxy.port)
    daemon = start(pipeline, *flags, "--adopt")
    pipeline.dsn = db.dsn
    proxy.cut(refuse=True)
    daemon.wait_for_log("retrying")
    if loss == "deleted":
        state.unlink()
    else:
        pipeline.command("drop", "--yes", *flags)
    proxy.resume()
    if loss == "deleted":
        assert "had stored one" in assert_stops(daemon, "There is no state")
    else:
        assert_stops(daemon, "The pipeline was dropped")
        assert db.slot(pipeline.slot) is None
        follow(pipeline, "The pipeline was dropped", *flags)
        assert position(pipeline, *flags)["epoch"] == 1


def test_a_row_over_the_limit(pipeline, db, scratch):
    flags = ("--stdout", "--state-file", scratch / "state", "--set", "source.max_row_size=1MB")
    db.sql("CREATE TABLE item (id int PRIMARY KEY, body text)")
    daemon = start(pipeline, *flags)
    db.sql("INSERT INTO item VALUES (1, repeat('x', 2000000))")
    assert_stops(daemon, "A row is too large")
    follow(pipeline, "A row is too large", *flags)
    assert pipeline.daemons[-1].wait_for_output(1)[0]["after"] == {"id": 1}
