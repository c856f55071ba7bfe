"""Writes valid inputs for each fuzz target to FOLDER/<target>/. Usage: seeds.py FOLDER"""

import json
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import event_pb2, state_pb2, stream_pb2

SEPARATOR = b"\xff|next|"  # as in fuzz.c

SCALARS: list[dict[str, Any]] = [
    {"null": True},
    {"boolean": True},
    {"integer": -(2**63)},
    {"float4": 1.5e-7},
    {"float8": 0.1},
    {"float8": float("-inf")},
    {"numeric": "12.50"},
    {"text": 'a "b",\\ {é\U0001f600}\n\x85'},
    {"bytea": b"\x00\xff"},
    {"uuid": bytes(range(16))},
    {"json": '{"a": 1}'},
    {"date": -800_000},
    {"timestamp": 1_767_323_045_678_901},
    {"timestamptz": -1},
    {"time": 86_400_000_000},
    {"timetz": {"micros": 1, "utc_offset": -3723}},
    {"interval": {"months": -13, "days": 2, "micros": 3_600_000_001}},
    {"literal": "(1,2)"},
    {"raw_text": b"\xe9"},
]
ARRAYS = [
    {"array": {"dimensions": [{"length": 1, "lower_bound": bound}] * 2, "elements": [element]}}
    for element in SCALARS
    for bound in (1, -2)
]
VALUES = [*SCALARS, *ARRAYS, {"array": {}}, {"unchanged": True}, {"omitted": True}]
COLUMNS = [{"name": "id", "type": "integer", "not_null": True}, {"name": "v", "type": "text"}]
NONE = 2**32 - 1
# Debezium's format goes by a column's type and modifier, and parses these texts. fuzz.c takes the
# modifier from the table's id, and makes an array of a generated column.
TYPED: list[tuple[str, int, dict[str, Any]]] = [
    ("numeric", (10 << 16 | 2) + 4, {"numeric": "-12.50"}),
    ("numeric", (300 << 16 | 2046) + 4, {"numeric": "9" * 200 + "00"}),
    ("numeric", NONE, {"numeric": "NaN"}),
    ("numeric", NONE, {"numeric": "0.0100"}),
    ("money", NONE, {"literal": "-$1,234.56"}),
    ("varbit", 9, {"literal": "100000001"}),
    ("point", NONE, {"literal": "(1.5,-2)"}),
    ("hstore", NONE, {"literal": '"a\\""=>"b", "c"=>NULL'}),
    ("date", NONE, {"literal": "-infinity"}),
    ("timestamp", 3, {"literal": "294276-01-01 00:00:00.5"}),
    ("timestamptz", NONE, {"literal": "294276-01-01 00:00:00+00"}),
    ("timestamptz", 2, {"timestamptz": -1}),
    ("timetz", NONE, {"timetz": {"micros": 1, "utc_offset": 3723}}),
    ("interval", NONE, {"interval": {"months": 2**31 - 1}}),
    ("float8", NONE, {"float8": 1e-7}),
    ("text", NONE, {"text": "\x1f\x85\U0001f600"}),
    ("bool[]", NONE, ARRAYS[2]),
    ("int4[]", NONE, {"unchanged": True}),
]
ID_DETAILS = {"number": 1, "type_id": 23, "base_id": 23, "base_modifier": -1, "base_name": "int4"}
# A column's details, its type and a value of it.
DETAILED: list[tuple[dict[str, Any], str, dict[str, Any]]] = [
    (
        {"base_id": 1700, "base_modifier": 655366, "default_expression": "'-1.5'::numeric"},
        "public.price",
        {"numeric": "12.50"},
    ),
    (
        {"base_id": 16400, "base_name": "mood", "is_enum": True, "labels": ["sad", "a,b"]},
        "public.mood",
        {"literal": "sad"},
    ),
    ({"base_id": 16, "base_name": "bool", "is_array": True}, "boolean[]", ARRAYS[2]),
]
NOTIFICATION = {"channel": "jobs", "payload": {"text": "42"}, "pid": 7}
MESSAGE = {"prefix": "p", "content": b"\x00hello", "transactional": True}
LARGE = {"topic": "p-large", "offset": 1, "pieces": 2, "size": 3, "crc32": 4}


