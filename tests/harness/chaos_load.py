"""What the chaos suite writes: steady small transactions, and large ones that can be held up."""

import random
import threading

from .database import Database
from .process import Process
from .proxy import Proxy
from .wait import wait_until

TABLES = ["item", "log", "bulk"]

_SCHEMA = """
    CREATE TABLE item (id bigint PRIMARY KEY, version bigint);
    CREATE TABLE log (item bigint, version bigint);
    ALTER TABLE log REPLICA IDENTITY FULL;  -- or no publication could hold it
    CREATE TABLE bulk (id bigint PRIMARY KEY, batch int, note text);
    CREATE SEQUENCE versions START 1000"""

# Each transaction locks one key, so none deadlocks.
_SCRIPT = r"""
\set id random(1, 50)
\set kind random(1, 10)
BEGIN;
INSERT INTO item VALUES (:id, nextval('versions'))
    ON CONFLICT (id) DO UPDATE SET version = excluded.version;
INSERT INTO log VALUES (:id, currval('versions'));
\if :kind = 1
DELETE FROM item WHERE id = :id;
\elif :kind = 2
UPDATE item SET id = version WHERE id = :id;
\endif
\if :kind = 3
ROLLBACK;
\else
COMMIT;
\endif
"""

# These have rows from the start, which only a copy can bring.
_COPIED_SCHEMA = """
    CREATE TABLE stock (id bigint PRIMARY KEY, version bigint);
    CREATE TABLE tally (id bigint, version bigint);
    ALTER TABLE tally REPLICA IDENTITY FULL;
    INSERT INTO stock SELECT g, 0 FROM generate_series(1, 1000) g;
    INSERT INTO tally SELECT g, 0 FROM generate_series(1, 200) g"""

_COPIED_SCRIPT = r"""
\set row random(1, 1000)
\if :kind < 4
DELETE FROM stock WHERE id = :row;
\else
INSERT INTO stock VALUES (:row, nextval('versions'))
    ON CONFLICT (id) DO UPDATE SET version = excluded.version;
\endif
\if :row <= 200
UPDATE tally SET version = nextval('versions') WHERE id = :row;
\endif
"""


class Load:
    """Light on purpose: what matters is that every fault finds work in hand."""

    def __init__(self, db: Database, seed: int, seconds: int, with_copies: bool = False) -> None:
        self._db = db
        self._random = random.Random(seed)
        self._seconds = seconds
        self._script = db.server.folder / "chaos.sql"
        self._script.write_text(_SCRIPT + _COPIED_SCRIPT * with_copies)
        self.copied_tables = ["item", "stock", "tally"] if with_copies else []
        self._batches = 0
        self.process: Process | None = None
        db.sql(_SCHEMA)
        if with_copies:
            db.sql(_COPIED_SCHEMA)

    def start(self) -> None:
        self.process = self._db.start_pgbench(
            *("--no-vacuum", "--client=2", "--rate=25", f"--time={self._seconds}"),
            *("--file", self._script, f"--random-seed={self._random.getrandbits(31)}"),
        )

    def kill(self) -> None:
        if self.process:
            self.process.kill()

    def end(self) -> None:
        """Nothing commits after this returns."""
        self.kill()
        clients = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"
        wait_until(lambda: self._db.value(clients) == 0, "pgbench's sessions to end")

    def next_mark(self) -> bytes:
        """Bytes that only the next large transaction holds, a few frames from either end."""
        return f"<mark {self._batches + 1}>".encode()

    def write_large(self) -> None:
        """Rows of one COPY share an LSN, and a key change is several records."""
        mark = self.next_mark().decode()
        self._batches += 1
        batch = self._batches
        marked = self._random.randint(180, 320)
        with self._db.connect(autocommit=False) as connection:
            with connection.cursor().copy("COPY bulk FROM STDIN") as copy:
                for n in range(400):
                    # Twice, since a read from the socket may end inside one.
                    note = (mark * 2 if n == marked else "").ljust(1000, "x")
                    copy.write_row((batch * 1000 + n, batch, note))
            connection.execute("UPDATE bulk SET id = -id, note = '' WHERE id % 8 = 0 AND id > 0")
            connection.execute("DELETE FROM bulk WHERE batch < %s", [batch])


class MarkProxy(Proxy):
    """Holds each connection where it is about to carry a mark, whatever protocol it speaks."""

    def __init__(self, target_port: int) -> None:
        self._mark: bytes | None = None
        self._changed = threading.Condition()
        super().__init__(target_port)

    def hold_at(self, mark: bytes | None) -> None:
        with self._changed:
            self._mark = mark
            self._changed.notify_all()

    def close(self) -> None:
        super().close()
        self.hold_at(None)

    def _inspect(self, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._mark or self._mark not in data)
