"""[mask] and source.include_columns, on tables that stay as they are."""

import json

import pytest

from harness import wait_until
from support import doctor
from support.copying import await_op, stored_copy
from support.hiding import CARD, SECRET, has_secret, hashed, leaks, use_mask_key
from support.migrating import assert_right, copies, either_plugin, held, restart, run, start, verify

ACCOUNT = f"""CREATE TABLE account (email text PRIMARY KEY, plan text);
              INSERT INTO account SELECT '{SECRET}' || g, 'free' FROM generate_series(1, %d) g"""


def rows(pipeline, table):
    return sorted(held(pipeline, table), key=lambda row: str(list(row.values())))


@either_plugin
def test_each_mask_applies_to_copies_and_to_changes(pipeline, db, scratch, plugin):
    row = f"'{SECRET}é', '{SECRET}', 7"
    db.psql(f"""CREATE TABLE card (id int PRIMARY KEY, pin varchar(12), name text, n int NOT NULL);
                ALTER TABLE card REPLICA IDENTITY FULL; INSERT INTO card VALUES (1, {row})""")
    use_mask_key(pipeline, scratch)
    start(pipeline, plugin, mask__hash="*.pin", mask__redact="card.name", mask__null="card.n")
    run(
        pipeline,
        f"INSERT INTO card VALUES (2, {row}), (3, NULL, NULL, 1); DELETE FROM card WHERE id = 2",
    )
    masked = {"pin": hashed(f"{SECRET}é"), "name": "***", "n": None}
    changes = [r for r in pipeline.records("card") if r.op in ("read", "insert", "delete")]
    assert [(r.op, r.after or r.before) for r in changes] == [
        ("read", {"id": 1, **masked}),
        ("insert", {"id": 2, **masked}),
        ("insert", {"id": 3, "pin": None, "name": None, "n": None}),
        ("delete", {"id": 2, **masked}),
    ]
    assert verify(pipeline)["card"]["equal"]
    assert leaks(pipeline) == []


@either_plugin
def test_a_default_stays_out_of_schemas(pipeline, db, scratch, plugin):
    db.psql(f"""CREATE TABLE card (id int PRIMARY KEY, a text NOT NULL DEFAULT '{SECRET}',
                                   b text DEFAULT '{SECRET}', c bytea NOT NULL DEFAULT '{SECRET}');
                INSERT INTO card VALUES (1)""")
    use_mask_key(pipeline, scratch)
    pipeline.settings |= {"sink.format": "debezium", "sink.schema_changes": "on"}
    start(pipeline, plugin, mask__hash="card.a, card.d", mask__redact="card.b", mask__null="card.c")
    run(pipeline, f"ALTER TABLE card ADD d text DEFAULT '{SECRET}'; INSERT INTO card VALUES (2)")
    last = json.loads(pipeline.kafka.read(pipeline.topic("card"))[-1].value)
    fields = last["schema"]["fields"][1]["fields"]
    assert [(f["field"], f["optional"], "default" in f) for f in fields[1:]] == [
        ("a", False, False),
        ("b", True, False),
        ("c", True, False),
        ("d", True, False),
    ]
    assert leaks(pipeline) == []


@either_plugin
def test_a_hashed_key_joins_across_tables(pipeline, db, scratch, plugin):
    db.psql(ACCOUNT % 2 + "; CREATE TABLE visit (id int PRIMARY KEY, email varchar(40))")
    use_mask_key(pipeline, scratch)
    start(pipeline, plugin, mask__hash="*.email")
    run(
        pipeline,
        f"""INSERT INTO visit VALUES (1, '{SECRET}3');
                      UPDATE account SET email = '{SECRET}3' WHERE email = '{SECRET}1';
                      DELETE FROM account WHERE email = '{SECRET}2'""",
    )
    assert rows(pipeline, "account") == [{"email": hashed(f"{SECRET}3"), "plan": "free"}]
    assert rows(pipeline, "visit") == [{"id": 1, "email": hashed(f"{SECRET}3")}]
    assert leaks(pipeline) == []


def test_a_copy_goes_on_from_an_encrypted_key(pipeline, db, scratch):
    db.psql(ACCOUNT % 3000)
    use_mask_key(pipeline, scratch)
    pipeline.settings |= {"snapshot.mode": "initial", "mask.hash": "account.email"}
    daemon = pipeline.spawn("run", "--set", "snapshot.max_rate=8kB")
    await_op(pipeline, "account", "read")
    daemon.kill()
    assert 0 < stored_copy(pipeline, "account").rows < 3000
    start(pipeline)
    read = [r.after["email"] for r in pipeline.records("account") if r.op == "read"]
    assert sorted(read) == sorted(hashed(f"{SECRET}{n}") for n in range(1, 3001))
    assert leaks(pipeline) == []


