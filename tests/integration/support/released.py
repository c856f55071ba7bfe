"""What a release promises, in the textual forms of tests/fixtures/<version>/."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2

from harness import Database, Pipeline, Record, run_walferry, state_pb2, wait_until
from harness.monitoring import Endpoint
from harness.paths import ROOT
from harness.process import run
from harness.protos import PROTO
from support.plugin_reader import Slot

FIXTURES = ROOT / "tests" / "fixtures"
FORMATS = ["protobuf", "json"]
TYPED = "typed-protobuf"
TYPED_TABLES = ("item", "kinds", "part")
SPLIT_ROWS = 1500
PRELOAD = {"shared_preload_libraries": "walferry"}

_Field = descriptor_pb2.FieldDescriptorProto

# These are the options of the first release. A later one lists its own in options.txt.
_PLUGIN_OPTIONS = {
    "proto_version": 1,
    "tables": "public.*",
    "exclude_tables": "none",
    "exclude_columns": "public.none.none",
    "operations": "insert,update,delete,truncate",
    "origins": "local",
    "exclude_origins": "none",
    "message_prefixes": "outbox",
    "notify_channels": "jobs",
    "max_row_bytes": "2kB",
}


def read_lines(path: Path) -> list[str]:
    return path.read_text().split("\n")[:-1]


def list_protos(folder: Path = PROTO) -> list[str]:
    """A line for each field, enum value and option that generated code or stored bytes rest on."""
    with tempfile.NamedTemporaryFile() as out:
        run(["protoc", f"-I{folder}", f"-o{out.name}", *sorted(folder.rglob("*.proto"))])
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    lines = []
    for file in files:
        lines.append(f"{file.name} {file.syntax} package {file.package}")
        lines += [f"{file.name} {key.name} {value}" for key, value in file.options.ListFields()]
        lines += _list_types(Path(file.name).stem, file.message_type, file.enum_type)
    return lines


def _list_types(scope: str, messages: Any, enums: Any) -> Iterator[str]:
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        for field in message.field:
            kind = field.type_name or _Field.Type.Name(field.type).removeprefix("TYPE_").lower()
            if field.label == _Field.LABEL_REPEATED:
                kind = f"repeated {kind}"
            if field.HasField("oneof_index"):
                kind += f" in {message.oneof_decl[field.oneof_index].name}"
            yield f"{name}.{field.name} = {field.number} {kind}"
        yield from _list_types(name, message.nested_type, message.enum_type)


def list_settings() -> list[str]:
    """Each of the daemon's settings with its default."""
    lines = run_walferry("config").stdout.splitlines()
    return [line.rpartition("#")[0].strip() for line in lines if " =" in line]


def list_sql(db: Database) -> list[str]:
    """The extension's functions, and the settings of a server that preloads the library."""
    db.sql("CREATE EXTENSION walferry")
    query = """
        SELECT format('function walferry.%s(%s) returns %s', proname,
                      pg_get_function_arguments(oid), pg_get_function_result(oid))
        FROM pg_proc WHERE pronamespace = 'walferry'::regnamespace
        UNION ALL
        SELECT concat_ws(' ', 'setting', name, vartype, unit) FROM pg_settings
        WHERE name ^@ 'walferry.' ORDER BY 1"""
    return [line for (line,) in db.sql(query)]


def capture_frames(db: Database, release: Path) -> list[str]:
    db.psql(release / "schema.sql")
    slot = Slot(db)
    db.psql(release / "changes.sql")
    more = (
        dict(map(str.split, read_lines(file))) if (file := release / "options.txt").exists() else {}
    )
    return [frame.SerializeToString().hex() for frame in slot.frames(**_PLUGIN_OPTIONS, **more)]