def frames() -> Iterator[list[bytes]]:
    def row(key: int, value: dict[str, Any]) -> dict[str, Any]:
        return {"values": [{"integer": key}, value]}

    table = {"id": 1, "schema": "public", "name": "t", "columns": COLUMNS, "key": [0]}
    leaf = {**table, "id": 2, "leaf_schema": "public", "leaf_name": "t1", "key": []}
    begin = {"commit_lsn": 0x16B3748, "xid": 741, "commit_time": 10**15, "origin": "o"}
    first = stream_pb2.Frame(begin=begin, entries=[{"table": table}, {"table": leaf}])
    entries = [
        *({"insert": {"table_id": 1, "after": row(1, value)}} for value in VALUES),
        {"insert": {"table_id": 2, "after": row(1, {"omitted": True}), "oversize": True}},
        {"update": {"table_id": 1, "before": row(1, {}), "after": row(2, {"text": "b"})}},
        {"delete": {"table_id": 1, "before": row(2, {})}},
        {"truncate": {"table_ids": [1, 2]}},
        {"forget": 1},
        {"rewrite": 2},
        {"notification": NOTIFICATION},
        {"message": MESSAGE},
        {"rejected": "too long"},
    ]
    for entry in entries:
        last = stream_pb2.Frame(entries=[{"ordinal": 1, **entry}], commit={"changes": 2})
        yield [first.SerializeToString(), last.SerializeToString()]
    for name, modifier, value in TYPED:
        column = {"name": "'1'", "type": name.removesuffix("[]"), "generated": name.endswith("[]")}
        typed = {**table, "id": modifier, "columns": [COLUMNS[0], column], "key": [1]}
        update = {"table_id": modifier, "before": row(1, {"text": ""}), "after": row(1, value)}
        entries = [{"table": typed}, {"ordinal": 1, "update": update}]
        frame = stream_pb2.Frame(begin=begin, entries=entries, commit={"changes": 2})
        yield [frame.SerializeToString()]
    for details, name, value in DETAILED:
        columns = [COLUMNS[0], {"name": "v", "type": name}]
        detailed = {**table, "columns": columns, "details": [ID_DETAILS, {"number": 3, **details}]}
        insert = {"table_id": 1, "after": row(1, value)}
        entries = [{"table": detailed}, {"ordinal": 1, "insert": insert}]
        frame = stream_pb2.Frame(begin=begin, entries=entries, commit={"changes": 2})
        yield [frame.SerializeToString()]


def pgoutput() -> Iterator[list[bytes]]:
    def relation(table: int, identity: bytes = b"d", kind: int = 25) -> bytes:
        columns = [(1, b"id", 23), (0, b"x", 25), (0, b"v", kind)]
        described = (
            bytes([key]) + name + struct.pack(">xIi", oid, -1) for key, name, oid in columns
        )
        return (
            struct.pack(">cI", b"R", table)
            + b"public\0t\0"
            + identity
            + b"\0\3"
            + b"".join(described)
        )

    def row(mark: bytes, key: bytes, value: bytes) -> bytes:
        """A value of "n" is NULL, and one of "u" is unchanged."""
        cells = (
            c if c in (b"n", b"u") else struct.pack(">cI", b"t", len(c)) + c
            for c in (key, b"n", value)
        )
        return mark + b"\0\3" + b"".join(cells)

    def change(kind: bytes, table: int, *rows: bytes) -> bytes:
        return struct.pack(">cI", kind, table) + b"".join(rows)

    def message(flags: int, prefix: bytes, content: bytes) -> bytes:
        return (
            struct.pack(">cBQ", b"M", flags, 99)
            + prefix
            + struct.pack(">xI", len(content))
            + content
        )

    begin = struct.pack(">cQQI", b"B", 100, 10**15, 741)
    commit = struct.pack(">cBQQQ", b"C", 0, 100, 148, 10**15)
    for table in (0, 1, 2, 4, 8, 16):  # see fuzz_pgoutput.c
        for identity, old in [(b"d", b"K"), (b"f", b"O")]:
            yield [
                begin,
                relation(table, identity),
                change(b"U", table, row(old, b"1", b"n"), row(b"N", b"2", b"u")),
                relation(table, identity),
                change(b"D", table, row(old, b"2", b"x" * 300)),
                struct.pack(">cIBI", b"T", 1, 0, table),
                commit,
            ]
    values = {16: b"t", 17: b"\\x00ff", 114: b"{}", 701: b"1e-7", 1700: b"1.50", 600: b"(1,2)"}
    values |= {1184: b"2026-01-02 03:04:05.6+00", 0x10017: b"{{1},{NULL}}", 0x20019: b"\xe9"}
    for kind, value in values.items():
        described = [struct.pack(">cI", b"Y", kind) + b"\0int4\0", relation(0, kind=kind)]
        yield [begin, *described, change(b"I", 0, row(b"N", b"1", value)), commit]
    notice = message(1, b"walferry", struct.pack(">BBI", 1, 4, 9120) + b"jobs\x0042")
    yield [message(0, b"p", b"a"), begin, struct.pack(">cQ", b"O", 1) + b"o\0", notice, commit]


