"""The harness itself: a reader that missed repeats, or a false crash, would prove nothing."""

from collections.abc import Callable
from typing import Any

import psycopg
import pytest

from harness import Database, Kafka, Mark, Postgres, Proxy, Record, Topics, event_pb2, fold
from harness.daemon import check_sanitizers


def test_reader_sees_only_committed_records(topics: Topics, db: Database) -> None:
    topic = db.name
    topics.create(topic, partitions=2)
    producer = topics.producer({"transactional.id": topic})
    producer.init_transactions(60)
    for value, end in [(b"kept", "commit"), (b"aborted", "abort"), (None, "commit"), (b"open", "")]:
        producer.begin_transaction()
        producer.produce(topic, value, key=b"k", partition=1)
        assert producer.flush(60) == 0
        if end:
            getattr(producer, f"{end}_transaction")(60)

    seen = [(r.partition, r.key, r.value) for r in topics.read(topic, settle=False)]
    assert seen == [(1, b"k", b"kept"), (1, b"k", None)]
    assert len(topics.read(topic, committed=False)) == 4

    producer.commit_transaction(60)
    assert [r.value for r in topics.read(topic)] == [b"kept", None, b"open"]
    topics.delete(topic)


def record(lsn: int, op: str, key: int = 0, partition: int = 0, **fields: Any) -> Record:
    event = event_pb2.Event(op=f"OP_{op}", commit_lsn=lsn, **fields)
    return Record("t", partition, lsn, bytes([key]), event.SerializeToString())


def column(**value: Any) -> list[dict[str, Any]]:
    return [{"name": "v", "value": value}]


def test_fold_follows_truncates_key_changes_and_unchanged_values() -> None:
    unchanged = column(unchanged=True)
    records = [
        record(1, "INSERT", 1, after=column(text="truncated")),
        record(2, "TRUNCATE"),
        record(6, "INSERT", 3, after=unchanged, old_key=column(integer=2)),
        record(7, "UPDATE", 4, after=unchanged),
        record(2, "TRUNCATE", partition=1),
        record(3, "INSERT", 2, partition=1, after=column(text="moved")),
        record(4, "UPDATE", 2, partition=1, after=unchanged),
        record(5, "DELETE", 2, partition=1),
    ]
    assert fold(records) == [{"v": "moved"}, {"v": Mark.UNCHANGED}]


def test_fold_counts_keyless_rows_and_refuses_repeats() -> None:
    records = [record(n, "INSERT", keyless=True, after=column(integer=1)) for n in (1, 2, 3)]
    records.append(record(4, "DELETE", keyless=True, before=column(integer=1)))
    assert fold(records) == [{"v": 1}, {"v": 1}]
    with pytest.raises(AssertionError, match="follows"):
        fold([*records, records[-1]])


def test_crash_is_followed_by_recovery(private_postgres: Postgres) -> None:
    db = private_postgres.create_database()
    db.psql("CREATE TABLE t (n int); INSERT INTO t VALUES (1);")
    private_postgres.crash()
    private_postgres.start()
    assert "automatic recovery in progress" in private_postgres.process.log
    assert db.rows("TABLE t") == [{"n": 1}]


def test_standby_follows_and_is_promoted(new_postgres: Callable[..., Postgres]) -> None:
    primary = new_postgres()
    standby = new_postgres(standby_of=primary)
    primary.admin.sql("CREATE EXTENSION hstore; CREATE TABLE t AS SELECT 7 AS n")
    standby.catch_up_with(primary)
    assert standby.admin.sql("SELECT n, pg_is_in_recovery() FROM t") == [(7, True)]
    standby.promote()
    standby.configure({"work_mem": "7MB"})
    assert standby.admin.value("INSERT INTO t VALUES (8); SHOW work_mem") == "7MB"


def test_drop_database_clears_what_a_test_left(postgres: Postgres) -> None:
    db = postgres.create_database(encoding="LATIN1")
    assert db.value("SHOW server_encoding") == "LATIN1"
    db.create_slot(db.name, "test_decoding")
    db.psql(f"BEGIN; CREATE TABLE t (); PREPARE TRANSACTION '{db.name}';")
    postgres.drop_database(db)
    assert postgres.admin.slot(db.name) is None


def test_proxy_stalls_and_cuts(db: Database, new_proxy: Callable[[int], Proxy]) -> None:
    proxy = new_proxy(db.server.port)
    with db.connect(port=proxy.port) as connection:
        proxy.stall()
        with pytest.raises(psycopg.errors.ConnectionTimeout):
            db.connect(port=proxy.port, connect_timeout=2)
        proxy.resume()
        assert connection.execute("SELECT 1").fetchone() == (1,)

        proxy.cut(refuse=True)
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
        with pytest.raises(psycopg.OperationalError):
            db.connect(port=proxy.port)


@pytest.mark.parametrize(
    "report",
    [
        "==71==ERROR: AddressSanitizer: heap-use-after-free on address 0x602000000010",
        "==71==ERROR: LeakSanitizer: detected memory leaks",
        "WARNING: ThreadSanitizer: data race (pid=71)",
        "queue.c:12:5: runtime error: signed integer overflow",
    ],
)
def test_sanitizer_report_fails_a_test(report: str) -> None:
    with pytest.raises(AssertionError, match="sanitizer report"):
        check_sanitizers(f"streaming\n{report}\n")


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 3])
def test_records_survive_a_killed_broker(new_kafka: Callable[..., Kafka], nodes: int) -> None:
    kafka = new_kafka(nodes=nodes, proxied=True)
    topics = Topics(kafka.brokers)
    topics.create("t", partitions=3)
    producer = topics.producer()
    for partition in range(3):
        producer.produce("t", b"v", partition=partition)
    assert producer.flush(60) == 0
    kafka.nodes[0].kill()
    kafka.start()
    assert [record.partition for record in topics.read("t")] == [0, 1, 2]


@pytest.mark.slow
def test_a_broker_unpacks_its_codecs_in_its_own_folder(private_kafka: Kafka) -> None:
    topics = Topics(private_kafka.brokers)
    topics.create("t", config={"compression.type": "lz4"})
    producer = topics.producer()
    producer.produce("t", b"v")
    assert producer.flush(60) == 0
    private_kafka.kill()
    assert list(private_kafka.nodes[0].folder.glob("liblz4-java-*.so"))


@pytest.mark.newer_server(14)  # so that CI runs it on conda-forge's server too
def test_server_finds_extensions_in_the_copy(db: Database) -> None:
    folder = db.server.installation.sharedir / "extension"
    (folder / f"{db.name}.control").write_text("default_version = '1'\n")
    (folder / f"{db.name}--1.sql").write_text("LOAD '$libdir/walferry'; CREATE TABLE made ();")
    for file in folder.glob(f"{db.name}*"):
        file.chmod(0o644)
    db.sql(f"CREATE EXTENSION {db.name}")
    assert db.value("SELECT to_regclass('made') IS NOT NULL")
