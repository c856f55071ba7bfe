"""Stand-ins for Kafka's scripts, which the broker's jars lack. Each takes a script's arguments."""

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from harness import Topics
from harness.kafka_admin import alter_topic

_RESOURCES = {
    "--topic": ResourceType.TOPIC,
    "--transactional-id": ResourceType.TRANSACTIONAL_ID,
    "--cluster": ResourceType.BROKER,
}
_OPERATIONS = {operation.name.replace("_", ""): operation for operation in AclOperation}


def _after(words: list[str], flag: str) -> list[str]:
    return [words[place + 1] for place, word in enumerate(words) if word == flag]


def add_acls(words: list[str]) -> None:
    assert "--add" in words
    (flag,) = _RESOURCES.keys() & words
    bindings = [
        AclBinding(
            _RESOURCES[flag],
            "kafka-cluster" if flag == "--cluster" else _after(words, flag)[0],
            ResourcePatternType[_after(words, "--resource-pattern-type")[0].upper()],
            _after(words, "--allow-principal")[0],
            "*",
            _OPERATIONS[operation.upper()],
            AclPermissionType.ALLOW,
        )
        for operation in _after(words, "--operation")
    ]
    admin = AdminClient({"bootstrap.servers": _after(words, "--bootstrap-server")[0]})
    for future in admin.create_acls(bindings).values():
        future.result()


def _alter_config(words: list[str]) -> None:
    flags = [word for word in words if word.startswith("--")]
    assert flags == ["--bootstrap-server", "--alter", "--topic", "--add-config"]
    brokers, topic, setting = (word for word in words if word not in flags)
    name, value = setting.split("=")
    alter_topic(Topics(brokers), topic, {name: value})


SCRIPTS = {"kafka-acls.sh": add_acls, "kafka-configs.sh": _alter_config}
