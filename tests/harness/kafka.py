"""Apache Kafka in KRaft mode on loopback ports: one node or several."""

from __future__ import annotations

import base64
import hashlib
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

from .jvm import QUICK_JVM, java_command, run_java
from .kafka_proxy import KafkaProxy
from .lifetime import Service
from .paths import BUILD, KAFKA_LIBS, locked, scratch_folder
from .ports import HOST, reserve_port
from .process import Process
from .topics import Topics

Settings = Mapping[str, str | int]

_FULL_JVM = ["-Xms1g", "-Xmx1g"]
# The jars are sorted because Java uses a class archive only with the class path that made it.
_JARS = sorted(KAFKA_LIBS.resolve().glob("*.jar"))
_STARTED = "Kafka Server started"
_START_TIMEOUT = 180


def _cluster_settings(nodes: list[KafkaNode], voters: list[KafkaNode]) -> Settings:
    replicas = min(len(nodes), 3)
    in_sync = max(replicas - 1, 1)
    listeners = ("CLIENT", "INTERNAL", "CONTROLLER")
    return {
        "controller.quorum.voters": ",".join(f"{n.id}@{HOST}:{n.controller_port}" for n in voters),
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


def read_checkpoint(path: Path) -> list[str]:
    """Return a checkpoint file's entries. Its first two lines hold a version and a count."""
    return path.read_text().splitlines()[2:] if path.exists() else []


def write_checkpoint(path: Path, entries: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in [0, len(entries), *entries]))


class KafkaNode:
    """A broker, a controller or both. Clients use its `proxy`, if any; other nodes never do."""

    def __init__(
        self, node_id: int, folder: Path, jvm: list[str], proxied: bool, roles: str
    ) -> None:
        self.id = node_id
        self.roles = roles
        self.folder = folder
        self.data = folder / "data"
        self.log_path = folder / "kafka.log"
        self.port = reserve_port()
        self.proxy = KafkaProxy(self.port) if proxied else None
        self.advertised_port = self.proxy.port if self.proxy else self.port
        self.internal_port = reserve_port()
        self.controller_port = reserve_port()
        self.extra_listeners: Mapping[str, int] = {}
        self.extra_classes: list[Path] = []
        self.process: Process | None = None
        self._started: Process | None = None
        self._jvm = jvm
        self._properties = folder / "server.properties"

    def format(self, cluster_id: str, cluster_settings: Settings) -> None:
        ports = {"internal": self.internal_port, **self.extra_listeners}
        direct = ",".join(f"{name.upper()}://{HOST}:{port}" for name, port in ports.items())
        settings = {"node.id": self.id, "process.roles": self.roles, "log.dirs": self.data}
        listeners = []
        if "broker" in self.roles:
            listeners += [f"CLIENT://{HOST}:{self.port}", direct]
            settings["advertised.listeners"] = f"CLIENT://{HOST}:{self.advertised_port},{direct}"
        if "controller" in self.roles:
            listeners.append(f"CONTROLLER://{HOST}:{self.controller_port}")
        settings |= {"listeners": ",".join(listeners), **cluster_settings}
        self.folder.mkdir(parents=True)
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        sharing = [flag for flag in self._jvm if flag.startswith("-XX:SharedArchiveFile")]
        tool = [*sharing, "-cp", self._class_path(), "kafka.tools.StorageTool"]
        run_java(*tool, "format", f"--cluster-id={cluster_id}", "-c", self._properties)

    def set_checkpoint(self, name: str, topic: str, offset: int) -> None:
        """Set what a checkpoint file of this stopped node says of a topic's first partition."""
        assert not self.running, "a running broker would write the file again"
        path = self.data / f"{name}-offset-checkpoint"
        others = [entry for entry in read_checkpoint(path) if not entry.startswith(f"{topic} 0 ")]
        write_checkpoint(path, [*others, f"{topic} 0 {offset}"])

    def log_size(self, partitions: str) -> int:
        """The bytes on disk of the partitions whose folders match a pattern, such as `t-*`."""
        return sum(segment.stat().st_size for segment in self.data.glob(f"{partitions}/*.log"))

    def configure(self, settings: Settings) -> None:
        """Change settings for the next start. Kafka takes the last line that has a key."""
        with self._properties.open("a") as properties:
            properties.writelines(f"{k}={v}\n" for k, v in settings.items())

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.running

    @property
    def ready(self) -> bool:
        """Whether the node runs and has finished starting."""
        if self.running and self._started is not self.process and _STARTED in self.process.log:
            self._started = self.process
        return self.running and self._started is self.process

    def launch(self) -> None:
        """Start without waiting: a node is not ready until a majority of nodes runs."""
        assert not self.running, f"Kafka node {self.id} is already running"
        broker = [*self._jvm, "-cp", self._class_path(), "kafka.Kafka", self._properties]
        self.process = Process(java_command(self.folder, *broker), self.log_path, cwd=self.folder)

    def wait_until_ready(self) -> None:
        assert self.process
        self.process.wait_for_log(_STARTED, _START_TIMEOUT)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def stop(self) -> None:
        if self.process:
            self.process.terminate()

    def kill(self) -> None:
        if self.process:
            self.process.kill()

    def _class_path(self) -> str:
        return ":".join(map(str, [*_JARS, *self.extra_classes]))


