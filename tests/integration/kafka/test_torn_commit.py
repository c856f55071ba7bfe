"""Kafka can commit a transaction in some of its partitions and abort it in the others.

The coordinator is killed after it has written its decision to commit, and before another replica
has that decision. If it restarts before the controller has missed it, it takes itself for the
coordinator still, and writes commit markers. Its successor knows the transaction only as open.
The outcome is whole if the successor is asked to commit too, and torn if it aborts.
test_mending.py tears commits by hand, which is quicker and can choose the partitions.
"""

import pytest
from confluent_kafka.admin import AdminClient

from harness import wait_until
from support.transports import holds_for

pytestmark = pytest.mark.slow

ROWS = 30  # Each insert has enough rows to reach every partition.
SESSION_MS = 15_000  # A broker can restart in this time on a busy machine.
FETCH_WAIT_MS = 100
BROKERS = {"broker.session.timeout.ms": SESSION_MS, "replica.fetch.wait.max.ms": FETCH_WAIT_MS}


def find_coordinator(kafka):
    admin = AdminClient({"bootstrap.servers": kafka.direct_brokers})
    leader = admin.list_topics(timeout=30).topics["__transaction_state"].partitions[0].leader
    return next(node for node in kafka.nodes if node.id == leader)


def kill_with_unreplicated_decision(coordinator, followers):
    """The coordinator's proxy must be holding a commit request."""
    for node in followers:
        node.process.freeze()
    # A fetch that is still waiting would carry the decision to a frozen follower's socket.
    holds_for(5 * FETCH_WAIT_MS / 1000, lambda: coordinator.running, "the fetches run out")
    before = coordinator.log_size("__transaction_state-*")
    coordinator.proxy.release_commits()
    wait_until(lambda: coordinator.log_size("__transaction_state-*") > before, "the decision")
    coordinator.kill()
    for node in followers:
        node.process.thaw()


def tear_a_commit(pipeline, kafka):
    """Returns the daemon, whose commit of the second insert is in some partitions only."""
    insert = f"INSERT INTO t SELECT FROM generate_series(1, {ROWS})"
    pipeline.db.sql("CREATE TABLE t (id serial PRIMARY KEY)")
    pipeline.settings["sink.partitions"] = len(kafka.nodes)
    daemon = pipeline.start()
    pipeline.db.sql(insert)
    pipeline.wait()
    coordinator = find_coordinator(kafka)
    followers = [node for node in kafka.nodes if node is not coordinator]
    partitions = f"{pipeline.topic('t')}-*"
    size = coordinator.log_size(partitions)
    coordinator.proxy.hold_commits(once=lambda: coordinator.log_size(partitions) > size)
    pipeline.db.sql(insert)
    wait_until(lambda: coordinator.proxy.held, "the commit request")
    kill_with_unreplicated_decision(coordinator, followers)

    sizes = {node: node.log_size(partitions) for node in followers}
    coordinator.launch()
    wait_until(
        lambda: all(node.log_size(partitions) > size for node, size in sizes.items()),
        "the former coordinator's markers",
    )
    # Left alone, it would race its successor for the partitions that it used to lead.
    coordinator.kill()
    return daemon


def require_each_row_once(pipeline):
    pipeline.wait()
    ids = sorted(record.after["id"] for record in pipeline.records("t"))
    assert ids == list(range(1, 2 * ROWS + 1))


@pytest.fixture
def kafka_cluster(new_kafka):
    return new_kafka(nodes=3, controllers=0, proxied=True, settings=BROKERS)


def test_the_daemon_asks_the_next_coordinator_to_commit(db, kafka_cluster, new_pipeline):
    pipeline = new_pipeline(db, kafka_cluster)
    tear_a_commit(pipeline, kafka_cluster)
    require_each_row_once(pipeline)


def test_a_successor_mends_a_torn_commit(db, kafka_cluster, new_pipeline):
    pipeline = new_pipeline(db, kafka_cluster)
    tear_a_commit(pipeline, kafka_cluster).kill()
    pipeline.spawn("run").wait_for_log("the other part has now been published")
    require_each_row_once(pipeline)
