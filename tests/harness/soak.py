"""The rounds of the soak test, and what its processes hold after each."""

import signal
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from .chaos_load import Load
from .daemon import Daemon
from .pipeline import Pipeline
from .wait import wait_until

CHANNEL = "soak"
COPIED_ROWS = 200
SERVER_SETTINGS = {"shared_preload_libraries": "walferry", "walferry.notify_channels": CHANNEL}

_TRANSACTIONS_PER_ROUND = 40
_ROUNDS_PER_LARGE_TRANSACTION = 10

_SCHEMA = f"""
    CREATE EXTENSION walferry;
    CREATE TABLE copied AS SELECT id, md5(id::text) FROM generate_series(1, {COPIED_ROWS}) id;
    ALTER TABLE copied ADD PRIMARY KEY (id)"""

# Every round has a table with a new name and OID, which no cache may keep for good.
_CHURN = """
    CREATE TABLE churn_{n} (id int PRIMARY KEY, round int DEFAULT {n});
    INSERT INTO churn_{n} VALUES (1);
    ALTER TABLE churn_{n} ADD note text;
    INSERT INTO churn_{n} (id, note) VALUES (2, 'added');
    ALTER TABLE churn_{n} ALTER id TYPE bigint, DROP note;
    INSERT INTO churn_{n} VALUES (3);
    DROP TABLE IF EXISTS churn_{previous};
    NOTIFY {channel}, '{n}';"""


@dataclass(frozen=True)
class Usage:
    memory: int  # private bytes: a walsender touches ever more shared ones, and that is no leak
    descriptors: int

    @classmethod
    def of(cls, pid: int) -> "Usage":
        status = Path(f"/proc/{pid}/status").read_text()
        kilobytes = int(status.split("RssAnon:")[1].split()[0])
        return cls(kilobytes * 1024, len(list(Path(f"/proc/{pid}/fd").iterdir())))

    @classmethod
    def median(cls, samples: list["Usage"]) -> "Usage":
        memory = statistics.median_low(sample.memory for sample in samples)
        return cls(memory, statistics.median_low(sample.descriptors for sample in samples))

    def __str__(self) -> str:
        return f"{self.memory // 1024} kB and {self.descriptors} descriptors"


class Soak:
    """One daemon, whose settings are in a file so that they can be reloaded."""

    def __init__(self, pipeline: Pipeline, folder: Path, load: Load) -> None:
        self.rounds = 0
        self.connections = 1
        self._pipeline = pipeline
        self._db = pipeline.db
        self._load = load
        self._file = folder / "soak.ini"
        self._timeout = 60
        self._db.sql(_SCHEMA)
        self._write_settings()
        self.daemon = Daemon(["run", "-c", self._file], folder / "soak.log")
        pipeline.daemons.append(self.daemon)
        self.daemon.wait_for_log("streaming from")

    @property
    def churn_topic(self) -> str:
        return f"{self._pipeline.prefix}.churn"

    def run(self, seconds: float, reconnecting: bool) -> dict[str, list[Usage]]:
        """Repeat the round for that long, and return each process's usage after every one."""
        samples: dict[str, list[Usage]] = {"daemon": [], "walsender": []}
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if reconnecting:
                self._reconnect()
            else:
                self._reload_in_place()
            self._round()
            samples["daemon"].append(Usage.of(self.daemon.pid))
            samples["walsender"].append(Usage.of(self._walsender()))
        return samples

    def _round(self) -> None:
        start = self._transactions()
        if self.rounds % _ROUNDS_PER_LARGE_TRANSACTION == 0:
            self._load.write_large()
        self.rounds += 1
        self._db.psql(_CHURN.format(n=self.rounds, previous=self.rounds - 1, channel=CHANNEL))
        self._pipeline.command("snapshot", "copied")
        self._pipeline.wait()
        wait_until(lambda: self._transactions() >= start + _TRANSACTIONS_PER_ROUND, "the load")

    def _reconnect(self) -> None:
        if self.connections % 2:
            self._db.sql("SELECT pg_terminate_backend(%s)", [self._walsender()])
        else:
            self._timeout ^= 1
            self._write_settings()
            self.daemon.send(signal.SIGHUP)
        self.connections += 1
        self.daemon.wait_for_log("streaming from", count=self.connections)

    def _reload_in_place(self) -> None:
        self.daemon.send(signal.SIGHUP)

    def _transactions(self) -> int:
        return self._db.value("SELECT last_value FROM versions")

    def _walsender(self) -> int:
        return self._db.slot(self._pipeline.slot)["active_pid"]

    def _write_settings(self) -> None:
        self._file.write_text(
            f"[source]\ndsn = {self._pipeline.dsn}\nslot = {self._pipeline.slot}\n"
            f"timeout = {self._timeout}s\n[snapshot]\nmode = never\n"
            f"[sink]\nbrokers = {self._pipeline.brokers}\n"
            f"[routes]\n{self.churn_topic} = churn_*\n"
        )
