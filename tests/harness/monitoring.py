"""A daemon's HTTP pages, and Prometheus's programs."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .lifetime import Service
from .paths import BUILD
from .ports import HOST, reserve_port
from .process import Process
from .wait import TIMEOUT, wait_until

_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def prometheus_program(name: str) -> Path:
    path = BUILD / "prometheus" / name
    if not path.exists():
        raise RuntimeError(f"no {path}: run `make provision`, or on other systems put it there")
    return path


@dataclass(frozen=True)
class Sample:
    name: str
    labels: dict[str, str]
    value: float


class Scrape:
    """One answer of /metrics. `scrape[name]` is the value of a metric with one sample."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = []
        for line in text.split("\n")[:-1]:
            if not line.startswith("#"):
                series, _, value = line.rpartition(" ")
                labels = {key: json.loads(f'"{quoted}"') for key, quoted in _LABEL.findall(series)}
                self.samples.append(Sample(series.partition("{")[0], labels, float(value)))

    def __getitem__(self, name: str) -> float:
        (value,) = self.by(name).values()
        return value

    def get(self, name: str, default: float) -> float:
        return self[name] if self.by(name) else default

    def by(self, name: str) -> dict[tuple[str, ...], float]:
        """A metric's values by the values of its labels."""
        return {tuple(s.labels.values()): s.value for s in self.samples if s.name == name}


class Endpoint:
    """A loopback address to give a server, and the client for it."""

    def __init__(self) -> None:
        self.port = reserve_port()
        self.address = f"{HOST}:{self.port}"

    def request(self, path: str, method: str = "GET", **options: Any) -> tuple[int, str]:
        connection = HTTPConnection(HOST, self.port, timeout=TIMEOUT)
        try:
            connection.request(method, path, **options)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def scrape(self) -> Scrape:
        status, text = self.request("/metrics")
        assert status == 200, text
        return Scrape(text)

    def wait_for(self, condition: Callable[[Scrape], object], what: str) -> Scrape:
        try:
            return wait_until(lambda: scrape if condition(scrape := self.scrape()) else None, what)
        except TimeoutError as error:
            error.add_note(re.sub(r"(?m)^#.*\n|^.*_bucket.*\n", "", self.scrape().text))
            raise


class Prometheus(Service):
    """A real server. `config` is the text of its configuration, and gets scrapes every second."""

    def __init__(self, folder: Path, config: str) -> None:
        self.http = Endpoint()
        self._folder = folder
        self._config = f"global: {{scrape_interval: 1s}}\n{config}"
        self._process: Process | None = None

    def start(self) -> None:
        self._folder.mkdir()
        (self._folder / "prometheus.yml").write_text(self._config)
        argv = [
            prometheus_program("prometheus"),
            f"--config.file={self._folder}/prometheus.yml",
            f"--storage.tsdb.path={self._folder}/data",
            f"--web.listen-address={self.http.address}",
        ]
        self._process = Process(argv, self._folder / "prometheus.log")
        self._process.wait_for_log("ready to receive web requests")

    def close(self) -> None:
        if self._process:
            self._process.kill()

    def query(self, expression: str) -> list[Sample]:
        status, answer = self.http.request(f"/api/v1/query?{urlencode({'query': expression})}")
        assert status == 200, f"{expression}: {answer}"
        return [
            Sample(
                series["metric"].pop("__name__", ""), series["metric"], float(series["value"][1])
            )
            for series in json.loads(answer)["data"]["result"]
        ]
