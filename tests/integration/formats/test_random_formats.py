"""Random tables, values and migrations, read with stock runtimes."""

import base64
import json
import struct
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, pairwise
from random import Random

import pytest

from harness import avro
from harness.typed import breaches, compile_proto, own_proto
from support.formats import AVRO, TYPED, use, values
from support.random_values import TYPE_DEFINITIONS, TYPES, delimiter, quoted, random_literal

SEEDS = [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 21))]
NAMES = ["a", "b", "c d", "c_d", "cD", "é", "1", "class", "a_2", 'q"']


@dataclass
class Column:
    identity: int
    name: str
    type: str

    @property
    def sql(self) -> str:
        return '"' + self.name.replace('"', '""') + '"'


class Workload:
    """Changes the table t, and remembers what each row had in each column when it was written."""

    def __init__(self, seed, db, settle):
        self.rng, self.db, self.settle = Random(seed), db, settle
        self.identities = count()
        self.columns = []
        self.truth = {}
        db.sql(f"{TYPE_DEFINITIONS} CREATE TABLE t (id int PRIMARY KEY)")
        for _ in range(25):
            self.add()

    def free_name(self):
        taken = {column.name for column in self.columns}
        return self.rng.choice([n for n in (*NAMES, f"c{next(self.identities)}") if n not in taken])

    def add(self):
        column = Column(next(self.identities), self.free_name(), self.rng.choice(TYPES))
        self.db.sql(f"ALTER TABLE t ADD {column.sql} {column.type}")
        self.columns.append(column)

    def drop(self):
        column = self.columns.pop(self.rng.randrange(len(self.columns)))
        self.db.sql(f"ALTER TABLE t DROP {column.sql}")

    def rename(self):
        column = self.rng.choice(self.columns)
        old, column.name = column.sql, self.free_name()
        self.db.sql(f"ALTER TABLE t RENAME {old} TO {column.sql}")

    def retype(self):
        column = self.rng.choice(self.columns)
        column.type = self.rng.choice(TYPES)
        self.db.sql(f"ALTER TABLE t ALTER {column.sql} TYPE {column.type} USING NULL")

    def replace(self):
        self.rng.shuffle(self.columns)
        listed = ", ".join(f"{column.sql} {column.type}" for column in self.columns)
        self.db.sql(f"DROP TABLE t; CREATE TABLE t ({listed}, id int PRIMARY KEY)")

    def insert(self):
        row = len(self.truth)
        names = ", ".join(column.sql for column in self.columns)
        literals = ", ".join(random_literal(self.rng, column.type) for column in self.columns)
        texts = ", ".join(f"{column.sql}::text" for column in self.columns)
        insert = f"INSERT INTO t (id, {names}) VALUES ({row}, {literals}) RETURNING ARRAY[{texts}]"
        stored = self.db.value(insert)
        self.truth[row] = [
            (Column(**vars(c)), t) for c, t in zip(self.columns, stored, strict=True)
        ]

    def play(self, steps):
        for _ in range(steps):
            for _ in range(3):
                self.insert()
            self.settle(self.rng)
            self.rng.choice(
                [self.add, self.add, self.drop, self.rename, self.retype, self.replace]
            )()
        self.insert()


def scalar_text(value):
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if hasattr(value, "nanos"):
        moment = datetime(1970, 1, 1) + timedelta(
            seconds=value.seconds, microseconds=value.nanos // 1000
        )
        return f"{moment.isoformat()}Z"
    return str(value)


def field_text(event, number, type_name):
    """The text that a subscriber would cast, or None for NULL. The value must be known."""
    marks = event.after_marks
    fields = {field.number: value for field, value in event.after.ListFields()}
    literals = {literal.field: literal.text for literal in marks.literals}
    assert (number in fields) + (number in literals) + (number in marks.nulls) == 1
    if number not in fields:
        return literals.get(number)
    if hasattr(fields[number], "values"):
        items = (quoted(scalar_text(item)) for item in fields[number].values)
        return "{" + delimiter(type_name).join(items) + "}"
    return scalar_text(fields[number])


