"""A workload's WAL, written once and then read by every contender."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import Database, Postgres, wait_until

from .rounds import progress
from .workloads import Workload

PUBLICATION = "everything"


@dataclass(frozen=True)
class Backlog:
    db: Database
    workload: Workload
    end_lsn: str

    def slot(self, plugin: str) -> str:
        """A slot from before the workload. Whoever confirms must work on a copy."""
        return f"{self.db.name}_{plugin}"


def wait_until_free(db: Database, slot: str) -> None:
    wait_until(lambda: not db.slot(slot)["active"], f"slot {slot} to be released")


def drop_slot(db: Database, slot: str) -> None:
    wait_until_free(db, slot)
    db.sql("SELECT pg_drop_replication_slot(%s)", [slot])


@contextmanager
def backlog(server: Postgres, workload: Workload, plugins: Iterable[str]) -> Iterator[Backlog]:
    shape = f"{workload.transactions:,} transactions of {workload.rows_per_transaction:,} rows"
    progress(f"{workload.name}: {shape}")
    db = server.create_database(workload.name)
    workload.create(db)
    db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR ALL TABLES")
    for plugin in plugins:
        db.create_slot(f"{db.name}_{plugin}", plugin)
    workload.write(db)
    db.sql("CHECKPOINT")  # now, and not in the middle of somebody's run
    yield Backlog(db, workload, db.value("SELECT pg_current_wal_flush_lsn()::text"))
    server.drop_database(db)
