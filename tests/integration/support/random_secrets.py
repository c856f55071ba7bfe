"""Tables whose hidden columns hold a secret, and random statements that move it about."""

import random
from contextlib import AbstractContextManager

from harness import Database

from .hiding import SECRET
from .random_migrations import writing

RULES = {
    "source.exclude_columns": "public.card.pin, public.log.token",
    "source.include_columns": "public.person.city",
    "mask.hash": "public.account.email, public.anchor.email, public.log.who",
    "mask.redact": "public.account.phone",
    "mask.null": "public.account.scan",
}

# A column holds the secret if it has one of the two domains, whatever its name and its table are by
# then. No migration touches `anchor`.
SETUP = f"""
CREATE DOMAIN secret AS text; CREATE DOMAIN secret_bytes AS bytea; CREATE SEQUENCE ids;
CREATE SCHEMA other;
CREATE TABLE card (id int PRIMARY KEY, brand text, pin secret DEFAULT '{SECRET}', expires text);
CREATE TABLE account (email secret PRIMARY KEY, plan text, phone secret NOT NULL DEFAULT '{SECRET}',
                      scan secret_bytes, story text);
CREATE TABLE person (id int PRIMARY KEY, city text, diagnosis secret);
CREATE TABLE log (id int, k int, token secret, who secret, place text, PRIMARY KEY (id, k))
    PARTITION BY LIST (k);
CREATE TABLE log_0 PARTITION OF log FOR VALUES IN (0);
CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
CREATE TABLE anchor (email secret PRIMARY KEY, visits text);
ALTER TABLE account ALTER story SET STORAGE EXTERNAL, ALTER phone SET STORAGE EXTERNAL;
ALTER TABLE card REPLICA IDENTITY FULL;

CREATE FUNCTION a_table() RETURNS regclass LANGUAGE sql AS $$
    SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND relname <> 'anchor'
    AND relnamespace::regnamespace::text IN ('public', 'other') ORDER BY random() LIMIT 1 $$;

CREATE FUNCTION a_column(t regclass) RETURNS name LANGUAGE sql AS $$
    SELECT attname FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT attisdropped
    AND attname NOT IN ('id', 'k') ORDER BY random() LIMIT 1 $$;

-- A key that takes over the name of an excluded column would rightly stop the daemon.
CREATE FUNCTION a_spare_column(t regclass) RETURNS name LANGUAGE sql AS $$
    SELECT attname FROM pg_attribute WHERE attrelid = t AND attnum > 1 AND NOT attisdropped
    AND attname <> 'k' ORDER BY random() LIMIT 1 $$;

CREATE FUNCTION a_value(t regclass, c name) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN c = 'id' THEN nextval('ids')::text
                WHEN c = 'k' THEN floor(random() * 3)::text
                ELSE quote_literal(CASE WHEN atttypid::regtype::text LIKE 'secret%' THEN '{SECRET}'
                                        ELSE 'plain' END || nextval('ids')
                                   || repeat('.', CASE WHEN c IN ('story', 'phone')
                                                  AND random() < 0.2 THEN 3000 ELSE 0 END)) END
    FROM pg_attribute WHERE attrelid = t AND attname = c $$;

CREATE PROCEDURE write(how text, t regclass DEFAULT a_table()) LANGUAGE plpgsql AS $$
DECLARE c name; one text := ' WHERE (tableoid, ctid) = '
                            '(SELECT tableoid, ctid FROM %1$s ORDER BY random() LIMIT 1)';
BEGIN
    EXECUTE format('LOCK TABLE %s IN ROW EXCLUSIVE MODE', t);
    c := a_column(t);
    EXECUTE CASE how
        WHEN 'delete' THEN format('DELETE FROM %1$s' || one, t)
        WHEN 'update' THEN format('UPDATE %1$s SET %2$I = %3$s' || one, t, c, a_value(t, c))
        ELSE (SELECT format('INSERT INTO %s VALUES (%s)', t,
                            string_agg(a_value(t, attname), ', ' ORDER BY attnum))
              FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT attisdropped) END;
END $$;

CREATE FUNCTION a_name() RETURNS text LANGUAGE sql AS $$ SELECT 'n' || nextval('ids') $$;

-- A statement may use a table, a column, a new name, the table's bare name, and two spare columns.
CREATE PROCEDURE migrate(statement text, t regclass DEFAULT a_table()) LANGUAGE plpgsql AS $$
BEGIN
    statement := format(statement, t, a_column(t), a_name(),
                        (SELECT relname FROM pg_class WHERE oid = t), a_spare_column(t),
                        a_spare_column(t));
    RAISE NOTICE '%', statement;
    EXECUTE statement;
END $$;

CREATE FUNCTION a_root() RETURNS regclass LANGUAGE sql AS $$
    SELECT partrelid::regclass FROM pg_partitioned_table ORDER BY random() LIMIT 1 $$;

CREATE PROCEDURE detach() LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, oid::regclass)
             FROM pg_inherits JOIN pg_class ON oid = inhrelid AND relkind = 'r'
             ORDER BY random() LIMIT 1);
END $$;

CREATE PROCEDURE attach(k int, root regclass DEFAULT a_root()) LANGUAGE plpgsql AS $$
DECLARE leaf text := a_name();
BEGIN
    EXECUTE format('CREATE TABLE %I (LIKE %s INCLUDING ALL)', leaf, root);
    CALL write('insert', leaf::regclass);
    RAISE NOTICE 'attaching % to %', leaf, root;
    EXECUTE format('UPDATE %I SET k = %s', leaf, k);
    EXECUTE format('ALTER TABLE %s ATTACH PARTITION %I FOR VALUES IN (%s)', root, leaf, k);
END $$;

DO $$ BEGIN
    FOR i IN 1..40 LOOP
        CALL write('insert', 'card'); CALL write('insert', 'account');
        CALL write('insert', 'person'); CALL write('insert', 'anchor');
        INSERT INTO log VALUES (nextval('ids'), i % 2, '{SECRET}', '{SECRET}', 'plain');
    END LOOP;
END $$;
"""


