"""A rule stays with its column through migrations."""

import pytest

from harness.installation import clean_environment
from harness.process import run as run_program
from support import doctor
from support.hiding import CARD, SECRET, hashed, leaks, use_mask_key
from support.migrating import assert_right, either_plugin, held, restart, run, start

ADD = "INSERT INTO {} VALUES ({}, 'bob', '" + SECRET + "');"
PARTED = f"""CREATE TABLE card (id int PRIMARY KEY, owner text, pin text) PARTITION BY RANGE (id);
             CREATE TABLE card_0 PARTITION OF card FOR VALUES FROM (0) TO (10);
             INSERT INTO card VALUES (1, 'ann', '{SECRET}');"""
SHADOW = "CREATE TABLE shadow (LIKE card INCLUDING ALL); INSERT INTO shadow TABLE card;"

# The tables, a migration, and the table that must end with a row of bob's.
MIGRATIONS = {
    "column renamed": (
        CARD,
        "ALTER TABLE card RENAME pin TO code;" + ADD.format("card", 2),
        "card",
    ),
    "column renamed twice": (
        CARD,
        f"""ALTER TABLE card RENAME pin TO a; {ADD.format("card", 2)}
            ALTER TABLE card RENAME a TO b; {ADD.format("card", 3)}""",
        "card",
    ),
    "column renamed and dropped": (
        CARD,
        f"ALTER TABLE card RENAME pin TO a; {ADD.format('card', 2)} ALTER TABLE card DROP a",
        "card",
    ),
    "table renamed": (CARD, "ALTER TABLE card RENAME TO cards;" + ADD.format("cards", 2), "cards"),
    "schema changed": (
        CARD,
        "CREATE SCHEMA s; ALTER TABLE card SET SCHEMA s;" + ADD.format("s.card", 2),
        "s.card",
    ),
    "shadow table": (
        CARD,
        f"""{SHADOW}
            -- settle
            BEGIN; ALTER TABLE card RENAME TO card_before; ALTER TABLE shadow RENAME TO card;
            COMMIT; {ADD.format("card", 2)} {ADD.format("card_before", 3)}""",
        "card",
    ),
    "shadow table with a renamed column": (
        CARD,
        f"""{SHADOW}
            -- settle
            ALTER TABLE shadow RENAME pin TO code;
            DROP TABLE card; {ADD.format("shadow", 2)}""",
        "shadow",
    ),
    "shadow table that has lost a column": (
        f"{CARD} ALTER TABLE card ADD note text",
        f"""BEGIN; CREATE TABLE shadow (LIKE card INCLUDING ALL); ALTER TABLE shadow DROP note;
            {ADD.format("shadow", 2)} COMMIT""",
        "shadow",
    ),
    "backup": (CARD, f"{ADD.format('card', 2)} CREATE TABLE backup AS TABLE card", "backup"),
    "future partition": (
        PARTED,
        f"""CREATE TABLE card_1 (LIKE card INCLUDING ALL); {ADD.format("card_1", 12)}
            -- settle
            ALTER TABLE card ATTACH PARTITION card_1 FOR VALUES FROM (10) TO (20)""",
        "card",
    ),
    "detached partition": (
        PARTED,
        "ALTER TABLE card DETACH PARTITION card_0; UPDATE card_0 SET owner = 'bob'",
        "card_0",
    ),
}


@either_plugin
@pytest.mark.parametrize("is_down", [False, True], ids=["running", "down"])
@pytest.mark.parametrize("name", MIGRATIONS)
def test_an_excluded_column_stays_out(pipeline, db, plugin, name, is_down):
    tables, migration, table = MIGRATIONS[name]
    if (plugin, name, is_down) == ("pgoutput", "shadow table with a renamed column", True):
        pytest.skip("pgoutput never shows the first name, as the manual says")
    db.psql(tables)
    daemon = start(pipeline, plugin, source__exclude_columns="public.card.pin")
    if is_down:
        daemon.stop()
        db.psql(migration)
        daemon = start(pipeline, plugin)
    else:
        run(pipeline, migration)
    restart(pipeline, daemon)
    run(pipeline, f"ALTER TABLE {table} REPLICA IDENTITY FULL; UPDATE {table} SET id = id")
    assert leaks(pipeline) == []
    assert "bob" in {row.get("owner") for row in held(pipeline, table)}


