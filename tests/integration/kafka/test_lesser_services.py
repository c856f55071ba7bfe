"""Services that speak Kafka's protocol without transactions, such as Event Hubs."""

import pytest

from harness.kafka import Kafka
from harness.kafka_gaps import Gaps

FIX = "sink.delivery = at_least_once"


@pytest.fixture(scope="module")
def kafka(module_scratch):
    with Kafka(module_scratch / "kafka", proxied=True) as cluster:
        yield cluster


@pytest.fixture
def on_service(db, kafka, new_pipeline):
    def make(gaps):
        kafka.nodes[0].proxy.gaps = gaps
        db.sql("CREATE TABLE IF NOT EXISTS item (id int PRIMARY KEY, v text)")
        return new_pipeline(db, kafka)

    return make


@pytest.mark.parametrize(
    "gaps",
    [Gaps.EVENT_HUBS, Gaps.COORDINATOR, Gaps.TRANSACTIONS, Gaps.TRANSACTIONS | Gaps.IDEMPOTENCE],
    ids=["Event Hubs", "no coordinator", "no transaction requests", "no producer ids"],
)
def test_the_default_stops_at_once_and_names_the_setting(on_service, db, gaps):
    pipeline = on_service(gaps)
    log = pipeline.command("run", expect=2).stderr
    assert FIX in log
    assert "retrying" not in log
    assert db.count_slots() == 0
    assert "sink.delivery=at_least_once" in pipeline.command("doctor", expect=None).stdout
    pipeline.command("doctor", "--set", "sink.delivery=at_least_once")


def test_a_refused_codec_is_named(on_service, db):
    pipeline = on_service(Gaps.EVENT_HUBS)
    pipeline.settings["sink.delivery"] = "at_least_once"
    for number in range(20):
        db.sql(f"CREATE TABLE t{number} (id int PRIMARY KEY)")  # A small batch is not compressed.
    assert "compression.codec = none" in pipeline.command("run", expect=2).stderr
    pipeline.settings["kafka.compression.codec"] = "none"
    pipeline.start()


@pytest.mark.parametrize(
    "gaps", [Gaps.EVENT_HUBS, Gaps.EVENT_HUBS | Gaps.IDEMPOTENCE], ids=["Event Hubs", "no ids"]
)
def test_a_pipeline_runs_there(on_service, db, gaps):
    pipeline = on_service(gaps)
    pipeline.settings |= {"sink.delivery": "at_least_once", "kafka.compression.codec": "none"}
    pipeline.settings |= {"snapshot.mode": "initial", "sink.partitions": 2}
    db.sql("INSERT INTO item SELECT g, repeat('x', 200) FROM generate_series(1, 20000) g")
    daemon = pipeline.start()
    db.sql(
        "UPDATE item SET v = 'new' WHERE id < 100; INSERT INTO item SELECT 0, repeat('y', 3000000)"
    )
    pipeline.wait()
    daemon.kill()
    db.sql("DELETE FROM item WHERE id > 19000")
    pipeline.start()
    pipeline.command("snapshot", "item")
    pipeline.wait()
    pipeline.assert_mirrors("item")
    pipeline.command("verify")
    pipeline.command("status", "--check")


def test_a_pipeline_goes_on_when_its_cluster_loses_transactions(on_service, db, kafka):
    pipeline = on_service(Gaps.NONE)
    pipeline.start().stop()
    db.sql("INSERT INTO item VALUES (1)")
    kafka.nodes[0].proxy.gaps = Gaps.TRANSACTIONS | Gaps.COORDINATOR
    pipeline.settings["sink.delivery"] = "at_least_once"
    daemon = pipeline.spawn("run")
    daemon.wait_for_log("cannot be fenced here")
    pipeline.wait()
    pipeline.assert_mirrors("item")


def test_the_transactional_id_takes_a_tenants_prefix(on_service):
    pipeline = on_service(Gaps.NONE)
    pipeline.settings["sink.id_prefix"] = "tenant-7."
    pipeline.start().stop()
    keys = [record.key for record in pipeline.kafka.read("__transaction_state")]
    own = {key[4:].decode() for key in keys if pipeline.prefix.encode() in key}
    assert own == {f"tenant-7.walferry-{pipeline.prefix}"}
