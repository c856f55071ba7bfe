"""Today's build keeps what each release in tests/fixtures promised. Additions pass."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import pytest
from google.protobuf.json_format import MessageToDict

from harness import Pipeline, Record, event_pb2, json_lines, run_walferry, state_pb2, stream_pb2
from harness.protos import PROTO
from harness.typed import Proto, breaches
from support import released
from support.recovery import lsn
from support.released import parse_record, read_lines


def releases_with(name: str) -> pytest.MarkDecorator:
    folders = sorted(file.parent for file in released.FIXTURES.glob(f"*/{name}"))
    assert folders
    return pytest.mark.parametrize("release", folders, ids=lambda folder: folder.name)


@pytest.fixture(params=sorted(released.FIXTURES.iterdir()), ids=lambda folder: folder.name)
def release(request) -> Path:
    return request.param


# These differ from run to run, so only their presence and JSON type are compared.
VOLATILE = {"commit_lsn", "commit_time", "xid", "pid"}
VOLATILE_IN_LARGE = {"topic", "size", "crc32", "data"}
OIDS = {"id", "table_id", "table_ids", "root_id", "forget", "rewrite"}


def missing(fixture: Path, today: list[str]) -> list[str]:
    return [line for line in read_lines(fixture) if line not in today]


def member_names(tree: Any) -> set[str]:
    if isinstance(tree, dict):
        return set(tree) | member_names(list(tree.values()))
    return set().union(*map(member_names, tree)) if isinstance(tree, list) else set()


def comparable(tree: Any, known: set[str], volatile: set[str]) -> Any:
    """The tree without the members that were added after the release."""
    if isinstance(tree, list):
        return [comparable(item, known, volatile) for item in tree]
    if not isinstance(tree, dict):
        return (type(tree), tree)  # Python takes 1, 1.0 and true for equal
    return {
        name: type(item) if name in volatile else comparable(item, known, volatile)
        for name, item in tree.items()
        if name in known
    }


def assert_compatible(old: list[Any], new: list[Any], volatile: set[str]) -> None:
    known = member_names(old)
    assert old
    assert comparable(new, known, volatile) == comparable(old, known, volatile)


def as_tree(message: Any) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)


def record_tree(line: str, record_format: str) -> list[Any]:
    """The key is compared byte for byte, except a piece's, which holds its identity."""
    record = parse_record(line, as_text=record_format == "json")
    key = None if record.topic == "-large" else record.key
    if record.is_tombstone:
        return [record.topic, record.partition, key, None]
    value = json.loads(record.value) if record_format == "json" else as_tree(record.event)
    return [record.topic, record.partition, key, value]


def produce(pipeline: Pipeline, records: list[Record], config: dict[str, str]) -> None:
    for topic in {record.topic for record in records}:
        partitions = max(record.partition for record in records if record.topic == topic) + 1
        pipeline.kafka.create(pipeline.prefix + topic, partitions, config)
    producer = pipeline.kafka.producer()
    for r in records:
        producer.produce(pipeline.prefix + r.topic, r.value, r.key, partition=r.partition)
    assert producer.flush(60) == 0


def test_proto_files(release):
    assert not missing(release / "proto.txt", released.list_protos())


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("string origin = 12;", "", True),
        ("string origin = 12;", "string origin = 99;", True),
        ("string origin = 12;", "bytes origin = 12;", True),
        ("string origin = 12;", "repeated string origin = 12;", True),
        ("OP_PIECE = 15;", "OP_PIECE = 99;", True),
        ("OP_PIECE = 15;", "OP_PIECE = 15; OP_LATER = 99;", False),
        ("string origin = 12;", "string origin = 12; string later = 99;", False),
    ],
)
def test_the_listing_tells_a_break_from_an_addition(release, tmp_path, old, new, breaks):
    folder = shutil.copytree(PROTO, tmp_path / "proto")
    file = folder / "walferry" / "v1" / "event.proto"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    assert bool(missing(release / "proto.txt", released.list_protos(folder))) == breaks


def test_no_kind_of_value_is_added(release):
    """Readers could not skip one."""

    def kinds(lines: list[str]) -> list[str]:
        return [line for line in lines if line.startswith("event.Value.")]

    assert kinds(released.list_protos()) == kinds(read_lines(release / "proto.txt"))


