"""Taking over from a live Debezium under load, by the steps of docs/guides/from-debezium.md."""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from harness import Database, Pipeline, Topics, wait_until
from harness.audit import Change, Witness
from harness.daemon import Daemon, run_walferry
from harness.debezium import WITHOUT_SCHEMAS, Connect
from harness.process import Process
from support.documented import blocks

pytestmark = pytest.mark.slow

PARTITIONS = 3
TABLES = ("account", "entry")

SCHEMA = """
CREATE TABLE account (region text, id int, version bigint NOT NULL, PRIMARY KEY (region, id));
CREATE TABLE entry (id bigserial PRIMARY KEY, account int);
INSERT INTO account SELECT 'Zürich "' || n % 3, n, 0 FROM generate_series(1, 30) AS n;
"""
# No two changes are alike, so each can be found in the topics.
LOAD = r"""
\set id random(1, 30)
BEGIN;
UPDATE account SET version = version + 1 WHERE id = :id;
INSERT INTO entry (account) VALUES (:id);
DELETE FROM entry WHERE id = currval('entry_id_seq') - 50 AND id % 2 = 0;
COMMIT;
"""


class Published(NamedTuple):
    change: Change
    ours: bool
    place: tuple[str, int]
    key: bytes


def payload(document: bytes, wrapped: bool) -> dict[str, Any]:
    return json.loads(document)["payload"] if wrapped else json.loads(document)


def published(topics: Topics, prefix: str, wrapped: bool) -> Iterator[Published]:
    """The streamed changes, by partition and offset."""
    operations = {"c": "insert", "u": "update", "d": "delete"}
    for record in topics.read(*(f"{prefix}.public.{table}" for table in TABLES)):
        assert record.key
        if record.value is None:
            continue
        value = payload(record.value, wrapped)
        source, ours = value["source"], value["source"]["version"].startswith("walferry")
        if value["op"] == "r":
            assert not ours, "a table was copied again"
            continue
        row = value["after"] or payload(record.key, wrapped)
        table = f"{source['schema']}.{source['table']}"
        change = Change(source["txId"], table, operations[value["op"]], tuple(row.items()))
        yield Published(change, ours, (record.topic, record.partition), record.key)


def check_no_gap(committed: list[Change], records: list[Published]) -> None:
    """walferry has every transaction from some point on, once, and Debezium all before it."""
    rank = {change: n for n, change in enumerate(committed)}
    assert len(rank) == len(committed)
    theirs = {rank[record.change] for record in records if not record.ours}
    ours = sorted(rank[record.change] for record in records if record.ours)
    first = ours[0]
    assert ours == list(range(first, len(committed)))
    assert not set(range(first)) - theirs, "changes are missing"
    assert first > 0, "Debezium never advanced the slot"
    assert committed[first - 1].xid != committed[first].xid
    print(f"{len(committed)} changes; {len(theirs.intersection(ours))} repeated, from {first} on")

    order = defaultdict(list)
    for record in records:
        order[record.place].append((record.ours, rank[record.change]))
    assert all(seen == sorted(seen) for seen in order.values())


def check_keys_stay(records: list[Published], wrapped: bool) -> None:
    forms: dict[tuple[Any, ...], set[tuple[bytes, int]]] = defaultdict(set)
    places: dict[tuple[Any, ...], dict[bool, tuple[str, int]]] = defaultdict(dict)
    for record in records:
        row = (record.change.table, *payload(record.key, wrapped).values())
        forms[row].add((record.key, record.place[1]))
        places[row][record.ours] = record.place
    assert not [found for found in forms.values() if len(found) > 1]
    shared = {by_writer[True] for by_writer in places.values() if len(by_writer) == 2}
    assert len(shared) == len(TABLES) * PARTITIONS, "too few rows were changed under both"


def write_config(path: Path, pipeline: Pipeline, wrapped: bool, copied_slot: bool) -> Path:
    """The page's own file, with the test's addresses and names."""
    text = dict(blocks("docs/guides/from-debezium.md"))["ini"]
    own = {"dsn": pipeline.dsn, "brokers": pipeline.brokers, "slot": pipeline.slot}
    for name, value in {**own, "topic_prefix": pipeline.prefix}.items():
        text = re.sub(rf"^{name} = .*", f"{name} = {value}", text, flags=re.M)
    if copied_slot:
        text = re.sub(r"^(plugin|publication) = .*\n", "", text, flags=re.M)
    path.write_text(text if wrapped else f"{text}schema_wrapper = off\n")
    return path


def wait_for_records(pipeline: Pipeline, more: int) -> None:
    def total() -> int:
        return sum(pipeline.kafka.end_offsets(*pipeline.kafka.partitions(prefix)).values())

    prefix = f"{pipeline.prefix}.public."
    goal = total() + more
    wait_until(lambda: total() >= goal, f"{more} more records", 180)


def end_load(db: Database, load: Process) -> None:
    load.require_running()
    load.kill()
    writers = """SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND application_name = 'pgbench'"""
    wait_until(lambda: db.value(writers) == 0, "the load to end")


def confirmed(db: Database, slot: str) -> str:
    return str(db.slot(slot)["confirmed_flush_lsn"])


