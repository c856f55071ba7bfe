"""A cluster on which only an administrator creates topics, under Confluent Cloud's policy.

The daemon's user has the ACLs of docs/operate/security.md, less Create. That is how Kafka's own
authorizer works, so nothing about it is guessed. CloudPolicy.java says what the policy rests on.
"""

import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from harness import Database, Pipeline, wait_until
from harness.certificates import Authority
from harness.kafka_admin import compile_cloud_policy
from harness.secure_kafka import SecureKafka
from support.doctor import errors, examine, find
from support.secured import ACLS

USER, PASSWORD = "walferry", "secret"


@pytest.fixture(scope="module")
def kafka(module_scratch: Path) -> Iterator[SecureKafka]:
    classes = module_scratch / "classes"
    cluster = SecureKafka(
        module_scratch / "kafka", Authority(module_scratch / "ca"), {USER: PASSWORD}
    )
    cluster.nodes[0].extra_classes = [classes]
    cluster._settings |= compile_cloud_policy(classes)
    with cluster:
        yield cluster


@pytest.fixture
def limited(db: Database, new_pipeline: Callable[..., Pipeline], kafka: SecureKafka) -> Pipeline:
    pipeline = new_pipeline(db, kafka)
    pipeline.brokers = kafka.address("bare")
    pipeline.settings |= {
        "kafka.security.protocol": "sasl_plaintext",
        "kafka.sasl.mechanism": "PLAIN",
        "kafka.sasl.username": USER,
        "kafka.sasl.password": PASSWORD,
    }
    kafka.set_acls(
        [acl.binding(USER, pipeline.prefix) for acl in ACLS if acl.operation != "Create"]
    )
    return pipeline


def read_command(command: str) -> tuple[str, NewTopic]:
    """A real shell splits the command. Returns its brokers, and the topic that it asks for."""
    assert command.startswith("kafka-topics.sh ")
    script = command.replace("kafka-topics.sh", r"printf '%s\0'", 1)
    words = subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1]
    for flag in ("--create", "--if-not-exists"):
        words.remove(flag)
    pairs = list(zip(words[::2], words[1::2], strict=True))
    config = dict(value.split("=", 1) for flag, value in pairs if flag == "--config")
    flags = {flag: value for flag, value in pairs if flag != "--config"}
    topic = NewTopic(
        flags.pop("--topic"),
        int(flags.pop("--partitions")),
        int(flags.pop("--replication-factor", -1)),
        config=config,
    )
    brokers = flags.pop("--bootstrap-server")
    assert flags == {}
    return brokers, topic


def run_as_administrator(kafka: SecureKafka, pipeline: Pipeline, commands: list[str]) -> None:
    """The administrator's login is another listener of the same broker."""
    addresses, topics = zip(*map(read_command, commands), strict=True)
    assert set(addresses) == {pipeline.brokers}
    admin = AdminClient({"bootstrap.servers": kafka.brokers})
    for future in admin.create_topics(list(topics)).values():
        future.result()
    names = {topic.topic for topic in topics}
    wait_until(lambda: names <= set(pipeline.topics()), "the topics to appear")


def printed_commands(pipeline: Pipeline, severity: str = "error") -> list[str]:
    return [step["text"] for step in find(pipeline, "kafka-topics-missing", severity)["steps"]]


def test_the_printed_commands_create_all_that_a_pipeline_needs(
    limited: Pipeline, kafka: SecureKafka
) -> None:
    db, prefix = limited.db, limited.prefix
    db.sql("""CREATE EXTENSION walferry;
              CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, 'a');
              CREATE TABLE "it's $odd" (id int PRIMARY KEY);
              CREATE TABLE routed (id int PRIMARY KEY)""")
    limited.settings |= {
        "snapshot.mode": "initial",
        "sink.partitions": 2,
        "sink.transactions": "on",
        "sink.heartbeat": "1s",
        "source.message_prefixes": "*",
        "topics.cleanup.policy": "compact, delete",
        f"routes.{prefix}.elsewhere": "routed",
        f"notify_routes.{prefix}.jobs": "jobs",
        f"message_routes.{prefix}.audit": "audit",
    }
    run_as_administrator(kafka, limited, printed_commands(limited))
    assert [name for name in examine(limited) if "topic" in name or "large" in name] == []
    assert errors(limited) == []

    daemon = limited.start()
    db.psql("""INSERT INTO t VALUES (2, repeat('x', 2000000));
               INSERT INTO "it's $odd" VALUES (1); INSERT INTO routed VALUES (1);
               SELECT walferry.notify('jobs', '1'), walferry.notify('other', '2');
               SELECT pg_logical_emit_message(true, 'audit', '3');
               SELECT pg_logical_emit_message(true, 'other', '4');""")
    limited.command("snapshot", "t")
    limited.wait()
    limited.command("verify")
    wait_until(lambda: limited.kafka.read(f"{prefix}-heartbeat"), "a heartbeat")
    assert [topic for topic in limited.topics() if not limited.kafka.read(topic)] == []
    assert "warning" not in daemon.log

    partitions = limited.kafka.partitions(prefix)
    assert (partitions[limited.topic("t")], partitions[f"{prefix}-state"]) == (2, 1)
    assert limited.kafka.config(limited.topic("t"))["cleanup.policy"] == "compact,delete"
    assert limited.kafka.config(f"{prefix}-schemas")["retention.ms"] == "-1"


def test_a_new_table_loses_nothing_while_it_awaits_its_topic(
    limited: Pipeline, kafka: SecureKafka
) -> None:
    needed = [line for line in printed_commands(limited) if "-large" not in line]
    run_as_administrator(kafka, limited, needed)
    assert len(printed_commands(limited, "warning")) == 1

    daemon = limited.start()
    limited.db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    assert daemon.wait() == 2
    (command,) = re.findall("have an administrator run: (.*)", daemon.log)
    run_as_administrator(kafka, limited, [command])
    limited.start()
    limited.wait()
    limited.assert_mirrors("t")


def test_a_setting_stays_one_word(limited: Pipeline) -> None:
    value = 'it\'s $(a) `b` "c" \\ ;*'
    limited.settings |= {"topics.odd": value, "sink.replication_factor": 3}
    topics = {topic.topic: topic for _, topic in map(read_command, printed_commands(limited))}
    assert topics[f"{limited.prefix}-notify"].config == {"cleanup.policy": "delete", "odd": value}
    assert topics[f"{limited.prefix}-state"].config == {"cleanup.policy": "compact"}
    assert {topic.replication_factor for topic in topics.values()} == {3}


@pytest.mark.parametrize("setting", ["compression.type=lz4", "delete.retention.ms=70000000000"])
def test_doctor_finds_a_setting_that_the_policy_refuses(
    db: Database, new_pipeline: Callable[..., Pipeline], kafka: SecureKafka, setting: str
) -> None:
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pipeline = new_pipeline(db, kafka)
    name, value = setting.split("=")
    pipeline.settings[f"topics.{name}"] = value
    (finding,) = errors(pipeline)
    assert finding["id"] == "kafka-topic-refused"
    assert "[topics]" in finding["fix"]
