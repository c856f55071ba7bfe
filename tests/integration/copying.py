"""What the tests of a copy under way share."""

from collections import Counter

from harness import Database, Pipeline, Postgres, Record, check_order, fold, state_pb2, wait_until


def so_far(pipeline: Pipeline, table: str) -> list[Record]:
    """What is committed by now, without waiting for a Kafka transaction that is open."""
    topic = pipeline.topic(table)
    return pipeline.kafka.read(topic, settle=False) if topic in pipeline.topics() else []


def count_ops(records: list[Record]) -> Counter[str]:
    return Counter(record.op for record in records)


def await_op(pipeline: Pipeline, table: str, op: str, count: int = 1) -> None:
    def arrived() -> bool:
        logs = (daemon.log for daemon in pipeline.daemons)
        assert any(daemon.running for daemon in pipeline.daemons), "\n".join(logs)
        return count_ops(so_far(pipeline, table))[op] >= count

    wait_until(arrived, f"{count} {op} of {table}")


def stored_rows(pipeline: Pipeline, table_id: int) -> int:
    """How many rows of its pending copy the stored state counts."""
    records = pipeline.kafka.read(f"{pipeline.prefix}-state", settle=False)
    own = [record.value for record in records if record.key == b"table/%d" % table_id]
    state = state_pb2.State.FromString(state_pb2.Stored.FromString(own[-1]).state)
    return state.tables[0].copy.rows


def assert_keyless_mirrors(pipeline: Pipeline, table: str) -> None:
    """From the last truncate on, since earlier changes may be to rows that were not copied yet."""
    events = [record for record in pipeline.records(table) if not record.is_tombstone]
    check_order(events)
    start = max(record.identity for record in events if record.op == "truncate")
    folded = fold(record for record in events if record.identity >= start)
    assert Counter(map(str, folded)) == Counter(map(str, pipeline.db.rows(f"TABLE {table}")))


def read_from_standby(pipeline: Pipeline, standby: Postgres) -> Database:
    """Initialise the pipeline there. The slot needs a record that only the primary can write."""
    primary = pipeline.db
    standby.catch_up_with(primary.server)
    replica = Database(standby, primary.name)
    pipeline.dsn = replica.dsn
    init = pipeline.spawn("init")
    nudge = "SELECT pg_log_standby_snapshot(), pg_logical_emit_message(true, 'flush', '')"
    wait_until(lambda: primary.sql(nudge) and not init.running, "the slot on the standby")
    assert init.wait() == 0, init.log
    return replica
