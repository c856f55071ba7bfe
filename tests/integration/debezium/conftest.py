"""The servers of the comparisons with a real Debezium."""

from collections.abc import Iterator

import pytest

from harness import Kafka
from harness.debezium import Connect


@pytest.fixture(scope="module")
def worker(tmp_path_factory: pytest.TempPathFactory, brokers: str) -> Iterator[Connect]:
    with Connect(tmp_path_factory.mktemp("connect"), brokers) as connect:
        yield connect


@pytest.fixture(scope="module")
def second_kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    """Keys hold their topic's name, so both sides need the same names."""
    with Kafka(tmp_path_factory.mktemp("kafka") / "broker") as kafka:
        yield kafka
