"""A real Debezium in a Kafka Connect worker, on a loopback port."""

from __future__ import annotations

import base64
import json
import secrets
import urllib.error
import urllib.request
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from .database import Database
from .jvm import QUICK_JVM, java_command, run_java
from .lifetime import Service
from .paths import BUILD, ROOT
from .ports import HOST, loopback_http, reserve_port
from .process import Process, run
from .topics import Topics
from .wait import TIMEOUT, wait_until

Settings = Mapping[str, str | int]

_HARNESS = ROOT / "tests" / "harness"
# The heap and the collector that Kafka's own connect-distributed.sh asks for.
_FULL_JVM = ["-Xms256m", "-Xmx2g", "-XX:+UseG1GC", "-XX:MaxInlineLevel=15"]
_JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
_START_TIMEOUT = 180

WITHOUT_SCHEMAS: Settings = {
    "key.converter": _JSON_CONVERTER,
    "key.converter.schemas.enable": "false",
    "value.converter": _JSON_CONVERTER,
    "value.converter.schemas.enable": "false",
}


@cache
def _class_path() -> str:
    """The jars are fetched when they are first needed."""
    run([_HARNESS / "provision.sh", "debezium"])
    return f"{BUILD}/debezium/libs/*"


def through_json_converter(documents: Iterable[bytes | None], schemas: bool) -> list[bytes | None]:
    """Keys or values as Connect's JsonConverter writes them after reading them.

    RuntimeError quotes the first that it cannot read.
    """
    lines = "".join(("-" if d is None else base64.b64encode(d).decode()) + "\n" for d in documents)
    helper = [_HARNESS / "debezium_convert.java", str(schemas)]
    answers = run_java("-cp", _class_path(), *helper, input=lines).splitlines()
    return [None if answer == "-" else base64.b64decode(answer) for answer in answers]


class Connect(Service):
    """One worker in distributed mode. A `with` block starts it and later kills it.

    `exactly_once` holds for all of its connectors. `full_jit` is for benchmarks.
    """

    def __init__(
        self,
        folder: Path,
        brokers: str,
        exactly_once: bool = False,
        full_jit: bool = False,
        settings: Settings | None = None,
    ) -> None:
        self.group = f"connect{secrets.token_hex(6)}"
        self.port = reserve_port()
        self.log_path = folder / f"{self.group}.log"
        self.process: Process | None = None
        self._topics = Topics(brokers)
        self._jvm = _FULL_JVM if full_jit else QUICK_JVM
        self._folder = folder
        self._properties = folder / f"{self.group}.properties"
        self._settings = {
            "bootstrap.servers": brokers,
            "group.id": self.group,
            "listeners": f"http://{HOST}:{self.port}",
            "plugin.discovery": "service_load",  # scanning every jar takes many seconds
            "plugin.path": str(BUILD / "jdbc-sink"),
            "key.converter": _JSON_CONVERTER,
            "value.converter": _JSON_CONVERTER,
            "exactly.once.source.support": "enabled" if exactly_once else "disabled",
            "offset.flush.interval.ms": 1000,
            "offset.storage.partitions": 1,
            "status.storage.partitions": 1,
        }
        for store in ("config", "offset", "status"):
            self._settings[f"{store}.storage.topic"] = f"{self.group}-{store}"
            self._settings[f"{store}.storage.replication.factor"] = 1
        self._settings.update(settings or {})

    def close(self) -> None:
        self.kill()
        self._topics.delete(*self._topics.partitions(f"{self.group}-"))

    def start(self) -> None:
        """Start the worker. After a `kill`, its connectors go on from their stored offsets."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in self._settings.items()))
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        argv = java_command(self._folder, *self._jvm, "-cp", _class_path(), main, self._properties)
        process = self.process = Process(argv, self.log_path)

        def healthy() -> bool:
            process.require_running()
            with suppress(OSError, RuntimeError):
                return self.request("GET", "/health")["status"] == "healthy"
            return False

        wait_until(healthy, "Kafka Connect to start", _START_TIMEOUT)

    def kill(self) -> None:
        if self.process:
            self.process.kill()

    def cpu_seconds(self) -> float:
        assert self.process
        return self.process.cpu_seconds()

    def peak_rss(self) -> int:
        assert self.process
        return self.process.peak_rss()

    def add(self, db: Database, name: str, settings: Settings | None = None) -> Connector:
        """Start a connector whose slot, publication and topic prefix are `name`, unless set.

        Beyond the connection and topic creation, all is as Debezium has it by default: a first
        snapshot, a publication of all tables, and the schema wrapper (see WITHOUT_SCHEMAS).
        """
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": HOST,
            "database.port": db.server.port,
            "database.user": "postgres",
            "database.dbname": db.name,
            "slot.name": name,
            "publication.name": name,
            "topic.prefix": name,
            "topic.creation.default.partitions": 1,
            "topic.creation.default.replication.factor": 1,
            **(settings or {}),
        }
        self.request("PUT", f"/connectors/{name}/config", {k: str(v) for k, v in config.items()})
        return Connector(self, db, name, str(config["slot.name"]))

    def add_jdbc_sink(self, db: Database, name: str, settings: Settings) -> Connector:
        """Start Debezium's JDBC sink, which writes to `db` as the manual's recipe has it."""
        config = {
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "connection.url": f"jdbc:postgresql://{HOST}:{db.server.port}/{db.name}",
            "connection.username": "postgres",
            "connection.password": "unused",
            **settings,
        }
        self.request("PUT", f"/connectors/{name}/config", {k: str(v) for k, v in config.items()})
        return Connector(self, db, name, slot="")

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """Call the REST interface. A 409 means that the worker is rebalancing, and is retried."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        call = urllib.request.Request(
            f"http://{HOST}:{self.port}{path}", data, headers, method=method
        )

        def attempt() -> list[Any] | None:
            try:
                with loopback_http.open(call, timeout=2 * TIMEOUT) as response:
                    return [json.loads(response.read() or "null")]
            except urllib.error.HTTPError as error:
                if error.code == 409:
                    return None
                raise RuntimeError(f"{method} {path}: {error.read().decode()}") from None

        return wait_until(attempt, "Kafka Connect to finish rebalancing")[0]