@pytest.mark.parametrize(
    ("exactly_once", "wrapped", "killed", "copied_slot"),
    [
        pytest.param(True, True, False, False, id="exactly once, stopped"),
        pytest.param(False, False, True, False, id="no wrapper, killed"),
        pytest.param(False, True, False, True, id="onto our plugin"),
    ],
)
def test_takeover_misses_nothing(
    pipeline: Pipeline,
    scratch: Path,
    cleanup: ExitStack,
    exactly_once: bool,
    wrapped: bool,
    killed: bool,
    copied_slot: bool,
) -> None:
    db = pipeline.db
    db.sql(SCHEMA)
    their_slot = f"debezium_{secrets.token_hex(4)}" if copied_slot else pipeline.slot
    settings = {
        "slot.name": their_slot,
        "publication.name": "dbz_publication",
        "topic.creation.default.partitions": PARTITIONS,
        **({} if wrapped else WITHOUT_SCHEMAS),
    }
    worker = cleanup.enter_context(Connect(scratch, pipeline.brokers, exactly_once))
    connector = worker.add(db, pipeline.prefix, settings)
    connector.wait_until_streaming()
    witness = Witness(db)
    (script := scratch / "load.sql").write_text(LOAD)
    load = db.start_pgbench("-n", "-c2", "-R150", "-T600", "-f", script)
    cleanup.callback(load.kill)
    wait_for_records(pipeline, 1000)
    earlier = confirmed(db, their_slot)
    wait_until(lambda: confirmed(db, their_slot) != earlier, "Debezium to advance the slot")
    wait_for_records(pipeline, 100)

    if killed:
        worker.kill()
    else:
        connector.stop()
    wait_until(lambda: not db.slot(their_slot)["active"], "the slot to be free")
    if copied_slot:
        copy = "SELECT pg_copy_logical_replication_slot(%s, %s, false, 'walferry')"
        db.sql(copy, [their_slot, pipeline.slot])
    config = ("-c", write_config(scratch / "walferry.ini", pipeline, wrapped, copied_slot))
    assert "--adopt" in run_walferry("init", *config, expect=3).stderr
    run_walferry("init", *config, "--adopt")
    pipeline.daemons.append(Daemon(["run", *config], scratch / "walferry.log"))
    run_walferry("wait", *config)
    if not killed:
        connector.delete()
    if copied_slot:
        db.sql("SELECT pg_drop_replication_slot(%s)", [their_slot])

    wait_for_records(pipeline, 1000)
    end_load(db, load)
    run_walferry("wait", *config)

    records = list(published(pipeline.kafka, pipeline.prefix, wrapped))
    check_no_gap(witness.changes(), records)
    check_keys_stay(records, wrapped)


OUTBOX = """CREATE TABLE outbox (id bigserial PRIMARY KEY, aggregatetype text NOT NULL,
                                 aggregateid text NOT NULL, payload text)"""
# The row is gone when its transaction commits, so only the WAL has the message.
OUTBOX_LOAD = r"""
\set id random(1, 30)
BEGIN;
INSERT INTO outbox VALUES (DEFAULT, 't' || :id % 2, 'é' || :id, json_build_object('n', :id));
DELETE FROM outbox WHERE id = currval('outbox_id_seq');
COMMIT;
"""


def test_takeover_of_an_outbox_misses_nothing(
    pipeline: Pipeline, scratch: Path, cleanup: ExitStack
) -> None:
    db = pipeline.db
    db.sql(OUTBOX)
    topic = pipeline.prefix + ".public.${routedByValue}"
    settings = {
        "publication.name": "dbz_publication",
        "topic.creation.default.partitions": PARTITIONS,
        "transforms": "outbox",
        "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        "transforms.outbox.route.topic.replacement": topic,
    }
    worker = cleanup.enter_context(Connect(scratch, pipeline.brokers))
    worker.add(db, pipeline.prefix, settings).wait_until_streaming()
    witness = Witness(db)
    (script := scratch / "load.sql").write_text(OUTBOX_LOAD)
    load = db.start_pgbench("-n", "-R300", "-T600", "-f", script)
    cleanup.callback(load.kill)
    wait_for_records(pipeline, 500)
    earlier = confirmed(db, pipeline.slot)
    wait_until(lambda: confirmed(db, pipeline.slot) != earlier, "Debezium to advance the slot")
    worker.kill()
    wait_until(lambda: not db.slot(pipeline.slot)["active"], "the slot to be free")

    path = write_config(scratch / "walferry.ini", pipeline, wrapped=True, copied_slot=False)
    path.write_text(f"{path.read_text()}[outbox]\ntables = outbox\ntopic = {topic}\n")
    run_walferry("init", "-c", path, "--adopt")
    pipeline.daemons.append(Daemon(["run", "-c", path], scratch / "walferry.log"))
    wait_for_records(pipeline, 1000)
    end_load(db, load)
    run_walferry("wait", "-c", path)

    committed = [int(dict(c.values)["id"]) for c in witness.changes() if c.op == "insert"]
    ids, forms = defaultdict(list), defaultdict(lambda: defaultdict(set))
    for record in pipeline.kafka.read(*(pipeline.topic(f"t{n}") for n in (0, 1))):
        ours = len(record.headers) == 1  # Debezium adds headers that name its task.
        ids[ours].append(int(dict(record.headers)["id"] or b""))
        forms[ours][record.key].add((record.topic, record.partition, record.value))
    first = committed.index(min(ids[True]))
    assert sorted(ids[True]) == committed[first:]
    assert first > 0
    assert set(committed[:first]) <= set(ids[False])
    assert forms[True] == forms[False]
