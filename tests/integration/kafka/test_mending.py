"""A daemon finishes a commit that Kafka has torn. test_torn_commit.py shows how one comes about."""

import pytest
from confluent_kafka import Producer

from harness import Kafka, wait_until
from harness.kafka_admin import delete_records
from harness.markers import commit_in

ROWS = 30  # Each insert has enough rows to reach every partition.
INSERT = f"INSERT INTO t SELECT FROM generate_series(1, {ROWS})"
ALL_IDS = list(range(1, 3 * ROWS + 1))
STATE = "-state"
SCHEMAS = "-schemas"
MENDED = "the other part has now been published"


@pytest.fixture(scope="module")
def kafka(module_scratch):
    with Kafka(module_scratch / "kafka", proxied=True) as broker:
        yield broker


@pytest.fixture
def pipeline(db, kafka, new_pipeline):
    db.sql("CREATE TABLE t (id serial PRIMARY KEY, note text)")
    made = new_pipeline(db, kafka)
    made.settings["sink.partitions"] = 3
    yield made
    kafka.nodes[0].proxy.release_commits()


def hold_the_next_commit_to(kafka, topic):
    (node,) = kafka.nodes
    size = node.log_size(f"{topic}-[0-9]")
    node.proxy.hold_commits(once=lambda: node.log_size(f"{topic}-[0-9]") > size)


def tear(pipeline, kafka, daemon, places):
    """Kill the daemon at the commit that is held. Only `places` get it, and the rest abort it."""
    proxy = kafka.nodes[0].proxy
    request = wait_until(lambda: proxy.held, "the commit request")
    daemon.kill()
    partitions = [
        (pipeline.prefix + place, 0) if isinstance(place, str) else (pipeline.topic("t"), place)
        for place in places
    ]
    commit_in(proxy.target_port, request, partitions)
    fence = {"bootstrap.servers": kafka.brokers, "transactional.id": f"walferry-{pipeline.prefix}"}
    Producer(fence).init_transactions(30)
    proxy.release_commits()
    wait_until(lambda: not proxy.held, "the request's release")


def tear_the_second_change(pipeline, kafka, places, change=INSERT, restart=False):
    daemon = pipeline.start()
    pipeline.db.sql(INSERT)
    pipeline.wait()
    if restart:
        assert daemon.terminate() == 0
        daemon = pipeline.start()
    hold_the_next_commit_to(kafka, pipeline.topic("t"))
    pipeline.db.sql(change)
    tear(pipeline, kafka, daemon, places)


def go_on(pipeline):
    """Returns the successor's log, once it has published a third insert."""
    pipeline.db.sql(INSERT)
    successor = pipeline.start()
    pipeline.wait()
    return successor.log


def ids(pipeline):
    return sorted(record.after["id"] for record in pipeline.records("t"))


@pytest.mark.parametrize(
    "places",
    [[0], [0, 1, 2], [STATE], [STATE, 1]],
    ids=["one partition", "all but the state", "the state alone", "the state and one partition"],
)
@pytest.mark.parametrize("restart", [False, True], ids=["later commit", "first commit"])
def test_each_change_arrives_once(pipeline, kafka, places, restart):
    tear_the_second_change(pipeline, kafka, places, restart=restart)
    assert MENDED in go_on(pipeline)
    assert ids(pipeline) == ALL_IDS
    pipeline.assert_mirrors("t")


@pytest.mark.parametrize("places", [[], [STATE, 0, 1, 2]], ids=["aborted", "committed"])
def test_a_whole_transaction_is_left_alone(pipeline, kafka, places):
    tear_the_second_change(pipeline, kafka, places)
    assert "only a part" not in go_on(pipeline)
    assert ids(pipeline) == ALL_IDS


@pytest.mark.parametrize("places", [[2], [STATE]], ids=["one partition", "the state alone"])
@pytest.mark.parametrize("copied", [[], [0]], ids=["before a copy", "after a copy"])
def test_a_repair_that_is_cut_short_is_taken_up_again(pipeline, kafka, places, copied):
    tear_the_second_change(pipeline, kafka, places)
    hold_the_next_commit_to(kafka, pipeline.topic("t"))
    tear(pipeline, kafka, pipeline.spawn("run"), copied)
    assert MENDED in go_on(pipeline)
    assert ids(pipeline) == ALL_IDS


