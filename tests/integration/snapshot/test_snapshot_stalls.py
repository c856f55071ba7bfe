"""A copy holds up neither the stream nor the database, whatever holds up the copy."""

import os
import signal

import pytest

from harness import wait_until
from support.copying import (
    KEYED,
    KEYLESS,
    assert_keyless_mirrors,
    assert_mirrors,
    await_op,
    count_ops,
    either_table,
    fill,
    read_from_standby,
    so_far,
)
from support.transports import each_transport

PROMISED_SECONDS = 15
COPYING = """SELECT pid FROM pg_stat_activity WHERE datname = current_database()
             AND state = 'active' AND query LIKE 'COPY %%'"""
HOLDS = """SELECT count(*) FROM pg_locks WHERE relation = 'item'::regclass
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


def write_megabytes(db, count):
    """Each transaction has one. They do not compress, so they fill every buffer on their way."""
    text = "SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 1024)"
    insert = f"INSERT INTO other (v) SELECT ({text}) FROM generate_series(1, 32)"
    db.sql(f"DO $$ BEGIN FOR n IN 1 .. {count} LOOP {insert}; COMMIT; END LOOP; END $$")


def begin_slow_copy(pipeline, key, rows=100_000, rate="8kB"):
    fill(pipeline.db, rows, key)
    pipeline.db.sql("CREATE TABLE other (id serial PRIMARY KEY, v text)")
    pipeline.settings |= {"snapshot.mode": "initial", "snapshot.max_rate": rate}
    daemon = pipeline.spawn("run")
    await_op(pipeline, "item", "read")
    await_op(pipeline, "other", "snapshot_end")
    return daemon


def is_copied(pipeline):
    return count_ops(so_far(pipeline, "item"))["snapshot_end"] > 0


@either_table
def test_the_stream_goes_on_beside_a_copy(pipeline, db, key):
    begin_slow_copy(pipeline, key)
    db.sql("INSERT INTO item VALUES (0, 'new'); INSERT INTO other DEFAULT VALUES")
    db.sql("DELETE FROM other")
    await_op(pipeline, "other", "delete")
    await_op(pipeline, "item", "insert")
    assert not is_copied(pipeline)


@each_transport
def test_a_wait_for_a_keyless_copy_outlasts_the_timeout(pipeline, db, transport):
    """The update has to wait for the copy, and more piles up behind it than any buffer holds."""
    pipeline.settings |= {"source.timeout": "2s", "source.transport": transport}
    daemon = begin_slow_copy(pipeline, KEYLESS, rows=50_000, rate="80kB")
    db.sql("UPDATE item SET v = 'new' WHERE id = 50000")
    write_megabytes(db, 30)
    assert not is_copied(pipeline)
    pipeline.wait()
    assert count_ops(pipeline.records("item"))["truncate"] == 1
    assert daemon.log.count("streaming from") == 1
    assert_keyless_mirrors(pipeline, "item")
    assert count_ops(pipeline.records("other"))["insert"] == 30 * 32


def hold_up_a_whole_answer(pipeline, db, rows):
    """The rows overfill the queue but fit into the socket, so the session looks idle."""
    pipeline.settings |= {"source.timeout": "2s", "source.transport": "sql"}
    pipeline.settings["service.queue_size"] = "128kB"
    daemon = begin_slow_copy(pipeline, KEYLESS, rows=rows, rate="80kB")
    db.sql("""UPDATE item SET v = 'new' WHERE id = 30000;
              INSERT INTO other (v) SELECT repeat('x', 1000) FROM generate_series(1, 400)""")
    assert not is_copied(pipeline)
    return daemon


def test_a_daemon_that_freezes_in_that_wait_loses_its_lock(pipeline, db):
    daemon = hold_up_a_whole_answer(pipeline, db, rows=150_000)
    held = """SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
              WHERE locktype = 'advisory' AND datname = current_database()"""
    lasted = f"{held} AND query LIKE '%%peek_binary%%' AND now() - query_start > '1s'"
    wait_until(lambda: db.value(lasted), "the answer to lie unread")
    daemon.freeze()
    wait_until(lambda: not db.value(held), "the lock to go", PROMISED_SECONDS)


def test_that_wait_also_outlasts_it_if_the_server_has_sent_its_whole_answer(pipeline, db):
    daemon = hold_up_a_whole_answer(pipeline, db, rows=30_000)
    pipeline.wait()
    # A session that has been ended is noticed only at the next poll.
    db.sql("INSERT INTO other DEFAULT VALUES")
    pipeline.wait()
    assert daemon.log.count("streaming from") == 1
    assert_keyless_mirrors(pipeline, "item")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_long_wait_over_a_unix_socket_takes_no_memory(pipeline, db):
    """Such a socket is full after under 300 of the syncs that keep the session alive."""
    pipeline.dsn = db.dsn_with(host=str(db.server.folder))
    pipeline.settings |= {"source.timeout": "2s", "source.transport": "sql"}
    daemon = begin_slow_copy(pipeline, KEYLESS, rows=900_000, rate="80kB")
    db.sql("""UPDATE item SET v = 'new' WHERE id = 1;
              INSERT INTO other (v) SELECT repeat('x', 1000) FROM generate_series(1, 100000)""")
    pipeline.wait(timeout=300)
    assert daemon.peak_rss() < 80 << 20


@pytest.mark.parametrize("is_held_up", [False, True], ids=["streaming", "held up"])
def test_a_keyless_copy_does_not_block_a_shutdown(private_postgres, new_pipeline, is_held_up):
    pipeline = new_pipeline(private_postgres.create_database())
    begin_slow_copy(pipeline, KEYLESS)
    if is_held_up:
        pipeline.db.sql("UPDATE item SET v = 'new' WHERE id = 1")
    write_megabytes(pipeline.db, 60)
    private_postgres.stop("fast", timeout=PROMISED_SECONDS)


@either_table
def test_a_frozen_sink_blocks_neither_ddl_nor_a_shutdown(
    private_postgres, private_kafka, new_pipeline, key
):
    db = private_postgres.create_database()
    pipeline = new_pipeline(db, private_kafka)
    daemon = begin_slow_copy(pipeline, key, rows=50_000, rate="64kB")
    broker = private_kafka.nodes[0].process
    broker.freeze()
    write_megabytes(db, 20)
    if key == KEYED:
        wait_until(lambda: db.value(HOLDS) == 0, "the chunks' locks to go", PROMISED_SECONDS)
    else:
        assert db.value(HOLDS) == 1
    db.sql(f"SET statement_timeout = '{PROMISED_SECONDS}s'; ALTER TABLE item ADD extra int")
    private_postgres.stop("fast", timeout=PROMISED_SECONDS)

    broker.thaw()
    private_postgres.start()
    daemon.kill()
    db.sql("UPDATE item SET v = 'new' WHERE id = 1; ALTER TABLE item DROP extra")
    db.sql("UPDATE item SET v = 'newer' WHERE id = 1")
    pipeline.spawn("run", "--set", "snapshot.max_rate=0")
    pipeline.wait()
    assert_mirrors(pipeline, key)


def test_a_frozen_sink_does_not_keep_a_keyless_copy_from_a_shutdown(
    private_postgres, private_kafka, new_pipeline
):
    pipeline = new_pipeline(private_postgres.create_database(), private_kafka)
    begin_slow_copy(pipeline, KEYLESS, rate="64kB")
    private_kafka.nodes[0].process.freeze()
    write_megabytes(pipeline.db, 60)
    assert pipeline.db.value(HOLDS) == 1
    private_postgres.stop("fast", timeout=PROMISED_SECONDS)
    private_kafka.nodes[0].process.thaw()


@pytest.mark.parametrize(
    "statement", ["ALTER TABLE item ADD extra int", "CREATE INDEX CONCURRENTLY ON item (v)"]
)
def test_a_keyless_copy_gives_way_to_ddl_and_starts_over(pipeline, db, statement):
    """After the first part, each is a page that is read at once, and follows a short pause."""
    daemon = begin_slow_copy(pipeline, KEYLESS, rate="16kB")
    await_op(pipeline, "item", "read", 2500)
    with db.connect() as session:
        session.execute(f"SET statement_timeout = '{PROMISED_SECONDS}s'")
        session.execute(statement)
    db.sql("DELETE FROM item WHERE id > 100")
    daemon.wait_for_log("given way to DDL")
    pipeline.wait()
    assert count_ops(pipeline.records("item"))["truncate"] == 2
    assert_keyless_mirrors(pipeline, "item")


@pytest.mark.newer_server(16)
def test_a_keyless_copy_gives_way_to_the_replay_of_ddl(pipeline, db, new_postgres):
    settings = {"hot_standby_feedback": "on", "max_standby_streaming_delay": "-1"}
    standby = new_postgres(settings, db.server)
    fill(db, 100_000, KEYLESS)
    pipeline.settings |= {"snapshot.mode": "initial", "snapshot.max_rate": "8kB"}
    read_from_standby(pipeline, standby)
    daemon = pipeline.spawn("run")
    await_op(pipeline, "item", "read")
    db.sql("ALTER TABLE item ADD extra int")
    daemon.wait_for_log("given way to DDL", timeout=PROMISED_SECONDS)
    standby.catch_up_with(db.server)
    standby.stop("immediate")


def test_a_table_that_gets_a_key_in_mid_copy_loses_its_keyless_rows(pipeline, db):
    daemon = begin_slow_copy(pipeline, KEYLESS, rows=20_000)
    db.sql("ALTER TABLE item ADD PRIMARY KEY (id)")
    daemon.kill()
    pipeline.spawn("run", "--set", "snapshot.max_rate=0")
    pipeline.wait()
    records = pipeline.records("item")
    last_truncate = max(i for i, record in enumerate(records) if record.op == "truncate")
    reads = [record for record in records[last_truncate:] if record.op == "read"]
    assert sorted(record.row_key.get("id", 0) for record in reads) == list(range(1, 20_001))


def test_a_keyless_copy_does_not_go_on_in_a_table_that_has_taken_its_name(pipeline, db):
    db.sql("""CREATE SCHEMA spare;
              CREATE TABLE spare.item AS SELECT g AS id, 'other' AS v
              FROM generate_series(1, 20000) g""")
    fill(db, 20_000, KEYLESS)
    pipeline.settings["snapshot.max_rate"] = "16kB"
    daemon = pipeline.start()
    pipeline.command("snapshot", "public.item")
    await_op(pipeline, "item", "read")
    db.sql("ALTER SCHEMA public RENAME TO former; ALTER SCHEMA spare RENAME TO public")
    daemon.wait_for_log("its name has stood for another table")
    await_op(pipeline, "former.item", "read")
    assert {row.after["v"] for row in so_far(pipeline, "item") if row.op == "read"} == {"old"}


@pytest.mark.slow
def test_a_keyless_copy_that_keeps_starting_over_is_stale(pipeline, db):
    daemon = begin_slow_copy(pipeline, KEYLESS)
    for attempt in range(1, 7):
        await_op(pipeline, "item", "snapshot_start", attempt)
        db.sql("ALTER TABLE item ALTER v SET DEFAULT ''")
    daemon.wait_for_log("is stale.*keeps starting over")
    db.sql("DELETE FROM item WHERE id > 100")
    wait_until(lambda: is_copied(pipeline), "the copy to pass")
    pipeline.command("status", "--check")


def scan_for_rare_rows(pipeline):
    """No row passes the filter, which takes minutes to find out."""
    db = pipeline.db
    fill(db, 200_000)
    db.sql("""CREATE TABLE other (id serial PRIMARY KEY);
              CREATE PUBLICATION mine
              FOR TABLE other, item WHERE (md5(repeat(v, 200000)) = '')""")
    pipeline.settings |= {"source.plugin": "pgoutput", "source.publication": "mine"}
    pipeline.settings["snapshot.mode"] = "initial"
    daemon = pipeline.spawn("run")
    await_op(pipeline, "other", "snapshot_end")
    return daemon, wait_until(lambda: db.value(COPYING), "the scan")


@pytest.mark.newer_server(15)
def test_a_sparse_row_filter_holds_up_neither_the_stream_nor_ddl(pipeline, db):
    _, scanner = scan_for_rare_rows(pipeline)
    db.sql("INSERT INTO other DEFAULT VALUES")
    await_op(pipeline, "other", "insert")
    assert db.value(COPYING) == scanner
    db.sql(f"SET statement_timeout = '{PROMISED_SECONDS}s'; TRUNCATE item")
    pipeline.wait()


@pytest.mark.newer_server(15)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "terminated"])
def test_the_end_of_the_copying_backend_is_noticed_at_once(private_postgres, new_pipeline, number):
    pipeline = new_pipeline(private_postgres.create_database())
    pipeline.settings["source.timeout"] = "10min"
    daemon, scanner = scan_for_rare_rows(pipeline)
    os.kill(scanner, number)
    daemon.wait_for_log("retrying|trying that table again")

    def scans_again():
        is_up = private_postgres.takes_queries()
        return is_up and pipeline.db.value(COPYING) not in (None, scanner)

    wait_until(scans_again, "another scan")


def test_a_large_copy_does_not_keep_a_small_one_waiting(pipeline, db):
    pipeline.settings["snapshot.workers"] = 1
    begin_slow_copy(pipeline, KEYED)
    db.sql("INSERT INTO other SELECT FROM generate_series(1, 500)")
    pipeline.command("snapshot", "other")
    await_op(pipeline, "other", "snapshot_end", 2)
    assert not is_copied(pipeline)


def test_wait_returns_while_rows_keep_being_read_again(pipeline, db, new_proxy):
    """Over this link, more keys are due before any reading has come back."""
    db.sql("""CREATE TABLE page (id int PRIMARY KEY, hits int, body text);
              ALTER TABLE page ALTER body SET STORAGE EXTERNAL;
              INSERT INTO page VALUES (1, 0, repeat('x', 3000))""")
    link = new_proxy(db.server.port)
    link.delay(0.05)
    pipeline.dsn = db.dsn_with(port=link.port)
    pipeline.settings["source.refetch_unchanged"] = "on"
    pipeline.start()
    update = "UPDATE page SET hits = hits + 1 RETURNING hits"
    db.sql(update)
    waiter = pipeline.spawn("wait")
    wait_until(lambda: db.sql(update) and not waiter.running, "wait to return")
    assert waiter.wait() == 0
    assert count_ops(so_far(pipeline, "page"))["read"] > 0


def test_the_cap_covers_all_workers(pipeline, db):
    tables = ("a", "b", "c", "d")
    for table in tables:
        db.sql(f"""CREATE TABLE {table} (id int PRIMARY KEY, v text);
                   INSERT INTO {table}
                   SELECT g, repeat('x', 1000) FROM generate_series(1, 200) g""")
    pipeline.settings |= {"snapshot.mode": "initial", "snapshot.max_rate": "200kB"}
    pipeline.settings["snapshot.workers"] = len(tables)
    pipeline.spawn("run")
    pipeline.wait()
    reads = [
        record for table in tables for record in pipeline.records(table) if record.op == "read"
    ]
    times = sorted(record.event.commit_time for record in reads)
    allowed = 200 * 1024 * (times[-1] - times[0]) / 1e6
    assert len(reads) == 800
    assert 1000 * sum(time < times[-1] for time in times) <= 1.1 * allowed
