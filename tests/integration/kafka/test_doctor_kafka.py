"""`walferry doctor` and Kafka: each finding is caused, mended as printed, and seen to go."""

import re
from collections.abc import Callable, Iterator

import pytest

from harness import Database, Kafka, Pipeline, wait_until
from harness.paths import scratch_folder
from harness.ports import HOST, reserve_port
from support.doctor import await_clear, cure, errors, examine, find, run_shell
from support.kafka_scripts import add_acls

NewPipeline = Callable[..., Pipeline]

# Everyone is User:ANONYMOUS, who may use whatever no ACL mentions.
AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}


@pytest.fixture(scope="module")
def guarded_kafka() -> Iterator[Kafka]:
    with scratch_folder() as folder, Kafka(folder, settings=AUTHORIZER) as kafka:
        # Enough for the broker and these tests. Create on the cluster would cover every topic.
        add_acls(
            f"--bootstrap-server {kafka.brokers} --add --allow-principal User:ANONYMOUS --cluster "
            "--operation ClusterAction --operation Alter --resource-pattern-type literal".split()
        )
        yield kafka


def allow(pipeline: Pipeline, user: str, resource: str, *operations: str) -> None:
    """The first ACL on a resource shuts out all that it does not allow."""
    flags = " ".join(f"--operation {operation}" for operation in operations)
    run_shell(
        pipeline,
        f"kafka-acls.sh --bootstrap-server {pipeline.brokers} --add --allow-principal User:{user} "
        f"{flags} {resource} --resource-pattern-type prefixed",
    )


def await_finding(pipeline: Pipeline, name: str) -> None:
    wait_until(lambda: name in examine(pipeline), f"{name} to be found")


def test_kafka_unreachable(pipeline: Pipeline) -> None:
    brokers, pipeline.brokers = pipeline.brokers, f"{HOST}:{reserve_port()}"
    findings = examine(pipeline)
    assert set(findings) == {"wal-unlimited", "kafka-unreachable"}
    assert "--brokers" in findings["kafka-unreachable"]["fix"]
    pipeline.brokers = brokers
    await_clear(pipeline, "kafka-unreachable")


def test_topic_refused(pipeline: Pipeline) -> None:
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pipeline.settings["sink.replication_factor"] = 3
    cure(pipeline, "kafka-topic-refused", "error")
    pipeline.settings["topics.retention.ms"] = "long"
    assert "[topics]" in find(pipeline, "kafka-topic-refused", "error")["fix"]
    pipeline.settings["topics.retention.ms"] = 60000
    assert errors(pipeline) == []
    assert pipeline.topics() == []
    pipeline.command("init")


def test_topic_settings(pipeline: Pipeline) -> None:
    unclean = {"unclean.leader.election.enable": "true"}
    pipeline.kafka.create(f"{pipeline.prefix}-state", config=unclean)
    cure(pipeline, "state-not-compacted", "error")
    cure(pipeline, "topic-unclean-election", "warning")
    pipeline.command("init")


@pytest.mark.parametrize("exists", [True, False])
def test_toast_in_a_compacted_topic(pipeline: Pipeline, exists: bool) -> None:
    pipeline.db.sql("""
        CREATE TABLE docs (id int PRIMARY KEY, body text);
        CREATE TABLE numbers (id int PRIMARY KEY, n int);
        CREATE TABLE whole (id int PRIMARY KEY, body text);
        ALTER TABLE whole REPLICA IDENTITY FULL""")
    assert "toast-compacted" not in examine(pipeline)
    pipeline.settings["topics.cleanup.policy"] = "compact"
    if exists:
        pipeline.command("init")
        del pipeline.settings["topics.cleanup.policy"]
    assert cure(pipeline, "toast-compacted", "warning")["problem"].endswith(" of public.docs")


def test_transaction_timeout(pipeline: Pipeline) -> None:
    pipeline.settings["kafka.transaction.timeout.ms"] = 3_600_000
    cure(pipeline, "kafka-transaction-timeout", "error")
    pipeline.command("init")


def test_short_transaction_timeout(pipeline: Pipeline) -> None:
    pipeline.settings["kafka.transaction.timeout.ms"] = 59_000
    cure(pipeline, "kafka-short-timeout", "warning")