def test_copies_keep_their_keys_headers_and_tombstones(pipeline, kafka, new_pipeline):
    """A change of key has all three in Debezium's format."""
    twin = new_pipeline(pipeline.db, kafka)
    for each in (pipeline, twin):
        each.settings |= {"sink.format": "debezium", "sink.partitions": 3}
    twin.command("init")  # It runs only afterwards, or the proxy might hold its commit instead.
    tear_the_second_change(pipeline, kafka, [STATE], "UPDATE t SET id = -id")
    assert MENDED in go_on(pipeline)
    twin.start()
    twin.wait()

    def outline(of):
        def plain(data):
            return data.replace(of.prefix.encode(), b"")

        return sorted(
            (plain(record.key), record.is_tombstone, [name for name, _ in record.headers])
            for record in of.kafka.read(of.topic("t"))
        )

    assert any(names for _, _, names in outline(twin))
    assert any(is_tombstone for _, is_tombstone, _ in outline(twin))
    assert outline(pipeline) == outline(twin)


def insert_large(count):
    note = "SELECT string_agg(md5(n::text), '') FROM generate_series(1, 100000) n"
    return f"INSERT INTO t (note) SELECT ({note}) FROM generate_series(1, {count})"


def test_a_large_record_can_still_be_joined(pipeline, kafka):
    tear_the_second_change(pipeline, kafka, [STATE], insert_large(1))
    assert "have to move" in go_on(pipeline)
    notes = [event["after"]["note"] for event in pipeline.tail() if event["op"] == "insert"]
    assert [len(note) for note in notes if note] == [3_200_000]


def test_large_records_are_sent_again_rather_than_moved(pipeline, kafka):
    pipeline.db.sql("CREATE TABLE other (id int PRIMARY KEY)")
    change = f"BEGIN; {insert_large(2)}; INSERT INTO other VALUES (1); COMMIT"
    tear_the_second_change(pipeline, kafka, [SCHEMAS], change)
    assert "subscribers get some of its changes twice" in go_on(pipeline)
    notes = [record.after["note"] for record in pipeline.records("t")]
    assert [len(note) for note in notes if note] == [3_200_000] * 2


def test_another_producers_record_is_no_sign_of_a_commit(pipeline, kafka):
    tear_the_second_change(pipeline, kafka, [])
    producer = pipeline.kafka.producer()
    producer.produce(pipeline.topic("t"), None, b"foreign", partition=0)
    assert producer.flush(30) == 0
    assert "only a part" not in go_on(pipeline)
    ours = [record for record in pipeline.records("t") if not record.is_tombstone]
    assert sorted(record.after["id"] for record in ours) == ALL_IDS


def test_retention_may_remove_all_that_came_before(pipeline, kafka):
    tear_the_second_change(pipeline, kafka, [STATE])
    first = [record for record in pipeline.records("t") if record.partition == 0]
    delete_records(pipeline.kafka, pipeline.topic("t"), first[-1].offset + 2)
    assert MENDED in go_on(pipeline)
    assert ids(pipeline) == sorted(set(ALL_IDS) - {record.after["id"] for record in first})


def empty_partition_0(pipeline):
    topic = pipeline.topic("t")
    delete_records(pipeline.kafka, topic, pipeline.kafka.end_offsets(topic)[topic, 0])


@pytest.mark.parametrize("places", [[STATE], [STATE, 1, 2]], ids=["some", "all"])
def test_aborted_records_that_are_gone_are_reported(pipeline, kafka, places):
    tear_the_second_change(pipeline, kafka, places)
    empty_partition_0(pipeline)
    assert f'for "{pipeline.topic("t")}" that cannot be found' in go_on(pipeline)


def test_changes_are_repeated_rather_than_lost(pipeline, kafka):
    tear_the_second_change(pipeline, kafka, [1])
    empty_partition_0(pipeline)
    assert "subscribers get some of its changes twice" in go_on(pipeline)
    assert set(ids(pipeline)) >= set(ALL_IDS[ROWS:])


def test_a_whole_commit_that_retention_has_removed_is_not_repeated(pipeline, kafka):
    tear_the_second_change(pipeline, kafka, [STATE, 0, 1, 2])
    removed = {record.after["id"] for record in pipeline.records("t") if record.partition == 0}
    empty_partition_0(pipeline)
    assert "only a part" not in go_on(pipeline)
    assert ids(pipeline) == sorted(set(ALL_IDS) - removed)