def record() -> Iterator[list[bytes]]:
    def event(op: str, **fields: Any) -> bytes:
        identity = {"epoch": 1, "commit_lsn": 0x16B3748, "ordinal": 2, "part": 1, "xid": 741}
        return event_pb2.Event(op=f"OP_{op}", **identity, **fields).SerializeToString()

    table = {"schema": "public", "table": "t"}
    key = [{"name": "id", "value": {"integer": 1}}]
    for value in VALUES:
        yield [event("UPDATE", **table, key=key, before=key, after=[{"name": "v", "value": value}])]
    yield [event("DELETE", **table, new_key=key), event("INSERT", **table, old_key=key)]
    yield [event("TRUNCATE_PARTITION", **table, leaf_schema="s", leaf_table="t1", origin="o")]
    yield [event("NOTIFY", notification=NOTIFICATION), event("MESSAGE", message=MESSAGE)]
    yield [event("SCHEMA", **table, table_schema={"columns": COLUMNS, "key": ["id"]})]
    yield [event("COMMIT", transaction={"events": 1, "tables": [{**table, "events": 1}]})]
    yield [event("LARGE", large=LARGE), event("PIECE", piece={"index": 1, "data": b"abcd"})]
    for view in [
        {"op": "insert", **table, "after": {"id": 1, "v": ["é", None, 1.5]}},
        {"op": "large", **LARGE},
        {"op": "piece", "index": 1, "data": "YWJjZA=="},
    ]:
        yield [json.dumps(view).encode()]


def state() -> Iterator[list[bytes]]:
    def stored(content: bytes, version: int = 1) -> bytes:
        envelope = state_pb2.Stored(version=version, state=content, crc32=zlib.crc32(content))
        return envelope.SerializeToString()

    def content(**fields: Any) -> bytes:
        return state_pb2.State(**fields).SerializeToString()

    position = {"system_id": 7, "database": "d", "slot": "s", "lsn": 9, "table_count": 1}
    position |= {"split": {"commit_lsn": 10, "next_ordinal": 2}, "owner": {"id": 1, "name": "o"}}
    tables = [{"id": 5, "schema_hash": 6}]
    entry = {"key": b"table/5", "value": stored(content(tables=tables))}
    entries = state_pb2.SetEntries(entries=[entry]).SerializeToString()
    head = (
        stored(content(position=position)) + state_pb2.Stored(head={"end": 2}).SerializeToString()
    )
    ended = state_pb2.Stored(head={"is_transactional": True}).SerializeToString()
    yield [b"set/3/0", entries[:9], b"set/3/1", entries[9:], b"set/3", head, b"set/8", ended]
    # Bare as well as stored, since fuzz_state.c adds the checksum to what it has mutated.
    for wrap in (bytes, stored):
        topic = [b"table/5", wrap(content(tables=tables))]
        topic += [b"position", wrap(content(position=position))]
        yield topic
        yield [*topic, b"table/5", b"", b"position", b""]
        yield [b"", wrap(content(position=position, tables=tables))]
        yield [b"position", wrap(content(position={"epoch": 2, "dropped": True}))]
    numbering = {"name": "t", "origin": 7, "fields": [{"number": 1, "names": [{"name": "id"}]}]}
    fields = [b"fields/t", stored(content(numberings=[numbering]))]
    yield [
        *fields,
        b"position",
        stored(content(position={"dropped": True, "numbering_count": 1})),
        b"fields/t",
        b"",
    ]
    yield [b"position", stored(content(position=position), version=2)]


