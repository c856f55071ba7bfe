"""A real Schema Registry on a loopback port: Apicurio, through its copy of Confluent's API."""

from __future__ import annotations

import json
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .jvm import QUICK_JVM, java_command
from .lifetime import Service
from .paths import BUILD
from .ports import HOST, loopback_http, reserve_port
from .process import Process
from .wait import TIMEOUT, wait_until

API = "/apis/ccompat/v6"

_JVM = [*QUICK_JVM, "-Xmx256m"]  # The last size of the heap wins.
_CONVERTER = "io.apicurio.registry.utils.converter.AvroConverter"


def schema_id(framed: bytes) -> int:
    assert framed[0] == 0, f"no frame: {framed[:20]!r}"
    return int.from_bytes(framed[1:5])


class Registry(Service):
    """It keeps its schemas in memory. Unlike Confluent's, it checks no compatibility at first."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port = reserve_port()
        self.url = f"http://{HOST}:{self.port}{API}"
        self._folder = folder
        self._process: Process | None = None
        self._texts: dict[int, str] = {}

    def start(self) -> None:
        (jar,) = (BUILD / "registry" / "server").glob("*-runner.jar")
        properties = [
            f"-Dquarkus.http.host={HOST}",
            f"-Dquarkus.http.port={self.port}",
            "-Dregistry.enable.sentry=false",
        ]
        argv = java_command(self._folder, *_JVM, *properties, "-jar", jar)
        process = self._process = Process(argv, self._folder / "registry.log")

        def answers() -> bool:
            process.require_running()
            with suppress(OSError):
                return self.subjects() is not None
            return False

        wait_until(answers, "the registry to start", 3 * TIMEOUT)

    def close(self) -> None:
        if self._process:
            self._process.kill()

    def request(self, method: str, path: str, body: Any = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        call = urllib.request.Request(self.url + path, data, headers, method=method)
        with loopback_http.open(call, timeout=TIMEOUT) as response:
            return json.loads(response.read())

    def subjects(self, prefix: str = "") -> list[str]:
        return sorted(name for name in self.request("GET", "/subjects") if name.startswith(prefix))

    def versions(self, subject: str) -> list[dict[str, Any]]:
        """Each version's `id` and `schema`, the oldest first."""
        path = f"/subjects/{quote(subject)}/versions"
        return [self.request("GET", f"{path}/{n}") for n in sorted(self.request("GET", path))]

    def text(self, number: int) -> str:
        if number not in self._texts:
            self._texts[number] = self.request("GET", f"/schemas/ids/{number}")["schema"]
        return self._texts[number]

    def set_compatibility(self, subject: str, level: str) -> None:
        self.request("PUT", f"/config/{quote(subject)}", {"compatibility": level})

    def converter_settings(self) -> dict[str, str]:
        """What makes a connector read or write Avro in Confluent's framing with this registry."""
        options = {
            "url": f"http://{HOST}:{self.port}/apis/registry/v2",
            "auto-register": "true",
            "as-confluent": "true",
            "headers.enabled": "false",
            "use-id": "contentId",
        }
        settings = {}
        for side in ("key", "value"):
            settings[f"{side}.converter"] = _CONVERTER
            settings |= {f"{side}.converter.apicurio.registry.{k}": v for k, v in options.items()}
        return settings
