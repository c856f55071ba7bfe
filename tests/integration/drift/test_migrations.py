"""After each of these migrations, a subscriber that only applies records has the table."""

from dataclasses import dataclass, field

import pytest

from harness.installation import server_major
from support.migrating import ITEM, LOG, assert_right, either_plugin, mend, run, stale, start

STAGED = """CREATE TABLE item_next (LIKE item INCLUDING ALL);
            INSERT INTO item_next VALUES (1,'x'),(3,'z');
            -- settle
            BEGIN; DROP TABLE item; ALTER TABLE item_next RENAME TO item; COMMIT;
            -- settle
            INSERT INTO item VALUES (4,'d');"""
MOOD = "CREATE TYPE mood AS ENUM ('sad', 'ok');"
ALL_TABLES = "CREATE PUBLICATION mine FOR ALL TABLES;"
MINE = {"source.publication": "mine"}
TRUNCATING = {"source.on_drop": "truncate"}


@dataclass
class Case:
    setup: str
    migration: str
    check: dict[str, str | None] = field(default_factory=lambda: {"item": None})
    settings: dict[str, str] = field(default_factory=dict)
    only_pgoutput: bool = False
    since: int = 14


CASES = {
    "a staging table takes the name": Case(ITEM, STAGED),
    "an unlisted staging table takes the name": Case(
        ITEM, STAGED, settings={"source.tables": "public.item"}
    ),
    "two tables swap names": Case(
        ITEM + "CREATE TABLE other (LIKE item INCLUDING ALL); INSERT INTO other VALUES (7,'g');",
        """BEGIN; ALTER TABLE item RENAME TO spare; ALTER TABLE other RENAME TO item;
           ALTER TABLE spare RENAME TO other; COMMIT;""",
        {"item": None, "other": None},
    ),
    "drop and create": Case(
        ITEM,
        """DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY, v text);
           INSERT INTO item VALUES (9,'new');""",
    ),
    "drop and create among rows": Case(
        ITEM,
        """BEGIN; INSERT INTO item VALUES (3,'c'); DROP TABLE item;
           CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (9); COMMIT;""",
    ),
    "a staging name is used twice": Case(
        ITEM + ALL_TABLES,
        """CREATE TABLE next (LIKE item INCLUDING ALL); INSERT INTO next VALUES (5,'e');
           DROP TABLE item; ALTER TABLE next RENAME TO item;
           CREATE TABLE next (LIKE item INCLUDING ALL); INSERT INTO next VALUES (6,'f');""",
        {"item": None, "next": None},
        MINE,
    ),
    "a table and a schema are renamed": Case(
        ITEM + "CREATE SCHEMA staged; CREATE TABLE staged.plan (LIKE item INCLUDING ALL);"
        "INSERT INTO staged.plan TABLE item;",
        """ALTER TABLE item RENAME TO article; ALTER SCHEMA staged RENAME TO live;
           UPDATE article SET v = 'c' WHERE id = 1; UPDATE live.plan SET v = 'c' WHERE id = 1;""",
        {"article": None, "live.plan": None},
    ),
    "a table leaves the selection and returns in one transaction": Case(
        ITEM,
        """BEGIN; ALTER TABLE item RENAME TO away; DELETE FROM away WHERE id = 2;
           ALTER TABLE away RENAME TO item; COMMIT;""",
        settings={"source.tables": "public.item"},
    ),
    "a root is renamed": Case(LOG, "ALTER TABLE log RENAME TO journal;", {"journal": None}),
    "a leaf is renamed and then truncated": Case(
        LOG, "ALTER TABLE log_0 RENAME TO log_first; TRUNCATE log_first;", {"log": None}
    ),
    "a table becomes a partitioned one": Case(
        ITEM,
        """BEGIN; ALTER TABLE item RENAME TO item_old; DELETE FROM item_old WHERE id = 2;
           CREATE TABLE item (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
           CREATE TABLE item_new PARTITION OF item FOR VALUES FROM (10) TO (20);
           INSERT INTO item VALUES (11,'k');
           ALTER TABLE item ATTACH PARTITION item_old FOR VALUES FROM (0) TO (10); COMMIT;""",
    ),
    "a loaded table is attached": Case(
        LOG + "CREATE TABLE log_2 (LIKE log INCLUDING ALL); INSERT INTO log_2 VALUES (3,25,'c');",
        """ALTER TABLE log ATTACH PARTITION log_2 FOR VALUES FROM (20) TO (30);
           INSERT INTO log VALUES (4,26,'d');""",
        {"log": None},
    ),
    "a partitioned table is attached": Case(
        LOG
        + """CREATE TABLE log_2 (LIKE log INCLUDING ALL) PARTITION BY RANGE (id);
                 CREATE TABLE log_2a PARTITION OF log_2 DEFAULT;
                 INSERT INTO log_2 VALUES (3,25,'c');""",
        "ALTER TABLE log ATTACH PARTITION log_2 FOR VALUES FROM (20) TO (30);",
        {"log": None},
        {"source.tables": "public.log"},
    ),
    "a partition is detached concurrently": Case(
        LOG,
        """ALTER TABLE log DETACH PARTITION log_0 CONCURRENTLY;
           -- settle
           INSERT INTO log VALUES (3,16,'c');""",
        {"log": None, "log_0": None},
        TRUNCATING,
    ),
    "a partition is dropped and made again": Case(
        LOG,
        """DROP TABLE log_0; CREATE TABLE log_0 PARTITION OF log FOR VALUES FROM (0) TO (10);
           INSERT INTO log VALUES (3,6,'c');""",
        {"log": None},
        TRUNCATING,
    ),
    "a partition is changed while it is detached": Case(
        LOG,
        """ALTER TABLE log DETACH PARTITION log_0; DELETE FROM log_0;
           INSERT INTO log_0 VALUES (3,6,'c');
           ALTER TABLE log ATTACH PARTITION log_0 FOR VALUES FROM (0) TO (10);""",
        {"log": None},
        {"source.tables": "public.log"},
    ),
    "the key is added after the load": Case(
        ITEM,
        """CREATE TABLE region AS SELECT g AS id, 'first' AS v FROM generate_series(1,3) g;
           ALTER TABLE region ADD PRIMARY KEY (id);
           -- settle
           UPDATE region SET v = 'second' WHERE id = 1; DELETE FROM region WHERE id = 2;""",
        {"region": None},
    ),
    "the key is replaced": Case(
        ITEM, "ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (v);"
    ),
    "the key is rewritten": Case(ITEM, "ALTER TABLE item ALTER id TYPE int USING id + 10;"),
    "a table is loaded unlogged": Case(
        ITEM + ALL_TABLES,
        """BEGIN; CREATE UNLOGGED TABLE bulk (id int PRIMARY KEY); INSERT INTO bulk VALUES (1),(2);
           ALTER TABLE bulk SET LOGGED; COMMIT; INSERT INTO bulk VALUES (3);""",
        {"bulk": None},
        MINE,
    ),
    "a table is unlogged for a time": Case(
        ITEM + ALL_TABLES,
        """ALTER TABLE item SET UNLOGGED;
           -- settle
           DELETE FROM item WHERE id = 2; UPDATE item SET v = 'z'; ALTER TABLE item SET LOGGED;""",
        settings=MINE,
    ),
    "a column's type is changed": Case(
        "CREATE TABLE item (id int PRIMARY KEY, v numeric(6,2)); INSERT INTO item VALUES (1,1.5);",
        "ALTER TABLE item ALTER v TYPE int USING v * 100; INSERT INTO item VALUES (3,400);",
    ),
    "a column is rewritten to the same type": Case(
        ITEM, "ALTER TABLE item ALTER v TYPE text USING upper(v);"
    ),
    "each leaf's column is rewritten": Case(
        LOG, "ALTER TABLE log ALTER v TYPE text USING upper(v);", {"log": None}
    ),
    "a column's type changes with no rewrite": Case(
        "CREATE TABLE item (id int PRIMARY KEY, v int); INSERT INTO item VALUES (1,-1);",
        "ALTER TABLE item ALTER v TYPE oid;",
    ),
    "a column is added with a default": Case(
        ITEM,
        """ALTER TABLE item ADD tier text NOT NULL DEFAULT 'basic';
           INSERT INTO item VALUES (3,'c','gold');""",
    ),
    "a default is added and then written into the rows": Case(
        ITEM, "ALTER TABLE item ADD n int DEFAULT 7; VACUUM FULL item;"
    ),
    "a default is added and written into the rows in one transaction": Case(
        ITEM, "BEGIN; ALTER TABLE item ADD n int DEFAULT 7; CLUSTER item USING item_pkey; COMMIT;"
    ),
    "each leaf gets a column with a volatile default": Case(
        LOG, "ALTER TABLE log ADD token uuid DEFAULT gen_random_uuid();", {"log": None}
    ),
    "a keyless table gets an identity column": Case(
        """CREATE TABLE item (v text); ALTER TABLE item REPLICA IDENTITY FULL;
           INSERT INTO item VALUES ('a'),('a');""",
        "ALTER TABLE item ADD n int GENERATED ALWAYS AS IDENTITY;",
    ),
    "two columns swap names": Case(
        "CREATE TABLE item (id int PRIMARY KEY, a int, b int); INSERT INTO item VALUES (1,2,3);",
        """BEGIN; ALTER TABLE item RENAME a TO c; ALTER TABLE item RENAME b TO a;
           ALTER TABLE item RENAME c TO b; COMMIT;""",
    ),
    "a new column has a dropped one's name": Case(
        ITEM,
        """ALTER TABLE item DROP v;
           -- settle
           ALTER TABLE item ADD v text;""",
    ),
    "a label is renamed": Case(
        MOOD + "CREATE TABLE item (id int PRIMARY KEY, v mood); INSERT INTO item VALUES (1,'sad');",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';",
    ),
    "a label of the key is renamed": Case(
        MOOD + "CREATE TABLE item (id mood PRIMARY KEY); INSERT INTO item VALUES ('sad'),('ok');",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';",
    ),
    "a label deep inside a value is renamed": Case(
        MOOD
        + """CREATE DOMAIN moods AS mood[]; CREATE TYPE day AS (n int, m moods);
                  CREATE TABLE item (id int PRIMARY KEY, v day);
                  INSERT INTO item VALUES (1, (1, '{sad}'));""",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';",
    ),
    "a composite type gains an attribute": Case(
        """CREATE TYPE pair AS (a int, b int); CREATE TABLE item (id int PRIMARY KEY, v pair);
           INSERT INTO item VALUES (1, (1, 2));""",
        "ALTER TYPE pair ADD ATTRIBUTE c int;",
    ),
    "a generated column gets another expression": Case(
        """CREATE TABLE item (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id * 2) STORED);
           INSERT INTO item VALUES (1);""",
        "ALTER TABLE item ALTER v SET EXPRESSION AS (id * 3);",
        since=18,
    ),
    "a table leaves the publication and returns": Case(
        ITEM + "CREATE PUBLICATION mine FOR TABLE item;",
        """ALTER PUBLICATION mine DROP TABLE item;
           -- settle
           DELETE FROM item WHERE id = 2; UPDATE item SET v = 'z';
           -- settle
           ALTER PUBLICATION mine ADD TABLE item;""",
        settings=MINE,
        only_pgoutput=True,
    ),
    "a new table's key is rewritten at once": Case(
        "CREATE PUBLICATION mine FOR ALL TABLES;",
        f"BEGIN; {ITEM} ALTER TABLE item ALTER id TYPE int USING -id; COMMIT;",
        {"item": "TABLE item"},
        MINE,
    ),
    "a renamed table's key is rewritten at once": Case(
        ITEM,
        """BEGIN; ALTER TABLE item RENAME TO thing; INSERT INTO thing VALUES (3,'c');
           ALTER TABLE thing ALTER id TYPE int USING -id; COMMIT;""",
        {"thing": "TABLE thing"},
    ),
    "the row filter changes": Case(
        ITEM + "INSERT INTO item VALUES (3,'c');"
        "CREATE PUBLICATION mine FOR TABLE item WHERE (id < 3);",
        "ALTER PUBLICATION mine SET TABLE item WHERE (id > 1); INSERT INTO item VALUES (4,'d');",
        {"item": "SELECT * FROM item WHERE id > 1"},
        MINE,
        only_pgoutput=True,
        since=15,
    ),
}