def server() -> Iterator[list[bytes]]:
    yield [struct.pack(">cQQQ", b"w", 1, 2, 3) + b"frame"]
    yield [struct.pack(">cQQ?", b"k", 1, 2, True)]
    yield [b"1\t0/3000000\tno recovery target specified\n\n# note\n3\tA/5000A28\tpromoted\n"]
    yield [b'FIRST 2 (a, "b""c", WalFerry)']
    yield [b'"walferry", *']


def notification() -> Iterator[list[bytes]]:
    for flags in range(8):
        yield [struct.pack(">BBI", 1, flags, 9120) + b"jobs\x0042"]
    yield [struct.pack(">BBI", 1, 0, 0) + b"c" * 252 + b"\0"]


def text() -> Iterator[list[bytes]]:
    samples = [  # in the order of the types in fuzz_text.c
        "t",
        "\\x00ff",
        "-9223372036854775808",
        'a\t"é"\n',
        '{"a": 1}',
        "1e-45",
        "-Infinity",
        "4714-11-24 BC",
        "24:00:00",
        "294247-01-10 04:00:54.775807",
        "0044-03-15 12:00:00.5+00 BC",
        "-1 years -2 mons +3 days -2562047788:00:54.775808",
        "01:02:03.4-15:59:59",
        "12.50",
        "00010203-0405-0607-0809-0a0b0c0d0e0f",
        "(1,2)",
    ]
    escapes = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n"})
    for kind, sample in enumerate(samples):
        element = '"' + sample.replace("\\", "\\\\").replace('"', '\\"') + '"'
        array = "[0:1][1:1]={{" + element + "},{NULL}}"
        for choice, value in [(kind, sample), (kind | 0x20, array)]:
            line = f"key\t{value.translate(escapes)}\n"
            yield [bytes([choice]) + value.encode(), line.encode(), b"key\t\\N\n"]


def schema() -> Iterator[list[bytes]]:
    def record(name: str, **types: Any) -> dict[str, Any]:
        fields = [{"name": field, "type": kind} for field, kind in types.items()]
        return {"type": "record", "name": name, "namespace": "a", "fields": fields}

    row = record(
        "Value",
        text="string",
        real=["float", "null"],
        list={"type": "array", "items": ["null", "long"]},
        pairs={"type": "map", "values": "boolean"},
        mood={"type": "enum", "name": "Mood", "symbols": ["sad"]},
        pair={"type": "fixed", "name": "Pair", "size": 2},
    )
    envelope = record("Envelope", before=["null", row], after=["null", "Value"], source=record("S"))
    datum = b"\x02a\x00\x00\x00\xc0\x3f\x03\x06\x00\x02\x05\x00\x02\x02k\x01\x00\x00xy"
    yield [json.dumps(envelope).encode(), bytes(5) + b"\x00\x02" + datum]
    yield [json.dumps(record("Key", id="bytes")).encode(), bytes(5) + b'\x00,"__walferry_1":"NaN"']

    def field(number: int, content: bytes) -> bytes:
        tag = number << 3 | 2
        return (
            bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7])
            + bytes([len(content)])
            + content
        )

    proto = b"""// a comment
        message Row { reserved 9, 10; optional sint64 id = 1;
        optional string a = 2 [deprecated = true];
        optional .google.protobuf.Timestamp at = 3; optional FloatList b = 4;
        optional TimestampList c = 5; optional bytes d = 6; }"""
    moment = b"\x08\x01\x10\xe8\x07"
    after = b"\x08\x02" + field(2, b"a") + field(3, moment) + field(4, field(1, bytes(8)))
    marks = field(1, b"\x06") + field(4, b"\x08\x05" + field(2, b"{NULL}"))
    event = b"\x08\x01\x68\x01" + field(15, after + field(5, field(1, moment))) + field(27, marks)
    yield [
        proto,
        event,
        bytes(6) + event + field(23, field(1, b"large")),
        b"\x08\x02" + field(2, b"a"),
    ]
    yield [b"message Row { optional string \xa9 = 1; }"]


def main(folder: Path) -> None:
    for target in (frames, notification, pgoutput, record, schema, state, server, text):
        (folder / target.__name__).mkdir(parents=True)
        for number, parts in enumerate(target()):
            (folder / target.__name__ / str(number)).write_bytes(SEPARATOR.join(parts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
