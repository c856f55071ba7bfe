"""Tables and changes for the Debezium format, and a way to read its records."""

import json
from dataclasses import dataclass
from typing import Any

from harness import Database
from harness.records import Record

TYPE_SETUP = """
    CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'so so', 'glad');
    CREATE DOMAIN price AS numeric(8, 3); CREATE DOMAIN cost AS price;
    CREATE DOMAIN moment AS timestamp(3); CREATE DOMAIN tally AS int;
"""

_FLOATS = ["0", "-0", "1", "0.1", "-1.5", "0.001", "0.0001", "1234567", "1e7", "1.25e30"]
_NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
_MOMENTS = [
    "2016-11-04 11:51:30.123456",
    "1970-01-01 00:00:00",
    "1969-12-31 23:59:59.5",
    "1500-02-03 04:05:06",
    "0044-03-15 12:00:00 BC",
    "12345-01-02 03:04:05.12",
    "infinity",
    "-infinity",
]
_TIMES = ["00:00:00", "11:51:30.123789", "23:59:59.5", "24:00:00"]
_TEXTS = ["", "plain", 'q"b\\s/', "\t\n\x01\x1f\x7f\x85", "é€\u2028😀"]

# PostgreSQL's text of values, by type.
VALUES: dict[str, list[str]] = {
    "boolean": ["t", "f"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "2147483647"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "oid": ["0", "4294967295"],
    "real": [*_FLOATS, *_NOT_FINITE],
    "double precision": [*_FLOATS, "1.7976931348623157e308", "0.30000000000000004", *_NOT_FINITE],
    "numeric(10,2)": ["0", "123.45", "-123.45", "1.27", "1.28", "-1.28", "-1.29", "99999999.99"],
    "numeric(200,0)": ["4294967296", "-4294967296", "9" * 200, "-" + "9" * 200],
    "numeric": ["0", "0.00", "1.50", "100", "-0.000001", "1e40", "1234567890123456789012.5"],
    "money": ["0", "1234.56", "-1234567.89"],
    "text": _TEXTS,
    "varchar(20)": ["a"],
    "char(4)": ["ab"],
    "citext": ["Ab"],
    "bytea": ["", "\\x00ff10"],
    "bit(1)": ["0", "1"],
    "bit(12)": ["000000000000", "000000000101", "100000000001"],
    "varbit(20)": ["0", "1", "101", "0000000011", "1000000011"],
    "varbit": ["11111111", "100000000"],
    "uuid": ["00010203-0405-0607-0809-0a0b0c0d0e0f"],
    "json": ['{"a":  [1, null]}', "null"],
    "jsonb": ['{"b": "é", "a": 1.50}'],
    "xml": ["<a>b</a>"],
    "mood": ["so so"],
    "hstore": ["", "a=>1", '"q\\"x"=>NULL'],
    "ltree": ["a.b"],
    "tsvector": ["a:1 b"],
    "point": ["(1.5,-2)"],
    "inet": ["10.0.0.1", "::1/64"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "int4range": ["[1,3)", "empty"],
    "int8range": ["[1,)"],
    "numrange": ["(1.5,2.5]"],
    "daterange": ["[2020-01-01,2020-02-01)"],
    "tsrange": ["[2020-01-01 10:00,2020-02-01)"],
    "tstzrange": ["[2020-01-01 10:00+02,)"],
    "date": ["2016-11-04", "1969-12-31", "1500-02-03", "0044-03-15 BC", "infinity", "-infinity"],
    "time": _TIMES,
    "time(3)": _TIMES,
    "timetz": ["13:51:30.123789+02", "00:30:00+05:45", "23:00:00.5-03"],
    "timestamp": _MOMENTS,
    "timestamp(3)": _MOMENTS,
    "timestamptz": [m if "inf" in m else f"{m} UTC" for m in _MOMENTS],
    "timestamptz(0)": ["2016-11-04 11:51:30+02"],
    "timestamptz(3)": ["2016-11-04 11:51:30.1+02"],
    "interval": ["0", "1 year 2 mons 3 days 04:05:06.78", "-1 mons +2 days -00:00:01.000001"],
    "interval day to second(2)": ["3 days 00:00:01.25"],
    "cost": ["1.5"],
    "moment": ["2016-11-04 11:51:30.123"],
    "tally": ["7"],
    "boolean[]": ["{t,NULL}"],
    "smallint[]": ["{1}"],
    "integer[]": ["{}", "{1,NULL,3}"],
    "bigint[]": ["{9223372036854775807}"],
    "real[]": ["{1.5}"],
    "double precision[]": ["{1,0.1}"],
    "numeric(10,2)[]": ["{1.5,NULL}"],
    "numeric[]": ["{1.5,100}"],
    "text[]": ['{"a b",NULL,""}'],
    "varchar(5)[]": ["{a}"],
    "bytea[]": ['{"\\\\x00ff"}'],
    "uuid[]": ["{00010203-0405-0607-0809-0a0b0c0d0e0f}"],
    "jsonb[]": ['{"{\\"a\\": 1}"}'],
    "mood[]": ["{sad,glad}"],
    "inet[]": ["{10.0.0.1}"],
    "int4range[]": ['{"[1,3)"}'],
    "date[]": ["{2016-11-04}"],
    "time[]": ["{11:51:30.123789}"],
    "timetz[]": ["{13:51:30.123789+02}"],
    "timestamp[]": ['{"2016-11-04 11:51:30.123456"}'],
    "timestamptz[]": ['{"2016-11-04 11:51:30.123456+00"}'],
}

# A key's columns, and the values of its rows.
KEYS: dict[str, tuple[str, list[str]]] = {
    "k_serial": ("id serial PRIMARY KEY", ["DEFAULT"]),
    "k_bigserial": ("id bigserial PRIMARY KEY", ["DEFAULT"]),
    "k_identity": ("id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY", ["DEFAULT"]),
    "k_bigint": ("id bigint PRIMARY KEY", ["9223372036854775807"]),
    "k_uuid": (
        "id uuid DEFAULT gen_random_uuid() PRIMARY KEY",
        ["'00010203-0405-0607-0809-0a0b0c0d0e0f'"],
    ),
    "k_text": ("id text PRIMARY KEY", [f"'{text}'" for text in _TEXTS]),
    "k_composite": (
        "a int, b varchar(9) DEFAULT 'x', c date, PRIMARY KEY (c, a, b)",
        ["1, 'b', '2020-01-02'"],
    ),
    "k_numeric": ("id numeric(10,2) PRIMARY KEY", ["1.5"]),
    "k_moment": ("id timestamptz DEFAULT now() PRIMARY KEY", ["'2020-01-02 03:04:05.6+00'"]),
    "k_float": ("id float8 PRIMARY KEY", ["1", "1e10"]),
    "k_enum": ("id mood PRIMARY KEY", ["'sad'"]),
}

DEFAULTS = """
    a int NOT NULL DEFAULT -5, b text NOT NULL DEFAULT 'x', c boolean NOT NULL DEFAULT true,
    d numeric(5,2) NOT NULL DEFAULT 1.5, e timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP,
    f jsonb NOT NULL DEFAULT '[]', g mood NOT NULL DEFAULT 'glad', h float8 NOT NULL DEFAULT 2,
    i date NOT NULL DEFAULT '2020-01-02', j int[] NOT NULL DEFAULT '{}',
    k interval NOT NULL DEFAULT '1 day', l bigint NOT NULL DEFAULT 1 + 1,
    m timestamptz NOT NULL DEFAULT '2020-01-02 03:04:05+00', n text DEFAULT NULL
"""

TOASTED = ["text", "bytea", "jsonb", "hstore", "text[]", "integer[]", "bigint[]", "uuid[]"]


def create_type_tables(db: Database) -> None:
    """`nullable` and `required` have a column of each type, named after it."""
    db.sql(TYPE_SETUP)
    for table, constraint in (("nullable", ""), ("required", "NOT NULL")):
        columns = ", ".join(f'"{name}" {name} {constraint}' for name in VALUES)
        db.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})")


