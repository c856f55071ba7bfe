"""Kafka ends a transaction without a marker in a partition that has no leader at that moment.

The records there stay open, and share the fate of the producer's next transaction on them.
"""

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from harness import wait_until

pytestmark = pytest.mark.slow

ROWS = 3
INSERT = f"INSERT INTO t SELECT FROM generate_series(1, {ROWS})"
INSERT_LARGE = "INSERT INTO t (note) SELECT repeat(n::text, 2000000) FROM generate_series(1, 2) n"
ONE_REPLICA = {
    "default.replication.factor": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
}


def fence(pipeline):
    settings = {"transactional.id": f"walferry-{pipeline.prefix}"}
    pipeline.kafka.producer(settings).init_transactions(30)


@pytest.fixture
def kafka(new_kafka):
    return new_kafka(nodes=2, controllers=1, proxied=True, settings=ONE_REPLICA)


@pytest.fixture
def pipeline(db, kafka, new_pipeline):
    """The table's topic and the pieces are on the second node, and all else is on the first."""
    db.sql("CREATE TABLE t (id serial PRIMARY KEY, note text)")
    made = new_pipeline(db, kafka)
    first, second = kafka.nodes
    admin = AdminClient({"bootstrap.servers": kafka.direct_brokers})
    for name in (made.topic("t"), f"{made.prefix}-large"):
        admin.create_topics([NewTopic(name, 1, replica_assignment=[[second.id]])])[name].result()
    second.stop()
    fence(made)
    for suffix in ("state", "schemas"):
        made.kafka.create(f"{made.prefix}-{suffix}", config={"cleanup.policy": "compact"})
    made.kafka.create(f"{made.prefix}-requests")
    second.start()
    yield made
    first.proxy.release_commits()


def hold_the_commit_of_an_insert(pipeline, kafka, insert=INSERT):
    first, second = kafka.nodes
    partition = f"{pipeline.topic('t')}-0"
    before = second.log_size(partition)
    first.proxy.hold_commits(once=lambda: second.log_size(partition) > before)
    pipeline.db.sql(insert)
    wait_until(lambda: first.proxy.held, "the commit request")


def lose_the_leader_at_a_commit(pipeline, kafka, insert=INSERT):
    daemon = pipeline.start()
    pipeline.db.sql(INSERT)
    pipeline.wait()
    hold_the_commit_of_an_insert(pipeline, kafka, insert)
    kafka.nodes[1].stop()
    return daemon


def bring_the_leader_back(kafka):
    first, second = kafka.nodes
    first.proxy.release_commits()
    first.process.wait_for_log("Couldn't find leader endpoint")
    second.start()


def require_each_row_once(pipeline):
    pipeline.db.sql(INSERT)
    pipeline.wait()
    ids = [record.after["id"] for record in pipeline.records("t")]
    assert ids == [number for (number,) in pipeline.db.sql("SELECT id FROM t ORDER BY id")]


def test_aborted_records_do_not_join_the_next_commit(pipeline, kafka):
    lose_the_leader_at_a_commit(pipeline, kafka).kill()
    fence(pipeline)
    bring_the_leader_back(kafka)
    pipeline.spawn("run")
    require_each_row_once(pipeline)


@pytest.mark.parametrize("insert", [INSERT, INSERT_LARGE], ids=["small", "in pieces"])
def test_committed_records_do_not_join_the_next_abort(pipeline, kafka, insert):
    daemon = lose_the_leader_at_a_commit(pipeline, kafka, insert)
    bring_the_leader_back(kafka)
    pipeline.wait()
    hold_the_commit_of_an_insert(pipeline, kafka)
    daemon.kill()
    fence(pipeline)
    kafka.nodes[0].proxy.release_commits()
    pipeline.spawn("run")
    require_each_row_once(pipeline)
    pipeline.assert_mirrors("t")