def test_verify_shows_and_repairs_a_hashed_key(pipeline, db, scratch):
    db.psql(ACCOUNT % 50)
    use_mask_key(pipeline, scratch)
    start(pipeline, mask__hash="account.email")
    lost = next(r for r in pipeline.records("account") if r.op == "read")
    producer = pipeline.kafka.producer()
    producer.produce(lost.topic, None, lost.key)
    producer.flush()
    report = pipeline.command("verify", expect=1).stdout
    assert lost.after["email"][:32] in report
    assert not has_secret(report)
    assert not has_secret(pipeline.command("verify", "--repair", expect=None).stdout)
    pipeline.wait()
    assert verify(pipeline)["account"]["equal"]
    assert copies(pipeline, "account") == 1
    assert leaks(pipeline) == []


def test_an_oversize_row_is_named_by_its_hash(pipeline, db, scratch):
    db.psql(ACCOUNT % 1)
    use_mask_key(pipeline, scratch)
    daemon = start(pipeline, mask__hash="account.email", source__max_row_size="1kB")
    db.sql("UPDATE account SET plan = repeat('x', 1500)")
    assert daemon.wait() == 3
    assert hashed(f"{SECRET}1") in daemon.log
    assert leaks(pipeline) == []


def test_another_mask_key_needs_a_new_copy(pipeline, db, scratch):
    db.psql(ACCOUNT % 3)
    use_mask_key(pipeline, scratch)
    start(pipeline, mask__hash="account.email").stop()
    use_mask_key(pipeline, scratch, other := "another key that is long enough")
    refusal = pipeline.command("run", expect=3).stderr
    assert "another key than the published rows" in refusal
    assert "another" in pipeline.command("verify", expect=None).stderr
    doctor.find(pipeline, "mask-key-changed", "error")
    pipeline.command(*refusal.split("walferry ")[-1].replace("'", "").split())
    start(pipeline)
    expected = sorted(hashed(f"{SECRET}{n}", other) for n in (1, 2, 3))
    assert [row["email"] for row in rows(pipeline, "account")] == expected
    assert "mask-key-changed" not in doctor.examine(pipeline)


def test_a_new_mask_has_the_table_copied_again(pipeline, db):
    db.psql(CARD)
    daemon = restart(pipeline, start(pipeline), mask__redact="card.pin", mask__redaction="-")
    assert rows(pipeline, "card") == [{"id": 1, "owner": "ann", "pin": "-"}]
    restart(pipeline, daemon, mask__redact="")
    assert_right(pipeline, "card")


@pytest.mark.parametrize(
    ("setting", "pattern", "finding", "words"),
    [
        ("mask.hash", "card.n", "mask-unsuitable", "suits only text; use mask.null"),
        ("mask.redact", "card.tags", "mask-unsuitable", "has the type text[]"),
        ("mask.hash", "card.id", "mask-unsuitable", "narrow the pattern"),
        ("mask.redact", "account.email", "key-masked", "would give all rows one key"),
        ("mask.null", "card.id", "key-masked", "use mask.hash"),
        ("source.exclude_columns", "card.id", "key-excluded", "a key column"),
    ],
)
def test_an_unsuitable_mask_is_refused(pipeline, db, scratch, setting, pattern, finding, words):
    db.psql(ACCOUNT % 1 + "; CREATE TABLE card (id int PRIMARY KEY, n int, tags text[])")
    use_mask_key(pipeline, scratch)
    pipeline.settings[setting] = pattern
    assert words in pipeline.command("run", expect=2).stderr
    assert db.slot(pipeline.slot) is None
    doctor.find(pipeline, finding, "error")


@either_plugin
def test_a_masked_column_that_changes_its_type_stays_hidden(pipeline, db, scratch, plugin):
    db.psql(CARD)
    use_mask_key(pipeline, scratch)
    start(pipeline, plugin, mask__hash="card.pin")
    run(
        pipeline,
        f"""ALTER TABLE card ALTER pin TYPE text[] USING ARRAY[pin];
                      INSERT INTO card VALUES (2, 'bob', '{{{SECRET}}}')""",
    )
    assert {row["pin"] for row in rows(pipeline, "card")} == {hashed(f'["{SECRET}"]')}
    assert leaks(pipeline) == []


