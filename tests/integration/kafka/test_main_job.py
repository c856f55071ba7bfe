"""The README's three steps, with default settings, on pgbench's traffic and three brokers."""

from collections import Counter

import pytest

from harness import Daemon, run_walferry
from harness.audit import Witness
from harness.pipeline import Pipeline
from support.documented import run_example_subscriber
from support.main_job import TABLES

TRANSACTIONS = 10_000


@pytest.mark.slow
def test_pgbench_reaches_a_subscriber_of_three_brokers(
    private_postgres, new_kafka, scratch, cleanup, record_property
):
    kafka = new_kafka(nodes=3)
    db = private_postgres.create_database()
    db.pgbench("--initialize")
    db.sql("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
    db.sql("SELECT pg_create_logical_replication_slot('shop', 'walferry')")
    witness = Witness(db)
    flags = ["--dsn", db.dsn, "--slot", "shop", "--brokers", kafka.brokers]
    daemon = Daemon(["run", *flags], scratch / "walferry.log")
    cleanup.callback(daemon.kill)

    db.pgbench("--no-vacuum", "--client=4", f"--transactions={TRANSACTIONS // 4}")
    run_walferry("wait", *flags)
    daemon.stop()

    assert "warning" not in daemon.log
    pipeline = Pipeline(db, kafka.brokers, scratch, "shop")
    result = witness.audit(pipeline.kafka.read(*map(pipeline.topic, TABLES)))
    record_property("summary", str(result))
    result.assert_clean()
    assert result.checked == 4 * TRANSACTIONS
    for table in TABLES:
        pipeline.assert_mirrors(table)
    printed = run_example_subscriber(kafka.brokers, pipeline.topic("pgbench_accounts"))
    assert Counter(line.split()[0] for line in printed.splitlines())["update"] == TRANSACTIONS
    assert sum(event["op"] == "insert" for event in pipeline.tail()) == TRANSACTIONS
