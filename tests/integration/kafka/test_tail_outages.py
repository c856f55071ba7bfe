"""`walferry tail` on a cluster whose brokers fail, freeze or are behind."""

import re
import socket
import struct
import subprocess
import zlib
from collections.abc import Iterator
from contextlib import suppress

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from harness import Kafka, Pipeline, json_lines, wait_until
from harness.kafka_proxy import KafkaProxy
from harness.paths import daemon_binary, scratch_folder
from kafka.test_tail import as_protobuf, follow, ordinals, publish, publish_large
from support.transports import holds_for

pytestmark = pytest.mark.slow


class ForgetfulProxy(KafkaProxy):
    """Can have one list of all topics lack a topic, as that of a broker that is behind does."""

    forgets: bytes | None = None

    def _pump(self, source: socket.socket, sink: socket.socket, change) -> None:
        if source.getpeername()[1] != self.target_port:
            super()._pump(source, sink, change)
            return
        with suppress(OSError, struct.error), source.makefile("rb") as answers:
            while size := answers.read(4):
                answer = answers.read(*struct.unpack(">i", size))
                if self.forgets and self.forgets in answer and b"unrelated" in answer:
                    answer = answer.replace(self.forgets, self.forgets.upper())
                    self.forgets = None
                sink.sendall(size + answer)


def test_one_answer_that_lacks_a_topic_repeats_nothing(db, new_kafka, new_pipeline, monkeypatch):
    monkeypatch.setattr("harness.kafka.KafkaProxy", ForgetfulProxy)
    kafka = new_kafka(proxied=True)
    pipeline, proxy = new_pipeline(db, kafka), kafka.nodes[0].proxy
    pipeline.kafka.create("unrelated")
    publish(pipeline, pipeline.topic("t"), as_protobuf("insert", 1))
    tail = follow(pipeline, "--from-beginning")
    tail.wait_for_output(1)

    proxy.forgets = pipeline.topic("t").encode()
    wait_until(lambda: proxy.forgets is None, "tail to list the topics")
    publish(pipeline, pipeline.topic("later"), as_protobuf("insert", 2))
    tail.wait_for_output(2)
    publish(pipeline, pipeline.topic("t"), as_protobuf("insert", 3))
    wait_until(lambda: 3 in ordinals(json_lines(tail.output)), "the last event")
    assert ordinals(json_lines(tail.output)) == [1, 2, 3]


@pytest.fixture(scope="module")
def three_brokers() -> Iterator[Kafka]:
    with scratch_folder() as folder, Kafka(folder, nodes=3) as kafka:
        yield kafka


@pytest.fixture
def cluster(three_brokers: Kafka) -> Kafka:
    three_brokers.start()
    return three_brokers


def create_on(pipeline: Pipeline, topic: str, *replicas: int) -> None:
    admin = AdminClient({"bootstrap.servers": pipeline.brokers})
    placed = NewTopic(topic, 1, replica_assignment=[list(replicas)])
    placed.config = {"min.insync.replicas": "1"}
    admin.create_topics([placed])[topic].result()
    pipeline.kafka.end_offsets(wait_until(lambda: [*pipeline.kafka.partitions(topic)], topic)[0])


def test_a_broker_that_is_down_holds_up_only_its_own_partitions(db, new_pipeline, cluster):
    pipeline = new_pipeline(db, cluster)
    create_on(pipeline, pipeline.topic("up"), 1)
    create_on(pipeline, pipeline.topic("down"), 3)
    publish(pipeline, pipeline.topic("down"), as_protobuf("insert", 1))
    cluster.nodes[2].kill()

    tail = follow(pipeline)
    assert "1 of the partitions do not answer" in tail.log
    publish(pipeline, pipeline.topic("up"), as_protobuf("insert", 2))
    assert ordinals(tail.wait_for_output(1)) == [2]

    cluster.start()

    def shows_the_other() -> bool:
        publish(pipeline, pipeline.topic("down"), as_protobuf("insert", 3))
        return len(json_lines(tail.output)) > 1

    wait_until(shows_the_other, "an event of the broker that has returned")
    assert set(ordinals(json_lines(tail.output))) == {2, 3}


def test_waits_for_pieces_as_long_as_their_broker_is_down(db, new_pipeline, cluster):
    pipeline = new_pipeline(db, cluster)
    create_on(pipeline, pipeline.topic("t"), 1)
    create_on(pipeline, f"{pipeline.prefix}-large", 3)
    value = as_protobuf("insert", 1, "note")
    publish_large(pipeline, as_protobuf, value, zlib.crc32(value))
    cluster.nodes[2].kill()

    tail = follow(pipeline, "--from-beginning")
    holds_for(33, lambda: tail.running, "tail waits")
    assert re.search("waiting for Kafka .*-large", tail.log)
    cluster.start()
    assert ordinals(tail.wait_for_output(1)) == [1]


def test_exit_turns_from_a_frozen_leader_to_the_next(db, new_pipeline, cluster, cleanup):
    """The topic is larger than what tail reads ahead while nobody takes its output."""
    pipeline = new_pipeline(db, cluster)
    create_on(pipeline, pipeline.topic("t"), 3, 1)
    events = [as_protobuf("insert", number, "x" * 100_000) for number in range(300)]
    publish(pipeline, pipeline.topic("t"), *events)
    argv = [daemon_binary(), *pipeline.arguments("tail", "--from-beginning", "--exit")]
    tail = cleanup.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
    cleanup.callback(tail.kill)

    first = tail.stdout.readline()
    cleanup.callback(cluster.nodes[2].process.thaw)
    cluster.nodes[2].process.freeze()
    assert ordinals(json_lines(first + tail.stdout.read())) == list(range(300))
    assert tail.wait() == 0
