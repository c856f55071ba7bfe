"""What is written to the database. To add a workload, add it to WORKLOADS."""

from dataclasses import dataclass, replace
from typing import ClassVar

from harness import Database

TABLE = "events"

_COLUMNS = """
    id bigint PRIMARY KEY, account int, quantity int, name text, note text, price numeric(12, 2),
    paid bool, token uuid, created timestamptz, updated timestamptz"""

# Values follow from the row number, so that every run decodes the same bytes.
_VALUES = """
    n, n % 100000, n % 100, 'customer ' || n, md5(n::text), n % 1000000 / 100.0,
    n % 2 = 0, md5(n::text)::uuid,
    timestamptz '2026-01-01 00:00+00' + n * interval '1.000001 s',
    timestamptz '2026-06-01 00:00+00' + n * interval '1.000001 s'"""


@dataclass(frozen=True)
class Workload:
    """Inserts of ten-column rows."""

    name: str
    transactions: int
    rows_per_transaction: int
    record_bytes: int = 270  # about those of walferry's records, for the bare producer

    tables: ClassVar[tuple[str, ...]] = (TABLE,)
    is_snapshot: ClassVar[bool] = False

    @property
    def rows(self) -> int:
        """Row changes of any kind, each of which makes one record."""
        return self.transactions * self.rows_per_transaction

    def scaled(self, scale: float) -> "Workload":
        if self.transactions == 1:
            return replace(self, rows_per_transaction=max(1, round(self.rows * scale)))
        return replace(self, transactions=max(1, round(self.transactions * scale)))

    def create(self, db: Database) -> None:
        db.sql(f"CREATE TABLE {TABLE} ({_COLUMNS})")

    def write(self, db: Database) -> None:
        numbers = _numbers(self.rows_per_transaction)
        self._repeat(db, f"INSERT INTO {TABLE} SELECT {_VALUES} FROM {numbers}")

    def _repeat(self, db: Database, statements: str) -> None:
        loop = f"FOR t IN 0 .. {self.transactions - 1} LOOP {statements}; COMMIT; END LOOP"
        db.sql(f"DO $$ BEGIN {loop}; END $$")


def _numbers(size: int) -> str:
    return f"generate_series(t * {size} + 1, (t + 1) * {size}) AS n"


class Snapshot(Workload):
    """The same rows, there before the pipeline."""

    is_snapshot = True

    def write(self, db: Database) -> None:
        super().write(db)
        db.sql("VACUUM (FREEZE, ANALYZE)")


class Wide(Workload):
    """Fifty columns and 16 kB in TOAST. Each row is inserted, then updated apart from those."""

    _EXTRA = range(39)

    def create(self, db: Database) -> None:
        extra = ", ".join(f"extra{i} text" for i in self._EXTRA)
        db.sql(f"CREATE TABLE {TABLE} ({_COLUMNS}, {extra}, body text)")

    def write(self, db: Database) -> None:
        size = self.rows_per_transaction // 2
        extra = ", ".join(f"'value {i} of ' || n" for i in self._EXTRA)
        body = "SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, 512) AS i"
        self._repeat(
            db,
            f"""INSERT INTO {TABLE} SELECT {_VALUES}, {extra}, ({body}) FROM {_numbers(size)};
                UPDATE {TABLE} SET paid = NOT paid WHERE id > t * {size}""",
        )


class Pgbench(Workload):
    """pgbench's own transaction: three updates and an insert, each in another table."""

    tables = tuple(f"pgbench_{name}" for name in ("accounts", "branches", "tellers", "history"))

    def create(self, db: Database) -> None:
        db.pgbench("-i", "-q")
        db.sql("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")

    def write(self, db: Database) -> None:
        db.pgbench("-n", "-M", "prepared", "--random-seed=1", "-t", str(self.transactions))


# Each keeps the fastest pipeline busy for about three seconds.
BULK = Workload("bulk", 3_500, 1_000)
SMALL = Workload("small", 700_000, 3)

WORKLOADS = [
    BULK,
    SMALL,
    Pgbench("pgbench", 500_000, 4, record_bytes=140),
    Wide("wide", 5_000, 20, record_bytes=9_570),
    Workload("huge", 1, 1_800_000),  # more than logical_decoding_work_mem, so it spills to disk
    Snapshot("snapshot", 350, 10_000),
]
