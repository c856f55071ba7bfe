"""A database, a slot and a topic prefix that belong together, and the daemons that serve them."""

import subprocess
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any

from .daemon import Daemon, json_lines, run_walferry
from .database import Database
from .fold import drop_repeats, fold
from .lifetime import Resource
from .records import Record
from .topics import Topics
from .values import Row
from .wait import TIMEOUT, wait_until


class Pipeline(Resource):
    """Change `dsn`, `brokers` or `settings` to affect every later command.

    As a context manager it kills its daemons at the end, and fails on a sanitizer's report.
    """

    def __init__(self, db: Database, brokers: str, folder: Path, slot: str | None = None) -> None:
        self.db = db
        self.dsn = db.dsn
        self.brokers = brokers
        self.slot = slot or db.name
        # Most tests assert exact streams, which a copy of existing rows would add to.
        self.settings: dict[str, str | int] = {"snapshot.mode": "never"}
        self.kafka = Topics(brokers)
        self.daemons: list[Daemon] = []
        self._folder = folder

    def close(self) -> None:
        # The stack kills the remaining daemons even if one of them raises a sanitizer's report.
        with ExitStack() as stack:
            for daemon in self.daemons:
                stack.callback(daemon.kill)

    @property
    def prefix(self) -> str:
        return str(self.settings.get("sink.topic_prefix", self.slot))

    @property
    def is_at_least_once(self) -> bool:
        return self.settings.get("sink.delivery") == "at_least_once"

    def topic(self, table: str) -> str:
        """The topic of `table` or `schema.table`, for names that need no escaping."""
        return f"{self.prefix}.{table if '.' in table else f'public.{table}'}"

    def topics(self) -> list[str]:
        names = self.kafka.partitions(self.prefix)
        return [name for name in names if name.removeprefix(self.prefix)[:1] in (".", "-")]

    def arguments(self, command: str, *args: str | Path) -> list[str | Path]:
        """The command line. `--stdout` among `args` takes the place of the brokers."""
        line: list[str | Path] = [*command.split(), "--dsn", self.dsn, "--slot", self.slot]
        if "--stdout" not in args:
            line += ["--brokers", self.brokers]
        for name, value in self.settings.items():
            line += ["--set", f"{name}={value}"]
        return [*line, *args]

    def command(
        self, command: str, *args: str | Path, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run a subcommand to its end. The options are those of `run_walferry`."""
        return run_walferry(*self.arguments(command, *args), **options)

    def spawn(self, command: str, *args: str | Path, env: dict[str, str] | None = None) -> Daemon:
        """Start a subcommand in the background and return at once."""
        log_path = self._folder / f"{self.slot}-{len(self.daemons)}.log"
        daemon = Daemon(self.arguments(command, *args), log_path, env)
        self.daemons.append(daemon)
        return daemon

    def start(self, *args: str | Path, env: dict[str, str] | None = None) -> Daemon:
        """Start `walferry run`, and return once whatever commits next is sure to be published."""
        daemon = self.spawn("run", *args, env=env)

        def ready() -> bool:
            daemon.require_running()
            return self.db.is_streaming(self.slot)

        wait_until(ready, "walferry to stream")
        return daemon

    def wait(self, timeout: float = TIMEOUT, lsn: str | None = None) -> None:
        """Wait until everything committed so far is published; fail early if no daemon is left."""
        serving = [daemon for daemon in self.daemons if daemon.running]
        waiter = self.spawn(
            "wait", "--timeout", str(round(timeout)), *(["--lsn", lsn] if lsn else [])
        )

        def finished() -> bool:
            if serving and not any(daemon.running for daemon in serving):
                serving[-1].require_running()
            return not waiter.running

        wait_until(finished, "walferry wait to return", timeout + 10)
        assert waiter.wait() == 0, f"walferry wait failed:\n{waiter.log}"

    def records(self, table: str) -> list[Record]:
        """A table's topic, with tombstones, and large records joined. Call `wait` first.

        Where records can be repeated, those and the tombstones are left out.
        """
        records = self.kafka.join_large(self.kafka.read(self.topic(table)))
        return drop_repeats(records) if self.is_at_least_once else records

    def events(self, table: str) -> list[Any]:
        """A table's Events, by partition and offset. Call `wait` first."""
        return [record.event for record in self.records(table) if not record.is_tombstone]

    def assert_mirrors(self, table: str) -> None:
        """Assert that applying a table's records in order gives the table's rows.

        This works only for types that `to_python` and psycopg read alike.
        """

        def text(row: Row) -> list[str]:
            return [str(value) for value in row.values()]

        folded = sorted(fold(self.records(table)), key=text)
        stored = sorted(self.db.rows(f"TABLE {table}"), key=text)
        for ours, theirs in zip_longest(folded, stored):
            assert ours == theirs, f"{table}: Kafka has {ours} where PostgreSQL has {theirs}"

    def tail(self, *args: str) -> list[dict[str, Any]]:
        """All that is published so far, in the daemon's own JSON view."""
        return json_lines(self.command("tail", "--from-beginning", "--exit", *args).stdout)