class Kafka(Service):
    """A cluster, formatted on its first start. A `with` block starts it and later kills it."""

    def __init__(
        self,
        folder: Path,
        nodes: int = 1,
        settings: Settings | None = None,
        proxied: bool = False,
        full_jit: bool = False,
        controllers: int | None = None,
        sharing_flag: str | None = None,
    ) -> None:
        """The first `controllers` nodes, by default all, are controllers as well as brokers.

        With `controllers=0` the cluster gets one controller that is not among `nodes`. It then
        keeps its quorum however many brokers are killed.
        """
        if not KAFKA_LIBS.is_dir():
            raise RuntimeError(f"no Kafka jars in {KAFKA_LIBS}: run `make provision`")
        jvm = [*(_FULL_JVM if full_jit else QUICK_JVM)]
        jvm.append(sharing_flag or f"-XX:SharedArchiveFile={_class_archive()}")
        voting = nodes if controllers is None else controllers
        roles = ["broker,controller"] * voting + ["broker"] * (nodes - voting)
        self.nodes = [
            KafkaNode(n, folder / f"node{n}", jvm, proxied, role) for n, role in enumerate(roles, 1)
        ]
        apart = [] if voting else [KafkaNode(0, folder / "node0", jvm, False, "controller")]
        self.all_nodes = self.nodes + apart
        self._settings = {
            **_cluster_settings(self.nodes, self.nodes[:voting] + apart),
            **(settings or {}),
        }
        self._id = base64.urlsafe_b64encode(b"k" + secrets.token_bytes(15)).decode().rstrip("=")

    def close(self) -> None:
        self.kill()
        for node in self.nodes:
            if node.proxy:
                node.proxy.close()

    @property
    def brokers(self) -> str:
        return ",".join(f"{HOST}:{node.advertised_port}" for node in self.nodes)

    @property
    def direct_brokers(self) -> str:
        """The brokers' listeners for each other, which lead a client past any proxies."""
        return ",".join(f"{HOST}:{node.internal_port}" for node in self.nodes)

    def delay(self, round_trip_seconds: float) -> None:
        """Delay all traffic between a `proxied` cluster and its clients. 0 ends the delay."""
        for node in self.nodes:
            assert node.proxy, "only a cluster that was made with proxied=True can be delayed"
            node.proxy.delay(round_trip_seconds)

    def start(self) -> None:
        """Start every node that is down, and wait for all."""
        for node in self.all_nodes:
            if not node.folder.exists():
                node.format(self._id, self._settings)
            if not node.running:
                node.launch()
        for node in self.all_nodes:
            node.wait_until_ready()

    def stop(self) -> None:
        """Shut a one-node cluster down cleanly. The last of several nodes would lack a quorum."""
        for node in self.all_nodes:
            node.stop()

    def kill(self) -> None:
        for node in self.all_nodes:
            node.kill()

    def restart(self, settings: Settings | None = None) -> None:
        """SIGKILL every node and start it again, with its data and ports, and any new settings."""
        self.kill()
        for node in self.all_nodes:
            node.configure(settings or {})
        self.start()


def _class_archive() -> Path:
    """Return the archive of parsed classes that speeds up a start. The first call makes it."""
    java = Path(shutil.which("java") or "java").resolve()
    made_from = [(str(path), path.stat().st_mtime) for path in (java, *_JARS)]
    folder = BUILD / "kafka-classes"
    archive = folder / f"{hashlib.sha256(repr(made_from).encode()).hexdigest()[:16]}.jsa"
    with locked(folder / "lock"):
        if not archive.exists():
            for outdated in folder.glob("*.jsa"):
                outdated.unlink()
            _record_classes(folder / "unfinished.jsa").rename(archive)
    return archive


def _record_classes(archive: Path) -> Path:
    """The JVM writes the classes that it has loaded as it exits, so give a broker typical work."""
    flag = f"-XX:ArchiveClassesAtExit={archive}"
    with scratch_folder() as folder, Kafka(folder, sharing_flag=flag) as kafka:
        topics = Topics(kafka.brokers)
        topics.create("typical", config={"cleanup.policy": "compact"})
        topics.config("typical")
        producer = topics.producer({"transactional.id": "typical", "log_level": 0})
        producer.init_transactions(_START_TIMEOUT)
        producer.begin_transaction()
        producer.produce("typical", b"value", b"key")
        producer.commit_transaction(_START_TIMEOUT)
        topics.read("typical")
        kafka.stop()
    return archive