def capture_records(pipeline: Pipeline, release: Path, record_format: str) -> list[str]:
    """The records of a release's scripts, by topic and partition."""
    prefix = pipeline.prefix
    pipeline.db.psql(release / "schema.sql")
    pipeline.settings |= {
        "sink.format": record_format,
        "sink.transactions": "on",
        "source.message_prefixes": "outbox",
        "source.max_row_size": "2kB",
        "source.oversize": "omit",
    }
    pipeline.kafka.create(pipeline.topic("item"), partitions=3)
    pipeline.kafka.create(pipeline.topic("narrow"), config={"max.message.bytes": "700"})
    daemon = pipeline.start()
    pipeline.command("snapshot", "item")
    pipeline.wait()
    pipeline.db.psql(release / "changes.sql")
    pipeline.wait()
    topics = set(pipeline.topics()) - {f"{prefix}-state", f"{prefix}-requests"}
    as_text = record_format == "json"
    records = pipeline.kafka.read(*topics)
    if "OP_HEARTBEAT" in (release / "proto.txt").read_text():
        daemon.stop()
        records.append(_first_heartbeat(pipeline))
    return [record_line(record, prefix, as_text) for record in records]


def _first_heartbeat(pipeline: Pipeline) -> Record:
    """It comes after all else, since heartbeats would shift the identities of copied rows."""
    topic = f"{pipeline.prefix}-heartbeat"
    pipeline.settings["sink.heartbeat"] = "1min"
    pipeline.start()
    return wait_until(lambda: topic in pipeline.topics() and pipeline.kafka.read(topic), "a beat")[
        0
    ]


def capture_typed(pipeline: Pipeline, release: Path) -> tuple[list[str], dict[str, str]]:
    """The typed records of the tables in TYPED_TABLES, and each table's .proto file."""
    lines = capture_records(pipeline, release, TYPED)
    schemas = {table: pipeline.command("schema", table).stdout for table in TYPED_TABLES}
    topics = tuple(f".public.{table}\t" for table in TYPED_TABLES)
    return [line for line in lines if line.startswith(topics)], {
        table: text.replace(pipeline.prefix, "shop") for table, text in schemas.items()
    }


def list_metrics(pipeline: Pipeline) -> list[str]:
    """Each metric's name and type, and the names of its labels once it has a sample."""
    endpoint = Endpoint()
    pipeline.settings["http.listen"] = endpoint.address
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    pipeline.start()
    pipeline.db.sql("INSERT INTO t VALUES (1)")
    pipeline.wait()
    scrape = endpoint.wait_for(lambda page: page.by("walferry_slot_valid"), "the slot")
    labels = {f"{sample.name} has {label}" for sample in scrape.samples for label in sample.labels}
    return [*re.findall(r"^# TYPE (.*)", scrape.text, re.M), *sorted(labels)]


def record_line(record: Record, prefix: str, as_text: bool = False) -> str:
    """Topic without its prefix, partition, key and value, with tabs between. `-` is none."""
    data = (record.key, record.value)
    texts = ["-" if d is None else d.decode() if as_text else d.hex() for d in data]
    return "\t".join([record.topic.removeprefix(prefix), str(record.partition), *texts])


def parse_record(line: str, as_text: bool = False) -> Record:
    topic, partition, *texts = line.split("\t")
    key, value = (None if t == "-" else t.encode() if as_text else bytes.fromhex(t) for t in texts)
    return Record(topic, int(partition), 0, key, value)


def create_state_tables(db: Database) -> None:
    db.sql(
        """CREATE TABLE begun AS SELECT generate_series(1, 5000) AS id;
           ALTER TABLE begun ADD PRIMARY KEY (id);
           CREATE TABLE due (id int PRIMARY KEY);
           INSERT INTO due VALUES (1);
           CREATE TABLE split (id int PRIMARY KEY, note text)"""
    )


def write_split_transaction(db: Database) -> None:
    db.sql(f"INSERT INTO split SELECT n, repeat('x', 1000) FROM generate_series(1, {SPLIT_ROWS}) n")


def list_set(lines: list[str]) -> tuple[Any, list[str]]:
    """The position in the one set of a state topic, and the kind of each of its entries."""
    records = {record.key.decode(): record.value for record in map(parse_record, lines)}
    (key,) = (key for key in records if re.fullmatch(r"set/\d+", key))
    stored = state_pb2.Stored.FromString(records[key])
    pieces = (records[f"{key}/{n}"] for n in range(stored.head.first, stored.head.end))
    entries = state_pb2.SetEntries.FromString(b"".join(pieces)).entries
    kinds = [entry.key.decode().partition("/")[0] for entry in entries if entry.value]
    return state_pb2.State.FromString(stored.state).position, kinds