@pytest.mark.parametrize("seed", SEEDS)
def test_typed_values_cast_back_under_the_newest_schema(pipeline, registry, seed):
    plugin = ["pgoutput", "walferry"][seed % 2]

    def settle(rng):
        # pgoutput's attnums come from today's catalog, and a new table joins its publication late.
        if plugin == "pgoutput":
            pipeline.wait()
        if rng.random() < 0.15:
            pipeline.daemons[0].kill()
            pipeline.daemons.insert(0, pipeline.start())

    workload = Workload(seed, pipeline.db, settle)
    use(pipeline, TYPED, registry)
    if plugin == "pgoutput":
        pipeline.db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
        pipeline.settings |= {"source.plugin": plugin, "source.publication": "everything"}
    pipeline.start()
    workload.play(steps=25)
    pipeline.wait()

    protos = [compile_proto(v["schema"]) for v in registry.versions(f"{pipeline.topic('t')}-value")]
    assert [breaches(old, new) for old, new in pairwise(protos)] == [[]] * (len(protos) - 1)
    newest = protos[-1]
    kept = {
        field.number for field in newest.message.DESCRIPTOR.file.message_types_by_name["Row"].fields
    }
    owners, seen = {}, set()
    for record in values(pipeline, "t"):
        own = own_proto(registry, record.value)
        old, new = own.read(record.value), newest.read(record.value)
        assert old.after.id == new.after.id
        seen.add(new.after.id)
        for column, text in workload.truth[new.after.id]:
            number = own.numbers[column.name]
            assert owners.setdefault(number, column.identity) == column.identity
            assert number in kept or column.identity not in {c.identity for c in workload.columns}
            sent = field_text(new if number in kept else old, number, column.type)
            cast = pipeline.db.value(f"SELECT %s::text::{column.type}::text", [sent])
            assert cast == text, f"{column}: {sent!r}"
    assert seen == workload.truth.keys()


def as_json(datum, twin):
    """An Avro datum as JSON has it. `twin` says only whether a float was a real."""
    if isinstance(datum, dict):
        return [
            as_json(value, other)
            for value, other in zip(datum.values(), twin.values(), strict=True)
        ]
    if isinstance(datum, list):
        return [as_json(value, other) for value, other in zip(datum, twin, strict=True)]
    if isinstance(datum, float):
        wide = float(twin)
        narrow = struct.unpack("f", struct.pack("f", wide))[0] if abs(wide) < 3.5e38 else wide
        return twin if repr(datum) in (repr(wide), repr(narrow)) else datum
    return base64.b64encode(datum).decode() if isinstance(datum, bytes) else datum


def without_names(value):
    if isinstance(value, dict | list):
        return [
            without_names(item) for item in (value.values() if isinstance(value, dict) else value)
        ]
    return value


@pytest.mark.parametrize("seed", SEEDS)
def test_avro_says_what_debeziums_json_does(pipeline, new_pipeline, registry, seed):
    workload = Workload(seed, pipeline.db, lambda rng: None)
    twin = new_pipeline(pipeline.db)
    pipeline.settings["sink.field_names"] = "avro_unicode"
    twin.settings |= {"sink.format": "debezium", "sink.schema_wrapper": "off"}
    use(pipeline, AVRO, registry)
    for each in (pipeline, twin):
        each.start()
    workload.play(steps=25)
    for each in (pipeline, twin):
        each.wait()

    printed = pipeline.tail()
    assert len(printed) == len(workload.truth)
    for ours, theirs, line in zip(values(pipeline, "t"), values(twin, "t"), printed, strict=True):
        row = json.loads(theirs.value)["after"]
        assert as_json(avro.decode(registry, ours.value)["after"], row) == without_names(row)
        assert without_names(line["after"]) == without_names(row)
        assert [value for _, value in ours.headers] == [value for _, value in theirs.headers]