def fill_type_tables(db: Database, first_id: int) -> None:
    insert = "INSERT INTO {} VALUES (%s" + ", %s" * len(VALUES) + ")"
    for row in range(max(map(len, VALUES.values())) + 1):
        values = [texts[row] if row < len(texts) else None for texts in VALUES.values()]
        db.sql(insert.format("nullable"), [first_id + row, *values])
    db.sql(insert.format("required"), [first_id, *(texts[0] for texts in VALUES.values())])


@dataclass(frozen=True)
class Number:
    """A JSON number with a fraction or an exponent, compared by its spelling."""

    text: str


def parse(document: bytes | None) -> Any:
    return None if document is None else json.loads(document, parse_float=Number)


def payload(record: Record) -> Any:
    value = parse(record.value)
    return value["payload"] if value and "schema" in value else value


def create_tables(db: Database) -> None:
    create_type_tables(db)
    for table, (columns, _) in KEYS.items():
        db.sql(f"CREATE TABLE {table} ({columns})")
    toasted = ", ".join(f'"{name}" {name}' for name in TOASTED)
    db.sql(f"""
        CREATE TABLE defaults (id int PRIMARY KEY, {DEFAULTS});
        CREATE TABLE toasted (id int PRIMARY KEY, n int, {toasted});
        CREATE TABLE whole (id int PRIMARY KEY, note text);
        CREATE TABLE keyless (n int, note text);
        CREATE TABLE indexed (id int NOT NULL UNIQUE, note text);
        ALTER TABLE whole REPLICA IDENTITY FULL;
        ALTER TABLE keyless REPLICA IDENTITY FULL;
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key;
        CREATE TABLE "odd é-😀$" ("the é" int PRIMARY KEY);
        CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF parted FOR VALUES FROM (10) TO (20);
        CREATE TABLE garbled (id int PRIMARY KEY, fallback int DEFAULT 3, grid int[], bounds int[],
                              n numeric(5,2), v numeric, late timestamptz,
                              late3 timestamp(3), span interval)""")
    for name in TOASTED:
        db.sql(f'ALTER TABLE toasted ALTER "{name}" SET STORAGE EXTERNAL')
    fill_type_tables(db, 0)


