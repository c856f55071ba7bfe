"""Random DDL, and random writes that suit whatever tables the DDL has left."""

import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import psycopg

from harness import Database

NAMES = ["t0", "t1", "t2", "t3"]
COLUMNS = ["a", "b", "c"]

# The pipeline selects `live` and `twin`, but not `side`. Every table logs whole old rows, so it
# stays publishable when it loses its key.
SETUP = """
CREATE SCHEMA live; CREATE SCHEMA twin; CREATE SCHEMA side; CREATE TYPE mood AS ENUM ('m0', 'm1');
CREATE SEQUENCE ids;

CREATE PROCEDURE make(name text, shape text) LANGUAGE plpgsql AS $$
DECLARE columns text := '(id int NOT NULL, k int NOT NULL, a int, b text, m mood';
BEGIN
    IF shape = 'partitioned' THEN
        EXECUTE format('CREATE TABLE %s %s, PRIMARY KEY (id, k)) PARTITION BY LIST (k)',
                       name, columns);
        CALL add_leaf(name, 0, false);
        CALL add_leaf(name, 1, false);
    ELSE
        EXECUTE format('CREATE TABLE %s %s%s)', name, columns,
                       CASE shape WHEN 'keyed' THEN ', PRIMARY KEY (id)' END);
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', name);
    END IF;
    FOR i IN 0..5 LOOP CALL add_row(name, i % 2); END LOOP;
END $$;

CREATE PROCEDURE add_leaf(root text, k int, loaded bool) LANGUAGE plpgsql AS $$
DECLARE leaf text := 'side.leaf' || nextval('ids');
BEGIN
    EXECUTE format('CREATE TABLE %s (LIKE %s INCLUDING ALL)', leaf, root);
    EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', leaf);
    IF loaded THEN CALL add_row(leaf, k); END IF;
    EXECUTE format('ALTER TABLE %s ATTACH PARTITION %s FOR VALUES IN (%s)', root, leaf, k);
END $$;

CREATE FUNCTION a_leaf(root regclass) RETURNS text LANGUAGE sql AS $$
    SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = root
    ORDER BY random() LIMIT 1 $$;

CREATE FUNCTION a_value(type regtype) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN type = 'mood'::regtype
           THEN '(enum_range(NULL::mood))[1 + (random() < 0.5)::int]'
           ELSE quote_literal((random() * 1000)::int) END $$;

CREATE PROCEDURE add_row(name text, k int) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', name);
    EXECUTE (SELECT format('INSERT INTO %s VALUES (%s)', name, string_agg(
        CASE attname WHEN 'id' THEN 'nextval(''ids'')' WHEN 'k' THEN k::text
        ELSE a_value(atttypid) END, ', ' ORDER BY attnum))
        FROM pg_attribute WHERE attrelid = name::regclass AND attnum > 0 AND NOT attisdropped);
END $$;

CREATE PROCEDURE change_row(name text, how text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', name);
    EXECUTE format(CASE how WHEN 'delete' THEN 'DELETE FROM %1$s'
                   WHEN 'move' THEN 'UPDATE %1$s SET id = nextval(''ids''), k = 1 - k %% 2'
                   ELSE 'UPDATE %1$s SET %2$s' END
                   || ' WHERE id = (SELECT id FROM %1$s ORDER BY random() LIMIT 1)', name,
                   (SELECT attname || ' = ' || a_value(atttypid) FROM pg_attribute
                    WHERE attrelid = name::regclass AND attnum > 2 AND NOT attisdropped
                    ORDER BY random() LIMIT 1));
END $$;

CREATE PROCEDURE drop_key(name text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', name, conname) FROM pg_constraint
             WHERE conrelid = name::regclass AND contype = 'p');
END $$;

CREATE PROCEDURE on_a_leaf(root text, statement text) LANGUAGE plpgsql AS $$
BEGIN
    IF a_leaf(root) IS NULL THEN RAISE 'it has no leaf'; END IF;
    EXECUTE format(statement, a_leaf(root));
END $$;

CREATE PROCEDURE rename_label(label text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TYPE mood RENAME VALUE %L TO %L', enum_first(NULL::mood), label);
END $$;

CALL make('live.t0', 'keyed'); CALL make('live.t1', 'partitioned'); CALL make('live.t2', 'keyless');
CALL make('twin.t0', 'keyed'); CALL make('side.t1', 'keyed');
"""