@pytest.mark.parametrize("allowed", [[], ["Describe"], ["Describe", "Read"]], ids=str)
def test_rights(
    db: Database, new_pipeline: NewPipeline, guarded_kafka: Kafka, allowed: list[str]
) -> None:
    """With no right Kafka hides a topic; with some it will not create it, or show its settings."""
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE routed (id int PRIMARY KEY)")
    pipeline = new_pipeline(db, guarded_kafka)
    pipeline.settings[f"routes.other_{pipeline.slot}"] = "routed"
    if "Read" in allowed:
        pipeline.command("init")
    for topic in (pipeline.prefix, f"other_{pipeline.slot}"):
        allow(
            pipeline, "ANONYMOUS" if allowed else "other", f"--topic {topic}", *allowed or ["All"]
        )
    allow(pipeline, "other", f"--transactional-id walferry-{pipeline.prefix}", "Write")
    await_finding(pipeline, "kafka-transaction-rights")
    assert len(cure(pipeline, "kafka-topic-rights", "error")["steps"]) == 2
    cure(pipeline, "kafka-transaction-rights", "warning")
    pipeline.start()
    db.sql("INSERT INTO t VALUES (1); INSERT INTO routed VALUES (1)")
    pipeline.wait()
    pipeline.assert_mirrors("t")


def test_the_probe_registers_no_transactional_id(
    db: Database, new_pipeline: NewPipeline, guarded_kafka: Kafka
) -> None:
    examined, started = new_pipeline(db, guarded_kafka), new_pipeline(db, guarded_kafka)
    assert errors(examined) == []
    started.command("init")
    log = guarded_kafka.nodes[0].folder / "data" / "__transaction_state-0"
    registered = b"".join(segment.read_bytes() for segment in log.glob("*.log"))
    assert started.prefix.encode() in registered
    assert examined.prefix.encode() not in registered


@pytest.mark.slow
def test_too_few_brokers(
    db: Database, new_pipeline: NewPipeline, new_kafka: Callable[..., Kafka]
) -> None:
    defaults = {"transaction.state.log.replication.factor": 3, "transaction.state.log.min.isr": 2}
    kafka = new_kafka(settings=defaults)
    pipeline = new_pipeline(db, kafka)
    fix = find(pipeline, "kafka-no-transactions", "error")["fix"]
    kafka.restart(dict(re.findall(r"(\S+)=(\d+)", fix)))
    assert errors(pipeline) == []
    pipeline.command("init")


def test_side_topics_that_may_not_be_created(
    db: Database, new_pipeline: NewPipeline, guarded_kafka: Kafka
) -> None:
    """Those that the settings ask for are sure to be needed. The others may never be."""
    pipeline = new_pipeline(db, guarded_kafka)
    pipeline.command("init")
    for suffix in ("large", "notify", "messages", "transactions"):
        allow(pipeline, "other", f"--topic {pipeline.prefix}-{suffix}", "All")
    wait_until(lambda: "-notify" in str(examine(pipeline).get("side-topic-rights")), "the ACLs")
    assert f"{pipeline.prefix}-large" in find(pipeline, "side-topic-rights", "warning")["problem"]
    assert errors(pipeline) == []
    pipeline.settings |= {"source.message_prefixes": "outbox", "sink.transactions": "on"}
    wait_until(lambda: "-transactions" in str(errors(pipeline)), "the last ACL")
    assert f"{pipeline.prefix}-messages" in cure(pipeline, "kafka-topic-rights", "error")["problem"]
    assert "side-topic-rights" not in examine(pipeline)


def test_side_topic_refused(pipeline: Pipeline) -> None:
    pipeline.settings["topics.no.such"] = 1
    assert "[topics]" in find(pipeline, "side-topic-refused", "warning")["fix"]
    assert errors(pipeline) == []
    del pipeline.settings["topics.no.such"]
    assert "side-topic-refused" not in examine(pipeline)


def test_side_topics_that_can_lose_data(pipeline: Pipeline) -> None:
    messages = f"{pipeline.prefix}-messages"
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pipeline.settings["source.message_prefixes"] = "*"
    pipeline.kafka.create(f"{pipeline.prefix}-large", config={"retention.bytes": "1000000000"})
    for topic in (pipeline.topic("t"), messages):
        pipeline.kafka.create(topic, config={"cleanup.policy": "compact"})
    assert pipeline.topic("t") in cure(pipeline, "large-expires-first", "warning")["problem"]
    assert messages in cure(pipeline, "events-compacted", "warning")["problem"]


def test_one_replica_on_several_brokers(
    db: Database, new_pipeline: NewPipeline, new_kafka: Callable[..., Kafka]
) -> None:
    kafka = new_kafka(nodes=2, controllers=1, settings={"default.replication.factor": 1})
    pipeline = new_pipeline(db, kafka)
    state = f"{pipeline.prefix}-state"
    assert state in find(pipeline, "new-topic-one-replica", "warning")["problem"]
    assert f'topic "{state}" has one replica' in pipeline.command("init").stderr
    assert state in find(pipeline, "topic-one-replica", "warning")["problem"]

    replicated = new_pipeline(db, kafka)
    cure(replicated, "new-topic-one-replica", "warning")
    assert "one replica" not in replicated.command("init").stderr
    assert "topic-one-replica" not in examine(replicated)