def make_changes(db: Database) -> None:
    fill_type_tables(db, 100)
    for table, (_, rows) in KEYS.items():
        db.sql(f"INSERT INTO {table} VALUES {', '.join(f'({row})' for row in rows)}")
        db.sql(f"DELETE FROM {table}")
    db.psql("""
        DELETE FROM required WHERE id = 100; DELETE FROM nullable WHERE id = 100;
        INSERT INTO defaults (id) VALUES (1); DELETE FROM defaults;
        INSERT INTO toasted SELECT 1, 1, t, t::bytea, to_jsonb(t), hstore('k', t), ARRAY[t], a, a,
            array_fill(gen_random_uuid(), '{300}')
            FROM repeat('x', 4000) AS t, array_fill(7, '{1000}') AS a;
        UPDATE toasted SET n = 2;
        BEGIN;
        INSERT INTO whole VALUES (1, 'a'); UPDATE whole SET note = 'b'; UPDATE whole SET id = 2;
        INSERT INTO indexed VALUES (1, 'a'); UPDATE indexed SET note = 'b';
        UPDATE indexed SET id = 2; DELETE FROM whole;
        COMMIT;
        INSERT INTO keyless VALUES (1, 'a'); UPDATE keyless SET n = 2; DELETE FROM keyless;
        INSERT INTO k_text VALUES ('a'); UPDATE k_text SET id = 'b"é';
        INSERT INTO k_composite VALUES (1, 'b', '2020-01-02'); UPDATE k_composite SET a = 2;
        INSERT INTO k_numeric VALUES (1.5); UPDATE k_numeric SET id = 2.5;
        INSERT INTO "odd é-😀$" VALUES (1);
        INSERT INTO parted VALUES (1), (11); UPDATE parted SET id = 12 WHERE id = 1;
        TRUNCATE parted, whole;
        BEGIN; SELECT pg_logical_emit_message(true, 'box', 'in');
        INSERT INTO low VALUES (2); COMMIT;
        SELECT pg_logical_emit_message(false, 'box', '\\x00ff'::bytea);
        INSERT INTO garbled VALUES (1, NULL, '{{1,2},{3,4}}', '[0:1]={1,2}', 'NaN', 'NaN',
                                    '294276-02-29 01:00:00.5+00', '294276-12-31 23:59:59.999',
                                    '178000000 years');""")