@pytest.mark.parametrize("tables", [CARD, PARTED], ids=["table", "leaf"])
def test_a_hidden_default_does_not_go_to_the_earlier_owner_of_its_name(pipeline, db, tables):
    """Under pgoutput a default comes from today's catalog."""
    db.psql(f"{tables} ALTER TABLE card ALTER pin SET DEFAULT '{SECRET}'")
    pipeline.settings |= {"sink.format": "debezium", "source.exclude_columns": "card.pin"}
    start(pipeline, "pgoutput").stop()
    db.psql(f"""{ADD.format("card", 2)} ALTER TABLE card RENAME owner TO holder;
                ALTER TABLE card RENAME pin TO owner""")
    start(pipeline, "pgoutput")
    assert leaks(pipeline) == []
    assert '"bob"' in pipeline.command("tail", "--from-beginning", "--exit").stdout


@either_plugin
def test_a_rule_that_is_taken_over_is_reported_and_can_be_ended(pipeline, db, scratch, plugin):
    db.psql(CARD)
    use_mask_key(pipeline, scratch)
    daemon = start(pipeline, plugin, mask__hash="public.card.pin")
    run(pipeline, SHADOW)
    assert held(pipeline, "shadow") == [{"id": 1, "owner": "ann", "pin": hashed(SECRET)}]
    assert 'column "pin" of "public"."shadow" is hashed, since it takes over' in daemon.log
    assert "rule-followed" in doctor.examine(pipeline)
    restart(pipeline, daemon, source__public_columns="public.shadow.pin")
    assert_right(pipeline, "shadow")
    assert held(pipeline, "card")[0]["pin"] == hashed(SECRET)


@either_plugin
def test_a_rule_ends_when_it_leaves_the_settings(pipeline, db, plugin):
    db.psql(CARD)
    daemon = start(pipeline, plugin, source__exclude_columns="public.card.pin")
    run(pipeline, "ALTER TABLE card RENAME pin TO code; UPDATE card SET owner = 'bob'")
    assert leaks(pipeline) == []
    restart(pipeline, daemon, source__exclude_columns="")
    assert_right(pipeline, "card")


@either_plugin
def test_a_table_that_shares_only_some_columns_is_published(pipeline, db, plugin):
    db.psql(CARD)
    start(pipeline, plugin, source__exclude_columns="public.card.pin")
    run(
        pipeline, "CREATE TABLE map (id int PRIMARY KEY, pin text); INSERT INTO map VALUES (1, 'x')"
    )
    assert_right(pipeline, "map")


def test_a_lookalike_that_is_older_than_the_rule_is_reported(pipeline, db):
    db.psql(CARD + SHADOW)
    daemon = start(pipeline, source__exclude_columns="public.card.pin")
    assert '"public"."shadow" has the columns of "public"."card"' in daemon.log
    doctor.find(pipeline, "rule-lookalike", "warning")


@either_plugin
def test_a_rule_that_misses_by_case_is_applied(pipeline, db, plugin):
    db.psql(f"""CREATE TABLE "User" (id int PRIMARY KEY, "passwordHash" text);
                CREATE TABLE "Token" (id text PRIMARY KEY);
                INSERT INTO "User" VALUES (1, '{SECRET}')""")
    pipeline.settings |= {
        "source.exclude_tables": "Token",
        "source.message_prefixes": "OrderEvents",
    }
    daemon = start(pipeline, plugin, source__exclude_columns="passwordHash")
    run(
        pipeline,
        f"""INSERT INTO "User" VALUES (2, '{SECRET}'); INSERT INTO "Token" VALUES ('{SECRET}');
                      SELECT pg_logical_emit_message(true, 'OrderEvents', 'kept')""",
    )
    assert held(pipeline, "User") == [{"id": 1}, {"id": 2}]
    assert leaks(pipeline) == []
    assert [event["op"] for event in pipeline.tail()].count("message") == 1
    assert 'misses column "passwordHash" of "public"."User" only by letter case' in daemon.log
    assert 'misses "public"."Token" only by letter case' in daemon.log
    doctor.find(pipeline, "rule-case", "warning")
    assert 'write "OrderEvents" to match them only as written' in daemon.log


