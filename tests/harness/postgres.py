"""A PostgreSQL cluster in a scratch folder, on a loopback port."""

from __future__ import annotations

import secrets
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import psycopg

from .daemon import check_sanitizers
from .database import Database
from .installation import Installation, as_server_user, clean_environment, give_to_server_user
from .lifetime import Resource
from .ports import HOST, reserve_port
from .process import Process, run
from .wait import TIMEOUT, wait_until

Settings = Mapping[str, str | int | None]
StopMode = Literal["smart", "fast", "immediate"]

_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}

_DEFAULTS: Settings = {
    "listen_addresses": HOST,
    "wal_level": "logical",
    "max_replication_slots": 32,
    "max_wal_senders": 32,
    "max_prepared_transactions": 16,
    # Tests kill processes, never the machine, so what reached the kernel is safe.
    "fsync": "off",
    "timezone": "UTC",
    "log_line_prefix": "%m [%p] %q%d %a ",
}


class Postgres(Resource):
    """A cluster, which `create` or `standby` makes. The end of a `with` block stops it."""

    def __init__(self, installation: Installation, folder: Path, settings: Settings) -> None:
        self.installation = installation
        self.major = installation.major
        self.folder = folder
        self.data = folder / "data"
        self.log_path = folder / "postgres.log"
        self.port = reserve_port()
        self.admin = Database(self, "postgres")
        self.process: Process | None = None
        self._settings = {**settings, "port": self.port, "unix_socket_directories": str(folder)}
        folder.mkdir(parents=True)
        give_to_server_user(folder)

    @classmethod
    def create(
        cls, installation: Installation, folder: Path, settings: Settings | None = None
    ) -> Postgres:
        """Initialise and start a cluster. A setting of None keeps the server's own default."""
        defaults = dict(_DEFAULTS)
        if installation.has_setting("output_plugin_libraries"):
            defaults["output_plugin_libraries"] = "pgoutput, test_decoding, walferry"
        server = cls(installation, folder, {**defaults, **(settings or {})})
        server._run_tool("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale")
        with (server.data / "postgresql.conf").open("a") as conf:
            conf.write("include 'harness.conf'\n")
        server.start()
        return server

    def close(self) -> None:
        self.stop("immediate")
        # A sanitizer's report ends only one backend. A test that retries, or that expects an
        # error, would not notice, so the log is searched here.
        check_sanitizers(self.log_path.read_text(errors="replace"))

    def program(self, name: str) -> Path:
        return self.installation.bindir / name

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.running

    def start(self) -> None:
        """Start the server and wait until it takes queries."""
        assert not self.running, "PostgreSQL is already running"
        self._write_settings()
        self.process = Process(
            [self.program("postgres"), "-D", self.data],
            self.log_path,
            orphan_signal="QUIT",
            cwd=self.folder,
            env=clean_environment(),
            **as_server_user(),
        )
        wait_until(self.takes_queries, "PostgreSQL to start")

    def stop(self, mode: StopMode = "fast", timeout: float = TIMEOUT) -> None:
        """Stop as `pg_ctl stop -m MODE` does. Raise TimeoutError if the shutdown is blocked."""
        if self.process:
            self.process.send(_STOP_SIGNALS[mode])
            self.process.wait(timeout)

    def crash(self) -> None:
        """End every server process with no checkpoint: the next start replays the WAL."""
        self.stop("immediate")

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def configure(self, settings: Settings) -> None:
        """Change settings and reload. A setting that needs a restart takes effect at the next."""
        self._settings.update(settings)
        self._write_settings()
        if self.running:
            self.reload()

    def reload(self) -> None:
        """Reread the configuration files, and wait until new sessions have the result."""
        loaded = "SELECT pg_conf_load_time()"
        before = self.admin.value(loaded)
        self.admin.sql("SELECT pg_reload_conf()")
        wait_until(lambda: self.admin.value(loaded) > before, "PostgreSQL to reload")

    def create_database(self, name: str | None = None, encoding: str = "UTF8") -> Database:
        name = name or f"t{secrets.token_hex(6)}"
        self.admin.sql(f"CREATE DATABASE \"{name}\" TEMPLATE template0 ENCODING '{encoding}'")
        return Database(self, name)

    def drop_database(self, database: Database) -> None:
        """Drop a database, after ending the prepared transactions and slot readers left in it."""
        prepared = "SELECT quote_literal(gid) FROM pg_prepared_xacts WHERE database = %s"
        for (gid,) in self.admin.sql(prepared, [database.name]):
            database.sql(f"ROLLBACK PREPARED {gid}")
        end_readers = """SELECT count(pg_terminate_backend(active_pid)) = 0
                         FROM pg_replication_slots WHERE database = %s"""
        wait_until(lambda: self.admin.value(end_readers, [database.name]), "slots to be released")
        self.admin.sql(f'DROP DATABASE IF EXISTS "{database.name}" WITH (FORCE)')

    def standby(self, folder: Path, settings: Settings | None = None) -> Postgres:
        """Start a physical standby that streams from this server through a slot of its own."""
        standby = Postgres(self.installation, folder, {**self._settings, **(settings or {})})
        slot = f"standby_{standby.port}"
        standby._run_tool("pg_basebackup", "-d", self.admin.dsn, "-c", "fast", "-C", "-S", slot)
        standby._signal_standby()
        # pg_basebackup -R would write a DSN without the dbname that slot synchronisation needs.
        standby._settings["primary_conninfo"] = self.admin.dsn_with(application_name=slot)
        standby._settings["primary_slot_name"] = slot
        standby.start()
        return standby

    def copy(self, folder: Path, recovering: bool = False) -> Postgres:
        """Start a file-level copy of this stopped server, slots included, as from a disk snapshot.

        With `recovering` it is a standby that follows nobody, so that `promote` forks a timeline.
        """
        assert not self.running, "a copy of a running server would be torn"
        copy = Postgres(self.installation, folder, self._settings)
        run(["cp", "-a", self.data, copy.data])
        if recovering:
            copy._signal_standby()
        copy.start()
        return copy

    def catch_up_with(self, primary: Postgres) -> None:
        """Wait until this standby has replayed all that `primary` has flushed."""
        lsn = primary.admin.value("SELECT pg_current_wal_flush_lsn()")
        replayed = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
        wait_until(lambda: self.admin.value(replayed, [lsn]), f"the standby to replay {lsn}")

    def promote(self) -> None:
        assert self.admin.value("SELECT pg_promote()"), "the promotion did not finish"

    def takes_queries(self) -> bool:
        assert self.process
        self.process.require_running()
        try:
            return self.admin.value("SELECT true")
        except psycopg.OperationalError:
            return False

    def _signal_standby(self) -> None:
        path = self.data / "standby.signal"
        path.touch()
        give_to_server_user(path)

    def _run_tool(self, name: str, *args: str) -> None:
        argv = [self.program(name), "-D", self.data, "--no-sync", *args]
        run(argv, cwd=self.folder, env=clean_environment(), **as_server_user())

    def _write_settings(self) -> None:
        quoted = {k: str(v).replace("'", "''") for k, v in self._settings.items() if v is not None}
        conf = self.data / "harness.conf"
        conf.write_text("".join(f"{name} = '{value}'\n" for name, value in quoted.items()))
        give_to_server_user(conf)