class Connector:
    """A connector, which `Connect.add` makes. Its slot, publication and topics outlive it."""

    def __init__(self, worker: Connect, db: Database, name: str, slot: str) -> None:
        self.worker = worker
        self.db = db
        self.name = name
        self.slot = slot
        self._path = f"/connectors/{name}"

    def require_healthy(self) -> None:
        """Fail with the stack trace if the connector or its task has failed."""
        assert self.worker.process
        self.worker.process.require_running()
        status = self._status()
        for part in [status["connector"], *status["tasks"]] if status else []:
            assert part["state"] != "FAILED", f"{self.name} failed:\n{part.get('trace')}"

    def wait_until_streaming(self, timeout: float = _START_TIMEOUT) -> None:
        """Return once any snapshot is read, and whatever commits next will be streamed."""

        def ready() -> bool:
            self.require_healthy()
            return self.db.is_streaming(self.slot)

        wait_until(ready, f"{self.name} to stream", timeout)

    def offsets(self) -> list[dict[str, Any]]:
        """What Connect has stored of its position."""
        answer = self.worker.request("GET", f"{self._path}/offsets")
        return [entry["offset"] for entry in answer["offsets"]]

    def stop(self) -> None:
        """End the task in order, and wait until it has let go of the slot."""
        self.worker.request("PUT", f"{self._path}/stop")

        def stopped() -> bool:
            status = self._status()
            return bool(
                status and status["connector"]["state"] == "STOPPED" and not status["tasks"]
            )

        wait_until(stopped, f"{self.name} to stop")
        self._wait_for_release()

    def resume(self) -> None:
        self.worker.request("PUT", f"{self._path}/resume")

    def delete(self) -> None:
        self.worker.request("DELETE", self._path)
        self._wait_for_release()

    def _status(self) -> dict[str, Any] | None:
        """Return the connector's status, or None until the worker has started it."""
        found = self.worker.request("GET", "/connectors?expand=status")
        return found.get(self.name, {}).get("status")

    def _wait_for_release(self) -> None:
        """Wait until Debezium has left the slot. Another reader may be using it by then."""
        active = """SELECT true FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
                    WHERE slot_name = %s AND starts_with(application_name, 'Debezium')"""
        wait_until(lambda: not self.db.value(active, [self.slot]), f"slot {self.slot} to be free")
