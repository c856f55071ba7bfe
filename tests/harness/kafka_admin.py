"""What a cluster's administrator does behind a pipeline's back."""

from collections.abc import Mapping
from pathlib import Path

from confluent_kafka import TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
)

from .jvm import run_java
from .paths import KAFKA_LIBS
from .process import run
from .topics import Topics
from .wait import wait_until

_JAVA = Path(__file__).parent / "java"


def alter_topic(topics: Topics, topic: str, settings: Mapping[str, str]) -> None:
    entries = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    admin = AdminClient({"bootstrap.servers": topics.brokers})
    admin.incremental_alter_configs([resource])[resource].result()
    wait_until(lambda: settings.items() <= topics.config(topic).items(), "the topic to change")


def add_partitions(topics: Topics, topic: str, total: int) -> None:
    admin = AdminClient({"bootstrap.servers": topics.brokers})
    admin.create_partitions([NewPartitions(topic, total)])[topic].result()
    wait_until(lambda: topics.partitions(topic)[topic] == total, "the new partitions")


def delete_records(topics: Topics, topic: str, before: int) -> None:
    """Moves the start of partition 0, which Kafka allows only where cleanup.policy has delete."""
    admin = AdminClient({"bootstrap.servers": topics.brokers})
    for future in admin.delete_records([TopicPartition(topic, 0, before)]).values():
        future.result()


def limit_producer(brokers: str, client_id: str, bytes_a_second: int) -> None:
    """Sets a quota, which only Kafka's Java client can do."""
    program = _JAVA / "SetQuota.java"
    run_java("-cp", f"{KAFKA_LIBS}/*", program, brokers, client_id, str(bytes_a_second))


def compile_cloud_policy(folder: Path) -> dict[str, str]:
    """Puts a CreateTopicPolicy in a folder for a broker's classes, and gives the setting for it."""
    run(["javac", "-cp", f"{KAFKA_LIBS}/*", "-proc:none", "-d", folder, _JAVA / "CloudPolicy.java"])
    return {"create.topic.policy.class.name": "CloudPolicy"}