@either_plugin
def test_an_allow_list_keeps_back_what_is_added(pipeline, db, plugin):
    db.psql(
        f"{CARD} CREATE TABLE item (id int PRIMARY KEY, v text); INSERT INTO item VALUES (1, 'a')"
    )
    start(pipeline, plugin, source__include_columns="public.card.owner")
    run(
        pipeline,
        f"""ALTER TABLE card ADD later text DEFAULT '{SECRET}';
                      INSERT INTO card VALUES (2, 'bob', '{SECRET}')""",
    )
    assert rows(pipeline, "card") == [{"id": 1, "owner": "ann"}, {"id": 2, "owner": "bob"}]
    assert_right(pipeline, "item")
    assert copies(pipeline, "card") == 1
    assert all(table["equal"] for table in verify(pipeline).values())
    assert leaks(pipeline) == []


def test_a_column_that_becomes_the_key_is_reported(pipeline, db):
    db.psql(CARD)
    daemon = start(pipeline, source__include_columns="card.owner")
    run(pipeline, "ALTER TABLE card DROP CONSTRAINT card_pkey, ADD PRIMARY KEY (pin)")
    assert 'column "pin" has become a key of "public"."card"' in daemon.log


def test_doctor_points_to_the_allow_list(pipeline, db):
    db.psql(CARD)
    pipeline.settings["source.exclude_columns"] = "card.pin"
    assert "source.include_columns" in json.dumps(doctor.examine(pipeline)["columns-unlisted"])
    pipeline.settings["source.include_columns"] = "card.owner"
    assert "columns-unlisted" not in doctor.examine(pipeline)


def test_standard_output_and_watch_are_masked_too(pipeline, db, scratch):
    db.psql(CARD)
    use_mask_key(pipeline, scratch)
    pipeline.settings |= {"snapshot.mode": "initial", "mask.hash": "card.pin"}
    state = scratch / "state"
    daemon = pipeline.start("--stdout", "--state-file", state)
    watcher = pipeline.spawn("watch")
    watcher.wait_for_log("streaming from")
    db.sql(f"INSERT INTO card VALUES (2, 'bob', '{SECRET}')")
    for process in (daemon, watcher):
        wait_until(lambda p=process: '"bob"' in p.output, "the insert")
        assert hashed(SECRET) in process.output
    assert not has_secret(state.read_bytes())
    assert leaks(pipeline) == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mask.redact": "card.pun"}, "matches no column, so it keeps nothing back"),
        ({"source.include_columns": "cart.owner"}, "source.include_columns matches no column"),
        ({"source.public_columns": "card.pin"}, "no setting hides a column"),
        ({"mask.redaction": "x"}, "mask.redaction has no effect without mask.redact"),
        ({"sink.decimals": "double"}, "sink.decimals has no effect with this sink.format"),
        ({"sink.flat_fields": "op"}, "sink.flat_fields has no effect without sink.flatten"),
        ({"sink.bare_prefixes": "a"}, "has no effect without source.message_prefixes"),
        ({"sink.bare_prefixes": "jobs", "source.message_prefixes": "job"}, "does not select"),
        ({"outbox.expand_json": "on"}, "outbox.expand_json has no effect without outbox.tables"),
        ({"outbox.tables": "outbox"}, "outbox.tables matches no table"),
        ({"keys.cart": "id"}, "[keys] matches no table"),
    ],
)
def test_a_setting_with_no_effect_is_reported(pipeline, db, settings, words):
    db.psql(CARD)
    pipeline.settings |= settings
    assert words in pipeline.start().log
    finding = "rule-unmatched" if "matches no" in words else "setting-idle"
    assert words in doctor.find(pipeline, finding, "warning")["problem"]


def test_hashing_needs_a_key_and_wants_a_long_one(pipeline, db, scratch):
    db.psql(CARD)
    pipeline.settings["mask.hash"] = "card.pin"
    assert "openssl rand -hex 32" in pipeline.command("run", expect=2).stderr
    use_mask_key(pipeline, scratch, "")
    assert "mask.key_file" in pipeline.command("run", expect=2).stderr
    use_mask_key(pipeline, scratch, "s3same")
    doctor.find(pipeline, "mask-key-short", "warning")
    assert "s3same" not in pipeline.command("config").stdout