# In these, {t} is a table, {n} and {o} are names, {c} and {d} are columns, and {x} is a number.
MIGRATIONS = {
    "create": "CALL make('{t}', '{shape}')",
    "drop": "DROP TABLE {t}",
    "replace": "DROP TABLE {t}; CALL make('{t}', '{shape}')",
    "rename": "ALTER TABLE {t} RENAME TO {n}",
    "swap": """ALTER TABLE live.{n} RENAME TO swapped; ALTER TABLE live.{o} RENAME TO {n};
               ALTER TABLE live.swapped RENAME TO {o}""",
    "shadow": """CALL make('side.shadow', '{shape}'); DROP TABLE live.{n};
                 ALTER TABLE side.shadow SET SCHEMA live; ALTER TABLE live.shadow RENAME TO {n}""",
    "move": "ALTER TABLE {t} SET SCHEMA {schema}",
    "swap schemas": """ALTER SCHEMA live RENAME TO swapped; ALTER SCHEMA twin RENAME TO live;
                       ALTER SCHEMA swapped RENAME TO twin""",
    "add column": "ALTER TABLE {t} ADD {c} int",
    "add default": "ALTER TABLE {t} ADD {c} int DEFAULT {x}",
    "add volatile default": "ALTER TABLE {t} ADD {c} int DEFAULT random() * 100",
    "drop column": "ALTER TABLE {t} DROP {c}",
    "drop and add column": "ALTER TABLE {t} DROP {c}; ALTER TABLE {t} ADD {c} int",
    "rename column": "ALTER TABLE {t} RENAME {c} TO {d}",
    "retype": "ALTER TABLE {t} ALTER {c} DROP DEFAULT, ALTER {c} TYPE text",
    "rewrite": "ALTER TABLE {t} ALTER {c} DROP DEFAULT, ALTER {c} TYPE int USING id + {x}",
    "rewrite key": "ALTER TABLE {t} ALTER id TYPE int USING -id",
    "drop key": "CALL drop_key('{t}')",
    "add key": "ALTER TABLE {t} ADD PRIMARY KEY (id, k)",
    "replace key": "CALL drop_key('{t}'); ALTER TABLE {t} ADD PRIMARY KEY (k, id)",
    "rename label": "CALL rename_label('m{x}')",
    "unlogged": """ALTER TABLE {t} SET UNLOGGED; CALL change_row('{t}', 'delete');
                   ALTER TABLE {t} SET LOGGED""",
    "truncate": "TRUNCATE {t}",
    "vacuum": "VACUUM FULL {t}",
    "add leaf": "CALL add_leaf('{t}', {k}, false)",
    "attach": "CALL add_leaf('{t}', {k}, true)",
    "truncate leaf": "CALL on_a_leaf('{t}', 'TRUNCATE %s')",
    "rename leaf": "CALL on_a_leaf('{t}', 'ALTER TABLE %s RENAME TO renamed{x}')",
}

# By default subscribers keep these rows on purpose.
LOSSES = {
    "drop leaf": "CALL on_a_leaf('{t}', 'DROP TABLE %s')",
    "detach": "CALL on_a_leaf('{t}', 'ALTER TABLE {t} DETACH PARTITION %s')",
}


def a_table(chance: random.Random) -> str:
    return f"{chance.choice(['live'] * 4 + ['twin', 'side'])}.{chance.choice(NAMES)}"


def a_write(chance: random.Random) -> str:
    if chance.random() < 0.4:
        return f"CALL add_row('{a_table(chance)}', {chance.randrange(3)})"
    return (
        f"CALL change_row('{a_table(chance)}', '{chance.choice(['set', 'set', 'move', 'delete'])}')"
    )


def attempt(connection: psycopg.Connection, statements: str) -> bool:
    """Most random statements do not suit their table, and the server refuses those."""
    try:
        connection.execute(statements.encode())
    except psycopg.Error as error:
        if connection.broken:
            raise AssertionError("the server has ended a session") from error
        connection.execute("ROLLBACK")
        return False
    return True


class Migrator:
    def __init__(self, connection: psycopg.Connection, seed: int, loses_leaves: bool) -> None:
        self.connection = connection
        self.chance = random.Random(seed)
        self.kinds = MIGRATIONS | (LOSSES if loses_leaves else {})
        self.script: list[str] = []
        self.counts: Counter[str] = Counter()

    def _fill_in(self, kind: str) -> str:
        chance = self.chance
        name, other = chance.sample(NAMES, 2)
        column, other_column = chance.sample(COLUMNS, 2)
        return self.kinds[kind].format(
            t=a_table(chance),
            n=name,
            o=other,
            c=column,
            d=other_column,
            x=chance.randrange(2, 10**6),
            k=chance.randrange(4),
            schema=chance.choice(["live", "twin", "side"]),
            shape=chance.choice(["keyed", "keyed", "partitioned", "keyless"]),
        )

    def migrate(self) -> None:
        """Commits, or now and then rolls back, up to three migrations with writes between them."""
        while True:
            kinds = self.chance.choices(list(self.kinds), k=self.chance.choice([1, 1, 1, 2, 3]))
            for _ in range(20):
                statements = [self._fill_in(kind) for kind in kinds]
                if kinds != ["vacuum"]:
                    for _ in range(self.chance.randrange(3)):
                        place = self.chance.randrange(len(statements) + 1)
                        statements.insert(place, a_write(self.chance))
                    end = "ROLLBACK" if self.chance.random() < 0.1 else "COMMIT"
                    statements = ["BEGIN", *statements, end]
                if attempt(self.connection, "; ".join(statements)):
                    self.script.append(" ".join("; ".join(statements).split()))
                    self.counts.update(kinds)
                    return


@contextmanager
def writing(
    db: Database, seeds: list[str], statements: Callable[[random.Random], str]
) -> Iterator[None]:
    """One session for each seed attempts random statements all the while, and must commit some."""
    done = threading.Event()
    commits: Counter[str] = Counter()

    def write(seed: str) -> None:
        chance = random.Random(seed)
        with db.connect(options="-c lock_timeout=200ms") as connection:
            while not done.wait(0.01):
                commits[seed] += attempt(connection, statements(chance))

    writers = [threading.Thread(target=write, args=[seed]) for seed in seeds]
    for writer in writers:
        writer.start()
    try:
        yield
    finally:
        done.set()
        for writer in writers:
            writer.join()
    assert len(+commits) == len(writers)


def concurrent_writes(db: Database, seed: int) -> AbstractContextManager[None]:
    """Two sessions write all the while, some in transactions that stay open for a moment."""

    def write_and_pause(chance: random.Random) -> str:
        pause = f"SELECT pg_sleep({chance.choice([0, 0, 0, 0.05])})"
        return f"{a_write(chance)}; {pause}"

    return writing(db, [f"{seed} {number}" for number in range(2)], write_and_pause)
