"""What is written to the database. To add a workload, add it to WORKLOADS."""

from dataclasses import dataclass, replace

from harness import Database

TABLE = "events"

_SCHEMA = f"""
CREATE TABLE {TABLE} (
    id bigint PRIMARY KEY, account int, quantity int, name text, note text, price numeric(12, 2),
    paid bool, token uuid, created timestamptz, updated timestamptz
)"""

# Values follow from the row number, so that every run decodes the same bytes.
_INSERTS = """
DO $$ BEGIN
    FOR t IN 0 .. {transactions} - 1 LOOP
        INSERT INTO {table}
        SELECT n, n % 100000, n % 100, 'customer ' || n, md5(n::text), n % 1000000 / 100.0,
               n % 2 = 0, md5(n::text)::uuid,
               timestamptz '2026-01-01 00:00+00' + n * interval '1.000001 s',
               timestamptz '2026-06-01 00:00+00' + n * interval '1.000001 s'
        FROM generate_series(t * {size} + 1, (t + 1) * {size}) AS n;
        COMMIT;
    END LOOP;
END $$"""


@dataclass(frozen=True)
class Workload:
    name: str
    transactions: int
    rows_per_transaction: int

    @property
    def rows(self) -> int:
        return self.transactions * self.rows_per_transaction

    def scaled(self, scale: float) -> "Workload":
        return replace(self, transactions=max(1, round(self.transactions * scale)))

    def create(self, db: Database) -> None:
        db.sql(_SCHEMA)

    def write(self, db: Database) -> None:
        size = self.rows_per_transaction
        db.sql(_INSERTS.format(table=TABLE, transactions=self.transactions, size=size))


WORKLOADS = [Workload("bulk", 1_000, 1_000), Workload("small", 100_000, 3)]
