"""`source.transport = sql`: the same events and promises, with no replication connection."""

import re
from datetime import datetime
from itertools import pairwise

import pytest

from harness import wait_until
from harness.audit import Witness
from support.transports import (
    ITEM,
    MB,
    TRANSPORTS,
    add_items,
    assert_each_once,
    confirmed,
    over,
    serve,
    wal_end,
)

POLL = r"confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name"
PEEK = "pg_logical_slot_peek_binary_changes"
FIRST_ROUND = 10_000
GROWN_ROUND_WAL = 2**30


def commit_items(db, count):
    """Each row is a transaction, and so one message of our plugin."""
    db.sql(f"""DO $$ BEGIN FOR i IN 1..{count} LOOP
                   INSERT INTO item DEFAULT VALUES; COMMIT;
               END LOOP; END $$""")


def rounds(server):
    """The last position and the most messages that each round has asked for."""
    asked = rf"execute <unnamed>: .*{PEEK}\('\w+', '(\w+)/(\w+)', (\d+)"
    found = re.findall(asked, server.log_path.read_text())
    return [(int(high, 16) << 32 | int(low, 16), int(size)) for high, low, size in found]


def test_a_server_without_senders_is_polled_and_never_consumed(new_postgres, new_pipeline):
    server = new_postgres({"max_wal_senders": 0, "log_statement": "all", "autovacuum": "off"})
    db = server.admin
    db.sql(f"{ITEM}; CREATE ROLE ferry LOGIN REPLICATION; GRANT SELECT ON item TO ferry")
    pipeline = over("sql", new_pipeline(db))
    pipeline.dsn = db.dsn_with(user="ferry")
    pipeline.settings["source.poll_interval"] = "400ms"
    serve(pipeline)
    db.sql(add_items(3))
    assert_each_once(pipeline)

    def pauses():
        """Between the polls that followed the latest peek."""
        since = server.log_path.read_text().rpartition(PEEK)[2]
        stamps = re.findall(rf"^(\S+ \S+) .*{POLL}", since, re.M)
        times = [datetime.fromisoformat(stamp) for stamp in stamps]
        found = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
        return found if len(found) >= 9 else None

    found = wait_until(pauses, "the polls to back off")
    assert min(found[:3]) < 0.2
    assert all(pause >= 0.39 for pause in found[6:]), found
    assert min(found[6:]) < 0.6, "source.poll_interval is the longest pause"

    assert confirmed(pipeline) >= pipeline.events("item")[-1].commit_lsn
    called = set(re.findall(r"pg_logical_slot_\w+|pg_replication_slot_\w+", server.process.log))
    assert called == {PEEK, "pg_replication_slot_advance"}


def test_both_transports_publish_the_same_bytes(db, new_pipeline):
    db.sql(f"{ITEM}; ALTER TABLE item ALTER note SET STORAGE EXTERNAL; CREATE TABLE log (n int)")
    pipelines = [over(transport, new_pipeline(db)) for transport in TRANSPORTS]
    serve(*pipelines)
    db.psql(f"""
        {add_items(300, 1000)};
        INSERT INTO item (note) VALUES (repeat('é', 9000)), (NULL), ('it''s \\');
        UPDATE item SET id = -id WHERE id > 298;
        BEGIN; INSERT INTO log VALUES (1); SAVEPOINT s; DELETE FROM item; ROLLBACK TO s; COMMIT;
        BEGIN; DELETE FROM item; ROLLBACK;
        ALTER TABLE item ADD born timestamptz DEFAULT '2020-01-02 03:04+05', ADD span int4range;
        UPDATE item SET span = '[1,5)' WHERE id = 1;
        BEGIN; DELETE FROM item WHERE id = 2; PREPARE TRANSACTION '{db.name}';
        INSERT INTO log VALUES (2);
        COMMIT PREPARED '{db.name}';
        TRUNCATE item, log;""")
    for pipeline in pipelines:
        pipeline.wait()
    for table, ops in (("item", {"update", "delete", "tombstone"}), ("log", set())):
        streamed, polled = (pipeline.records(table) for pipeline in pipelines)
        assert {r.op for r in polled} >= {"insert", "truncate", *ops}
        assert [(r.key, r.value) for r in polled] == [(r.key, r.value) for r in streamed]