RUNS = [
    pytest.param(name, plugin, id=f"{name}-{plugin}")
    for name, case in CASES.items()
    for plugin in ("walferry", "pgoutput")
    if plugin == "pgoutput" or not case.only_pgoutput
]


def prepare(pipeline, case, plugin):
    if server_major() < case.since:
        pytest.skip(f"needs PostgreSQL {case.since} or later")
    pipeline.db.psql(case.setup)
    pipeline.settings |= case.settings | {"sink.partitions": 2}
    return start(pipeline, plugin)


def check(pipeline, case):
    assert stale(pipeline) == []
    for table, query in case.check.items():
        assert_right(pipeline, table, query)


@pytest.mark.parametrize(("name", "plugin"), RUNS)
def test_a_subscriber_follows_a_migration(pipeline, name, plugin):
    prepare(pipeline, CASES[name], plugin)
    run(pipeline, CASES[name].migration)
    check(pipeline, CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "plugin"), RUNS)
def test_a_subscriber_follows_a_migration_that_no_daemon_saw(pipeline, name, plugin):
    case = CASES[name]
    prepare(pipeline, case, plugin).stop()
    pipeline.db.psql(case.migration)
    start(pipeline, plugin)
    if name == "a table is unlogged for a time":  # A publication has the catalog compared.
        assert ["may have been unlogged" in mark["cause"] for mark in stale(pipeline)] == [True]
        mend(pipeline)
    check(pipeline, case)


@either_plugin
def test_a_key_is_replaced_in_two_steps(pipeline, plugin):
    pipeline.db.psql(ITEM)
    start(pipeline, plugin)
    run(
        pipeline,
        """ALTER TABLE item DROP CONSTRAINT item_pkey;
           -- settle
           DELETE FROM item WHERE id = 2;""",
    )
    assert [mark["table"] for mark in stale(pipeline)] == ["item"]
    run(pipeline, "ALTER TABLE item ADD PRIMARY KEY (id);")
    check(pipeline, Case(ITEM, ""))