def _calls(*statements: str) -> list[str]:
    return [f"CALL migrate('{' '.join(statement.split())}')" for statement in statements]


_SHADOW = "CREATE TABLE %3$I (LIKE %1$s INCLUDING ALL); INSERT INTO %3$I TABLE %1$s"

# A new table takes over rules by the names that the daemon sees, as the manual says. So the daemon
# must catch up between a migration of the first kind and one of the second.
RENAMES = _calls(
    "ALTER TABLE %1$s RENAME %2$I TO %3$I",
    """ALTER TABLE %1$s RENAME %5$I TO %3$I; ALTER TABLE %1$s RENAME %6$I TO %5$I;
       ALTER TABLE %1$s RENAME %3$I TO %6$I""",
    "ALTER TABLE %1$s RENAME %2$I TO %3$I; ALTER TABLE %1$s ADD %2$I text",
    "ALTER TABLE %1$s DROP %5$I",
)
COPIES = _calls(
    "CREATE TABLE %3$I AS TABLE %1$s",
    _SHADOW,
    f"{_SHADOW}; DROP TABLE %1$s; ALTER TABLE %3$I RENAME TO %4$I",
    f"{_SHADOW}; ALTER TABLE %1$s RENAME TO %3$s_old; ALTER TABLE %3$I RENAME TO %4$I",
    f"{_SHADOW}; DROP TABLE %3$I",
) + [f"CALL attach({k})" for k in range(3)]
OTHERS = [
    "CALL detach()",
    *_calls(
        "ALTER TABLE %1$s RENAME TO %3$I",
        "ALTER TABLE %1$s SET SCHEMA other",
        "ALTER TABLE %1$s ADD %3$I text DEFAULT ''plain''",
        "ALTER TABLE %1$s REPLICA IDENTITY FULL",
        "ALTER TABLE %1$s SET UNLOGGED; ALTER TABLE %1$s SET LOGGED",
        "TRUNCATE %1$s",
    ),
]


def a_migration(chance: random.Random, kind: list[str]) -> str:
    call = chance.choice(chance.choice([kind, kind, OTHERS]))
    return f"SELECT setseed({chance.random():.6f}); {call}"


def a_write(chance: random.Random) -> str:
    how = chance.choice(["insert", "insert", "update", "update", "delete"])
    return f"CALL write('{how}'{chance.choice(['', '', '', '', ', ' + repr('anchor')])})"


def concurrent_writes(db: Database, seed: int) -> AbstractContextManager[None]:
    return writing(db, [f"{seed} writes"], a_write)