def test_settings_and_their_defaults(release):
    assert not missing(release / "settings.txt", released.list_settings())


def test_sql_functions_and_server_settings(release, new_postgres):
    assert not missing(release / "sql.txt", released.list_sql(new_postgres(released.PRELOAD).admin))


def test_commands_and_exit_codes(release, db, scratch):
    places = {"dsn": db.dsn, "absent": scratch / "absent", "damaged": scratch / "damaged"}
    places["damaged"].write_text("not a state")
    for code, *words in map(str.split, read_lines(release / "exits.txt")):
        run_walferry(*(word.format(**places) for word in words), expect=int(code))


def test_frames(release, db):
    old, new = (
        [as_tree(stream_pb2.Frame.FromString(bytes.fromhex(line))) for line in lines]
        for lines in (read_lines(release / "frames.hex"), released.capture_frames(db, release))
    )
    assert_compatible(old, new, VOLATILE | OIDS)


@pytest.mark.parametrize("record_format", released.FORMATS)
def test_records_are_written_alike(release, pipeline, record_format):
    old = read_lines(release / f"records-{record_format}.tsv")
    new = released.capture_records(pipeline, release, record_format)
    old, new = ([record_tree(line, record_format) for line in lines] for lines in (old, new))
    assert_compatible(old, new, VOLATILE | VOLATILE_IN_LARGE)


@releases_with(f"records-{released.TYPED}.tsv")
def test_typed_records_are_read_by_the_released_schemas(release, pipeline):
    old = read_lines(release / f"records-{released.TYPED}.tsv")
    new, schemas = released.capture_typed(pipeline, release)
    protos = {table: Proto((release / f"typed-{table}.txt").read_text()) for table in schemas}

    def tree(line: str) -> list[Any]:
        record = parse_record(line)
        proto = protos[record.topic.removeprefix(".public.")]
        value = None if record.is_tombstone else as_tree(proto.read(record.value))
        return [record.topic, record.partition, record.key, value]

    assert [breaches(protos[table], Proto(text)) for table, text in schemas.items()] == [[]] * 3
    assert_compatible([tree(line) for line in old], [tree(line) for line in new], VOLATILE)


@releases_with("metrics.txt")
def test_metrics(release, pipeline):
    assert not missing(release / "metrics.txt", released.list_metrics(pipeline))


def test_records_hold_every_op(release):
    lines = read_lines(release / "proto.txt")
    numbers = {int(line.split()[-1]) for line in lines if line.startswith("event.Op.")} - {0}
    ops = {event_pb2.Op.Name(number).removeprefix("OP_").lower() for number in numbers}
    records = map(parse_record, read_lines(release / "records-protobuf.tsv"))
    assert {record.op for record in records} == ops | {"tombstone"}