@either_plugin
def test_pg_repack_publishes_nothing_of_its_own(peers, pipeline, db, scratch, plugin):
    db.psql(f"""CREATE EXTENSION pg_repack; {CARD}
                INSERT INTO card SELECT g, 'x', '{SECRET}' FROM generate_series(2, 2000) g""")
    start(pipeline, plugin, source__exclude_columns="public.card.pin")
    script = scratch / "load.sql"
    script.write_text("\\set id random(1, 2000)\nUPDATE card SET owner = :id WHERE id = :id;\n")
    load = db.start_pgbench("-n", "-f", script, "-R", "400", "-t", "600")
    server = ["-h", "127.0.0.1", "-p", str(db.server.port), "-U", "postgres", "-d", db.name]
    run_program([peers / "pg_repack", *server, "-t", "card"], env=clean_environment())
    assert load.wait() == 0
    pipeline.wait()
    assert [topic for topic in pipeline.topics() if ".repack." in topic] == []
    assert leaks(pipeline) == []
    assert_right(pipeline, "card", "SELECT id, owner FROM card")


@either_plugin
def test_a_copy_keeps_its_rule_when_that_is_spelled_anew(pipeline, db, plugin):
    db.psql(CARD)
    daemon = start(pipeline, plugin, source__exclude_columns="card.pin")
    run(pipeline, f"{SHADOW}\n-- settle\nALTER TABLE card RENAME pin TO code")
    daemon = restart(pipeline, daemon, source__exclude_columns="card.pin, card.code")
    restart(pipeline, daemon, source__exclude_columns="card.code")
    run(pipeline, ADD.format("shadow", 2))
    assert leaks(pipeline) == []


@either_plugin
def test_a_copy_takes_over_an_allow_list_that_hides_nothing_yet(pipeline, db, plugin):
    db.psql("CREATE TABLE card (id int PRIMARY KEY, owner text)")
    start(pipeline, plugin, source__include_columns="card.owner")
    run(
        pipeline,
        f"""{SHADOW} CREATE TABLE pet (id int PRIMARY KEY, owner text, name text);
                      -- settle
                      ALTER TABLE shadow ADD pin text; {ADD.format("shadow", 2)}
                      INSERT INTO pet VALUES (1, 'ann', 'rex')""",
    )
    assert held(pipeline, "shadow") == [{"id": 2, "owner": "bob"}]
    assert_right(pipeline, "pet")


def test_rules_go_by_names_into_another_cluster(new_postgres, new_pipeline):
    """There another table has the OID that the one with the rule had."""
    first, second = new_postgres().admin, new_postgres().admin
    first.psql(CARD)
    pipeline = new_pipeline(first)
    daemon = start(pipeline, source__exclude_columns="card.pin")
    run(pipeline, "ALTER TABLE card RENAME pin TO code")
    daemon.stop()
    second.psql(f"""CREATE TABLE item (id int PRIMARY KEY, name text, price int);
                    INSERT INTO item VALUES (1, 'a', 2); {CARD.replace("pin", "code")}""")
    assert second.value("SELECT 'item'::regclass::oid") == first.value(
        "SELECT 'card'::regclass::oid"
    )
    pipeline.db, pipeline.dsn = second, second.dsn
    pipeline.command("position set", "--yes")
    start(pipeline)
    run(pipeline, f"UPDATE item SET price = 3; {ADD.format('card', 2)}")
    assert_right(pipeline, "item")
    assert leaks(pipeline) == []
