"""The main job, for tests of the ways to install the daemon: pgbench's tables reach Kafka."""

from collections.abc import Callable

from harness import Pipeline

TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_history", "pgbench_tellers"]
TRANSACTIONS = 200


def variables(pipeline: Pipeline) -> dict[str, str]:
    return {
        "WALFERRY_DSN": pipeline.dsn,
        "WALFERRY_SLOT": pipeline.slot,
        "WALFERRY_BROKERS": pipeline.brokers,
    }


def create_tables(pipeline: Pipeline) -> None:
    pipeline.db.pgbench("--initialize")
    pipeline.db.sql("""DELETE FROM pgbench_accounts WHERE aid > 2000;
                       ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY""")


def check_publishing(pipeline: Pipeline, wait: Callable[[], object]) -> None:
    """The daemon has begun its first start. `wait` runs the installed `walferry wait`."""
    wait()
    pipeline.db.pgbench("--no-vacuum", f"--transactions={TRANSACTIONS}")
    wait()
    streamed = [record for record in pipeline.records("pgbench_history") if record.after]
    assert len(streamed) == TRANSACTIONS
    for table in TABLES:
        pipeline.assert_mirrors(table)