def test_tail_shows_old_protobuf_records_as_their_json(release, pipeline):
    """A stub names the topic of its pieces, which is gone, so the large record is left out."""

    def rows(record_format: str) -> list[Record]:
        lines = read_lines(release / f"records-{record_format}.tsv")
        records = [parse_record(line, record_format == "json") for line in lines]
        return [r for r in records if r.topic not in ("-large", ".public.narrow")]

    def ordered(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """One copy of each, since `tail` prints one of those that go to every partition."""
        by_identity = {(e["ordinal"], e.get("part", 0), e["op"], e.get("table")): e for e in events}
        return [by_identity[identity] for identity in sorted(by_identity, key=str)]

    records = rows("protobuf")
    produce(pipeline, records, {})
    shown = pipeline.tail()
    for suffix in {"-schemas", "-transactions", "-heartbeat"} & {r.topic for r in records}:
        shown += pipeline.tail("--topic", pipeline.prefix + suffix)
    written = [json.loads(record.value) for record in rows("json") if record.value]
    assert_compatible(ordered(written), ordered(shown), VOLATILE)


class OldState:
    """A release's state. Moving it changes only what names the server, its WAL and its tables."""

    def __init__(self, release: Path, place: str) -> None:
        lines = read_lines(release / f"state-{place}.hex")
        records = [parse_record(x if place == "topic" else f"\t0\t-\t{x}") for x in lines]
        records = [record for record in records if record.key != b"spans"]
        self.keys = [record.key for record in records]
        self.values = [state_pb2.Stored.FromString(record.value) for record in records]
        self.states = [state_pb2.State.FromString(stored.state) for stored in self.values]
        (self.position,) = (s.position for s in self.states if s.HasField("position"))
        self.tables = sorted((t for s in self.states for t in s.tables), key=lambda t: t.id)

    def move_to(self, pipeline: Pipeline) -> None:
        db, position = pipeline.db, self.position
        position.system_id = db.value("SELECT system_identifier FROM pg_control_system()")
        position.database_oid = db.slot(pipeline.slot)["datoid"]
        position.slot = pipeline.slot
        position.lsn = lsn(db.slot(pipeline.slot)["confirmed_flush_lsn"])
        position.ClearField("landmark")
        for table, name in zip(self.tables, ("begun", "due", "split"), strict=True):
            table.id = db.value("SELECT %s::regclass::oid", [name])
        peek = "SELECT data FROM pg_logical_slot_peek_binary_changes(%s, NULL, NULL) LIMIT 1"
        first = stream_pb2.Frame.FromString(db.value(peek, [pipeline.slot]))
        position.split.commit_lsn = first.begin.commit_lsn

    def records(self) -> list[Record]:
        records = []
        for key, stored, state in zip(self.keys, self.values, self.states, strict=True):
            stored.state = state.SerializeToString()
            stored.crc32 = zlib.crc32(stored.state)
            if state.tables and not state.HasField("position"):
                key = f"table/{state.tables[0].id}".encode()
            records.append(Record("-state", 0, 0, key, stored.SerializeToString()))
        return records


def store(pipeline: Pipeline, records: list[Record], place: str, file: Path) -> list[str | Path]:
    """Returns the flags that select the state."""
    if place == "topic":
        produce(pipeline, records, {"cleanup.policy": "compact"})
        return []
    file.write_bytes(records[0].value)
    return ["--stdout", "--state-file", file]


@pytest.mark.parametrize("place", ["topic", "file"])
def test_old_state_is_read_as_it_is(release, pipeline, scratch, place):
    lines = read_lines(release / f"state-{place}.hex")
    records = [parse_record(x if place == "topic" else f"\t0\t-\t{x}") for x in lines]
    flags = store(pipeline, records, place, scratch / "state")
    shown = json.loads(pipeline.command("position show", "--json", *flags).stdout)
    old = OldState(release, place).position
    assert shown["state"] == "present"
    assert (lsn(shown["lsn"]), shown["slot"]) == (old.lsn, old.slot)
    assert lsn(shown["split_commit_lsn"]) == old.split.commit_lsn
    assert shown["split_next_ordinal"] == old.split.next_ordinal


@releases_with("state-set.hex")
def test_old_state_without_transactions_is_read_whole(release, pipeline):
    """The daemon calls a state damaged unless it has read all the records that it counts."""
    lines = read_lines(release / "state-set.hex")
    produce(pipeline, [parse_record(line) for line in lines], {"cleanup.policy": "compact"})
    shown = json.loads(pipeline.command("position show", "--json").stdout)
    old, _ = released.list_set(lines)
    assert (shown["state"], lsn(shown["lsn"]), shown["slot"]) == ("present", old.lsn, old.slot)


@pytest.mark.parametrize("place", ["topic", "file"])
def test_old_state_is_resumed(release, pipeline, db, scratch, place):
    """The begun copy starts again, as after a rewrite, since today's table has another file."""
    released.create_state_tables(db)
    db.create_slot(pipeline.slot)
    released.write_split_transaction(db)
    old = OldState(release, place)
    old.move_to(pipeline)
    flags = store(pipeline, old.records(), place, scratch / "state")
    pipeline.settings["snapshot.mode"] = "initial"
    daemon = pipeline.start(*flags)
    pipeline.command("wait", "--timeout", "60", *flags)
    daemon.stop()

    events = json_lines(daemon.output) if flags else pipeline.tail()

    def ids(op: str, table: str) -> list[int]:
        return [e["after"]["id"] for e in events if (e["op"], e["table"]) == (op, table)]

    first = old.position.split.next_ordinal + 1
    assert first > 1
    assert ids("insert", "split") == list(range(first, released.SPLIT_ROWS + 1))
    assert ids("read", "due") == [1]
    assert ids("read", "begun") == list(range(1, 5001))
