"""Apache Kafka in KRaft mode on loopback ports: one node or several."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Mapping
from pathlib import Path

from .kafka_proxy import KafkaProxy
from .paths import KAFKA_LIBS
from .ports import HOST, reserve_port
from .process import Process, run

Settings = Mapping[str, str | int]

# A test's broker does little work, so start-up time is what counts: no optimising compiler.
_QUICK_JVM = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
_FULL_JVM = ["-Xms1g", "-Xmx1g", "-XX:-UsePerfData"]
_COMMON_JVM = [
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-cp",
    f"{KAFKA_LIBS}/*",
]
_START_TIMEOUT = 180


def _cluster_settings(nodes: list[KafkaNode]) -> Settings:
    replicas = min(len(nodes), 3)
    in_sync = max(replicas - 1, 1)
    listeners = ("CLIENT", "INTERNAL", "CONTROLLER")
    return {
        "process.roles": "broker,controller",
        "controller.quorum.voters": ",".join(f"{n.id}@{HOST}:{n.controller_port}" for n in nodes),
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INTERNAL",
        "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in listeners),
        "auto.create.topics.enable": "false",
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "transaction.state.log.num.partitions": 1,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
        "group.initial.rebalance.delay.ms": 0,
        # A killed node cannot register again, nor lose its partitions, until its session ends.
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 4000,
        "log.cleaner.dedupe.buffer.size": 8 << 20,
    }


class KafkaNode:
    """One broker and controller. With a `proxy`, all clients come through it, and no peer does."""

    def __init__(self, node_id: int, folder: Path, jvm: list[str], proxied: bool) -> None:
        self.id = node_id
        self.folder = folder
        self.log_path = folder / "kafka.log"
        self.port = reserve_port()
        self.proxy = KafkaProxy(self.port) if proxied else None
        self.advertised_port = self.proxy.port if self.proxy else self.port
        self.internal_port = reserve_port()
        self.controller_port = reserve_port()
        self.extra_listeners: Mapping[str, int] = {}
        self.process: Process | None = None
        self._jvm = jvm
        self._properties = folder / "server.properties"

    def format(self, cluster_id: str, cluster_settings: Settings) -> None:
        ports = {"internal": self.internal_port, **self.extra_listeners}
        direct = ",".join(f"{name.upper()}://{HOST}:{port}" for name, port in ports.items())
        controller = f"CONTROLLER://{HOST}:{self.controller_port}"
        settings = {
            "node.id": self.id,
            "log.dirs": self.folder / "data",
            "listeners": f"CLIENT://{HOST}:{self.port},{direct},{controller}",
            "advertised.listeners": f"CLIENT://{HOST}:{self.advertised_port},{direct}",
            **cluster_settings,
        }
        self.folder.mkdir(parents=True)
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        tool = ["java", *_QUICK_JVM, *_COMMON_JVM, "kafka.tools.StorageTool"]
        run([*tool, "format", f"--cluster-id={cluster_id}", "-c", self._properties])

    def configure(self, settings: Settings) -> None:
        """For the next start. Of two lines with one key, the later counts."""
        with self._properties.open("a") as properties:
            properties.writelines(f"{k}={v}\n" for k, v in settings.items())

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.running

    def launch(self) -> None:
        """Start without waiting: a node is not ready until a majority of nodes runs."""
        assert not self.running, f"Kafka node {self.id} is already running"
        argv = ["java", *self._jvm, *_COMMON_JVM, "kafka.Kafka", self._properties]
        self.process = Process(argv, self.log_path, cwd=self.folder)

    def wait_until_ready(self) -> None:
        assert self.process
        self.process.wait_for_log("Kafka Server started", _START_TIMEOUT)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def stop(self) -> None:
        if self.process:
            self.process.terminate()

    def kill(self) -> None:
        if self.process:
            self.process.kill()


class Kafka:
    """A cluster, formatted on its first start. As a context manager it starts, and is killed."""

    def __init__(
        self,
        folder: Path,
        nodes: int = 1,
        settings: Settings | None = None,
        proxied: bool = False,
        full_jit: bool = False,
    ) -> None:
        if not KAFKA_LIBS.is_dir():
            raise RuntimeError(f"no Kafka jars in {KAFKA_LIBS}: run `make provision`")
        jvm = _FULL_JVM if full_jit else _QUICK_JVM
        self.nodes = [KafkaNode(n, folder / f"node{n}", jvm, proxied) for n in range(1, nodes + 1)]
        self._settings = {**_cluster_settings(self.nodes), **(settings or {})}
        self._id = base64.urlsafe_b64encode(b"k" + secrets.token_bytes(15)).decode().rstrip("=")

    def __enter__(self) -> Kafka:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        for node in self.nodes:
            if node.proxy:
                node.proxy.close()

    @property
    def brokers(self) -> str:
        return ",".join(f"{HOST}:{node.advertised_port}" for node in self.nodes)

    def start(self) -> None:
        """Start every node that is down, and wait for all."""
        for node in self.nodes:
            if not node.folder.exists():
                node.format(self._id, self._settings)
            if not node.running:
                node.launch()
        for node in self.nodes:
            node.wait_until_ready()

    def stop(self) -> None:
        """Shut down in order. For one node only: the last of several has no quorum to ask."""
        for node in self.nodes:
            node.stop()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def restart(self, settings: Settings | None = None) -> None:
        """SIGKILL every node and start it again, with its data and ports, and any new settings."""
        self.kill()
        for node in self.nodes:
            node.configure(settings or {})
        self.start()
