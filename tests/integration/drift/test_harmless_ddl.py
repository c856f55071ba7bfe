"""With our plugin, DDL that changes no row causes no copy and no mark."""

import pytest

from harness.installation import clean_environment
from harness.process import run as run_program
from support.migrating import ITEM, LOG, assert_right, copies, ops, run, stale, start

HARMLESS = """
CREATE INDEX ON item (v); CREATE INDEX CONCURRENTLY ON item (id, v); CREATE INDEX ON log (v);
REINDEX TABLE CONCURRENTLY item; VACUUM FULL item, log; CLUSTER item USING item_pkey; ANALYZE;
ALTER TABLE item ADD note varchar(10); ALTER TABLE item ALTER note TYPE varchar(20);
ALTER TABLE item ALTER note TYPE text; ALTER TABLE item ALTER note SET DEFAULT 'none';
ALTER TABLE item ALTER id TYPE bigint; ALTER TABLE log ALTER id TYPE bigint;
BEGIN; ALTER TABLE counted ALTER a TYPE int; ALTER TABLE counted ALTER b TYPE bigint; COMMIT;
ALTER TABLE log ADD spare int; ALTER TABLE log DROP spare; ALTER TABLE item ALTER v SET NOT NULL;
ALTER TABLE item REPLICA IDENTITY FULL; ALTER TABLE item ADD CHECK (id > 0);
ALTER TABLE item SET (fillfactor = 70); GRANT SELECT ON item TO PUBLIC; COMMENT ON TABLE item IS '';
GRANT USAGE ON SCHEMA public TO PUBLIC; ALTER TYPE mood ADD VALUE 'glad' BEFORE 'ok';
ALTER TYPE mood RENAME TO feeling; ALTER INDEX item_pkey RENAME TO item_key;
BEGIN; ALTER TABLE item RENAME TO other; ALTER TABLE other RENAME TO item; COMMIT;
BEGIN; ALTER TABLE item DROP CONSTRAINT item_key; ALTER TABLE item ADD PRIMARY KEY (id); COMMIT;
BEGIN; ALTER TABLE item ADD gone int DEFAULT 1; ROLLBACK;
BEGIN; SAVEPOINT s; ALTER TABLE item SET UNLOGGED; ROLLBACK TO s; INSERT INTO item VALUES (3,'c');
COMMIT;
CREATE TEMP TABLE item (id int); DROP TABLE pg_temp.item; CREATE VIEW shown AS TABLE item;
CREATE TABLE log_2 (LIKE log INCLUDING ALL);
ALTER TABLE log ATTACH PARTITION log_2 FOR VALUES FROM (20) TO (30);
INSERT INTO log VALUES (3,25,'c');
CREATE TABLE built (id int); ALTER TABLE built ADD PRIMARY KEY (id);
ALTER TABLE built ADD n int DEFAULT 1; INSERT INTO built VALUES (1);
"""


def test_harmless_ddl_causes_no_copy(pipeline, db):
    db.psql(
        ITEM
        + LOG
        + """CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE counted (id int PRIMARY KEY, a smallint, b int, m mood);
        INSERT INTO counted VALUES (1, 2, 3, 'ok')"""
    )
    daemon = start(pipeline)
    run(pipeline, HARMLESS)
    tables = {"item": 1, "log": 2, "counted": 1, "built": 0}
    assert {table: copies(pipeline, table) for table in tables} == tables
    assert stale(pipeline) == []
    for table in tables:
        assert_right(pipeline, table)
    # A USING clause cannot be seen, so the one rewrite that is taken on trust is reported.
    assert 'column "id" of table "public"."item" was widened' in daemon.log


def test_pg_repack_causes_no_copy(peers, pipeline, db, scratch):
    db.psql("""CREATE EXTENSION pg_repack; CREATE TABLE item (id int PRIMARY KEY, gone int, v int);
               INSERT INTO item SELECT g, 0, 0 FROM generate_series(1, 2000) g;
               ALTER TABLE item DROP gone""")
    start(pipeline)
    script = scratch / "load.sql"
    script.write_text("\\set id random(1, 2000)\nUPDATE item SET v = v + 1 WHERE id = :id;\n")
    load = db.start_pgbench("-n", "-f", script, "-R", "200", "-t", "400")
    file = "SELECT pg_relation_filenode('item')"
    before = db.value(file)
    server = ["-h", "127.0.0.1", "-p", str(db.server.port), "-U", "postgres", "-d", db.name]
    run_program([peers / "pg_repack", *server, "-t", "item"], env=clean_environment())
    assert load.wait() == 0
    pipeline.wait()
    assert db.value(file) != before
    assert [event["table"] for event in pipeline.tail() if event["op"] == "snapshot_start"] == [
        "item"
    ]
    assert stale(pipeline) == []
    assert_right(pipeline, "item")


@pytest.mark.parametrize("tables", ["", "public.reading"])
def test_pg_partman_causes_no_copy(peers, pipeline, db, tables):
    db.psql("""CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
               CREATE TABLE reading (id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id)""")
    start(pipeline, source__tables=tables)
    version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_partman'")
    kind = "'native', " if version.startswith("4") else ""
    run(
        pipeline,
        f"""SELECT partman.create_parent('public.reading', 'id', {kind}'10');
            INSERT INTO reading SELECT g, 'a' FROM generate_series(1, 45) g;
            CALL partman.run_maintenance_proc();
            INSERT INTO reading SELECT g, 'b' FROM generate_series(46, 85) g;
            INSERT INTO reading VALUES (500, 'in the default partition');
            SELECT partman.partition_data_id('public.reading');""",
    )
    assert_right(pipeline, "reading")
    run(
        pipeline,
        """UPDATE partman.part_config SET retention = '480', retention_keep_table = false;
           SELECT partman.run_maintenance()""",
    )
    assert db.value("SELECT min(id) FROM reading") > 1
    assert set(ops(pipeline, "reading")) == {"insert", "delete"}
    assert stale(pipeline) == []
