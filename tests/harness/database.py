"""One database of a test cluster, and the ways to put work into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.conninfo import make_conninfo

from .installation import clean_environment
from .ports import HOST
from .process import Process, run

if TYPE_CHECKING:
    from .postgres import Postgres

Params = Sequence[Any] | None


@dataclass(frozen=True)
class Database:
    """Every call opens its own connection, so a Database survives its server's restarts."""

    server: Postgres
    name: str

    @property
    def dsn(self) -> str:
        return self.dsn_with()

    def dsn_with(self, **overrides: Any) -> str:
        """The DSN with other libpq keywords, such as a proxy's port or another user."""
        defaults = {"host": HOST, "port": self.server.port, "user": "postgres", "dbname": self.name}
        return make_conninfo(**{**defaults, **overrides})

    def connect(self, autocommit: bool = True, **overrides: Any) -> psycopg.Connection[Any]:
        dsn = self.dsn_with(**{"client_encoding": "UTF8", **overrides})
        return psycopg.connect(dsn, autocommit=autocommit)

    def sql(self, statements: str, params: Params = None) -> list[tuple[Any, ...]]:
        """Run statements as one transaction and return the last one's rows, if it has any."""
        with self.connect() as connection:
            cursor = connection.execute(statements, params)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def value(self, query: str, params: Params = None) -> Any:
        """The first column of the first row, or None if there is no row."""
        rows = self.sql(query, params)
        return rows[0][0] if rows else None

    def rows(self, query: str, params: Params = None) -> list[dict[str, Any]]:
        """A query's rows by column name, the form in which `fold` returns a topic."""
        with self.connect() as connection:
            cursor = connection.cursor(row_factory=psycopg.rows.dict_row)
            return cursor.execute(query, params).fetchall()

    def psql(self, script: str | Path) -> str:
        """Run a script, one transaction per statement, and return its unaligned output."""
        text = script.read_text() if isinstance(script, Path) else script
        dsn = self.dsn_with(client_encoding="UTF8")
        argv = [self.server.program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", "-f", "-", dsn]
        return run(argv, input=text, env=clean_environment())

    def pgbench(self, *args: str | Path) -> str:
        return run([self.server.program("pgbench"), *args, self.dsn], env=clean_environment())

    def start_pgbench(self, *args: str | Path) -> Process:
        """Start a load in the background; bound it with -t or -T. A server crash ends it."""
        argv = [self.server.program("pgbench"), *args, self.dsn]
        return Process(argv, self.server.folder / "pgbench.log", env=clean_environment())

    def create_slot(self, name: str, plugin: str = "walferry") -> None:
        self.sql("SELECT pg_create_logical_replication_slot(%s, %s)", [name, plugin])

    def slot(self, name: str) -> dict[str, Any] | None:
        """The slot's row of pg_replication_slots."""
        rows = self.rows("SELECT * FROM pg_replication_slots WHERE slot_name = %s", [name])
        return rows[0] if rows else None

    def count_slots(self) -> int:
        query = "SELECT count(*) FROM pg_replication_slots WHERE database = %s"
        return self.value(query, [self.name])

    def is_streaming(self, slot: str) -> bool:
        """Whether a walsender holds the slot, and has finished starting."""
        query = """SELECT true FROM pg_replication_slots JOIN pg_stat_replication
                   ON pid = active_pid WHERE slot_name = %s AND state <> 'startup'"""
        return bool(self.value(query, [slot]))