def test_a_pipeline_switches_transports_between_runs(pipeline, db):
    db.sql(ITEM)
    pipeline.command("init")
    witness = Witness(db)
    for transport, end in (("sql", "kill"), ("stream", "kill"), ("sql", "stop"), ("stream", None)):
        (daemon,) = serve(over(transport, pipeline))
        db.sql(add_items(5))
        pipeline.wait()
        db.sql("UPDATE item SET note = note || 'y'")  # may or may not get out before the end
        if end:
            getattr(daemon, end)()
            db.sql("DELETE FROM item WHERE id = (SELECT min(id) FROM item)")
    pipeline.wait()
    witness.audit(pipeline.records("item")).assert_clean()


def test_a_round_that_is_cut_short_skips_nothing(pipeline, db):
    """A round ends at the first commit after 10,000 messages, here one for each transaction."""
    db.sql(ITEM)
    over("sql", pipeline).command("init")
    with db.connect(autocommit=False) as spanning:  # begins in the first round, ends in the last
        spanning.execute("INSERT INTO item VALUES (1000000)")
        commit_items(db, 20500)
    serve(pipeline)
    assert_each_once(pipeline)


@pytest.fixture
def logged(new_postgres, new_pipeline):
    """A pipeline with a slot, on a server of its own whose log shows the rounds."""
    db = new_postgres({"log_statement": "all", "autovacuum": "off", "wal_init_zero": "off"}).admin
    db.sql(ITEM)
    pipeline = over("sql", new_pipeline(db))
    pipeline.command("init")
    return pipeline


def test_rounds_grow_in_a_backlog_up_to_a_gigabyte_of_wal(logged):
    db = logged.db
    commit_items(db, FIRST_ROUND + 500)
    with db.connect() as connection:
        for _ in range(GROWN_ROUND_WAL // 2**24 + 2):
            connection.execute("SELECT pg_logical_emit_message(false, 'pad', ''), pg_switch_wal()")
    db.sql(add_items())
    end = wal_end(logged)
    serve(logged)
    assert_each_once(logged)

    first, grown, last = rounds(db.server)[:3]
    cut = logged.events("item")[FIRST_ROUND - 1].commit_lsn
    assert grown == (cut + GROWN_ROUND_WAL, 16 * FIRST_ROUND)
    # A round of the first size goes any distance, so one long transaction is decoded only once.
    assert first[1] == last[1] == FIRST_ROUND
    assert min(first[0], last[0]) >= end


def test_rounds_shrink_after_a_backlog_and_heed_a_new_temp_file_limit(logged):
    db = logged.db

    def sizes_after_backlog():
        daemon.freeze()
        before = len(rounds(db.server))
        commit_items(db, FIRST_ROUND + 500)
        daemon.thaw()
        logged.wait()
        db.sql(add_items())
        logged.wait()
        return [size for _, size in rounds(db.server)[before:]]

    (daemon,) = serve(logged)
    sizes = sizes_after_backlog()
    assert (max(sizes), sizes[-1]) == (16 * FIRST_ROUND, FIRST_ROUND)
    db.server.configure({"temp_file_limit": "1GB"})
    db.server.reload()
    assert set(sizes_after_backlog()) == {FIRST_ROUND}
    assert_each_once(logged)


@pytest.mark.slow
def test_a_round_is_fetched_in_bounded_memory(pipeline, db):
    rows = 100_000
    db.sql(ITEM)
    (daemon,) = serve(over("sql", pipeline))
    db.sql(add_items(rows, 1000))
    pipeline.wait(timeout=300)
    assert sum(r.op == "insert" for r in pipeline.kafka.scan(pipeline.topic("item"))) == rows
    print(f"{rows / 1000:.0f} MB in one round: {daemon.peak_rss() / MB:.1f} MB resident")
    assert daemon.peak_rss() < 64 * MB


def test_a_slot_that_is_consumed_between_polls_is_no_silent_gap(pipeline, db):
    db.sql(ITEM)
    (daemon,) = serve(over("sql", pipeline))

    def freeze_between_polls():
        daemon.thaw()
        daemon.freeze()
        busy = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s AND state <> %s"
        return db.value(busy, [pipeline.slot, "idle"]) == 0

    wait_until(freeze_between_polls, "the slot to be free")
    db.sql(add_items())
    db.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", [pipeline.slot])
    daemon.thaw()
    assert daemon.wait() == 3
    assert "position set" in daemon.log
