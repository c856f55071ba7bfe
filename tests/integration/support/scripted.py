"""Tests that are a SQL script and what Kafka must hold after it.

Each script has a schema of its own. The selected tests of a module that ask for the same encoding
and settings share a database and a daemon. That starts only after all scripts have run, so every
change is decoded after whatever DDL and VACUUM followed it. Each plugin has such a run.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import pytest

from harness import Pipeline, Postgres, Record, check_order, fold, to_python
from harness.paths import scratch_folder
from harness.values import Row, to_lists
from support.publishing import publish_everything

Change = dict[str, Any]

TOMBSTONE = {"op": "tombstone"}


class Setting(NamedTuple):
    """What scripts must agree on to share a database."""

    encoding: str = "UTF8"
    daemon: tuple[tuple[str, str | int], ...] = ()
    database: tuple[str, ...] = ()  # each follows ALTER DATABASE ... SET


@dataclass(frozen=True)
class Script:
    schema: str
    before_slot: str
    captured: str
    setting: Setting
    since: int
    publishable: bool

    def obstacle(self, major: int, plugin: str) -> str | None:
        if major < self.since:
            return f"needs PostgreSQL {self.since}"
        if plugin == "pgoutput" and not self.publishable:
            return "the server refuses this script once its tables are published"
        return None


def script(
    before_slot: str, captured: str, since: int = 14, publishable: bool = True, **setting: Any
) -> Callable[..., Any]:
    """Decorates a test that takes `got`. `since` is the first PostgreSQL that can run it."""

    def attach(test: Any) -> Any:
        test.script = Script(
            test.__name__[:63], before_slot, captured, Setting(**setting), since, publishable
        )
        return test

    return attach


def literal(text: str) -> tuple[str, str]:
    return ("literal", text)


def numeric(text: str) -> tuple[str, str]:
    return ("numeric", text)


def exact(value: Any) -> Any:
    """As `to_python`, but tagged where == would not tell kinds, scales or zeros apart."""
    kind = value.WhichOneof("kind")
    if kind in ("literal", "numeric", "json", "raw_text", "boolean"):
        return (kind, getattr(value, kind))
    if kind in ("float4", "float8"):
        return (kind, repr(getattr(value, kind)))
    if kind == "timetz":
        return (kind, value.timetz.micros, value.timetz.utc_offset)
    if kind == "array":
        return to_lists(value.array, exact)
    return to_python(value)


def change(op: str, key: Row | None = None, **members: Any) -> Change:
    """A row event as `Outcome.changes` gives it. No key means that it is marked keyless."""
    return {"op": op, **({"key": key} if key else {"keyless": True}), **members}


def _change_of(record: Record) -> Change:
    found: Change = {"op": record.op}
    if record.is_tombstone:
        return found
    for member in ("key", "before", "after", "old_key", "new_key"):
        if columns := getattr(record.event, member):
            found[member] = {column.name: exact(column.value) for column in columns}
    if record.event.keyless:
        found["keyless"] = True
    if record.event.leaf_table:
        found["leaf"] = record.event.leaf_table
    return found


@dataclass(frozen=True)
class Outcome:
    """What was published for one script. Tables are named as in their topics."""

    pipeline: Pipeline
    schema: str
    everything: list[Record]

    @property
    def pgoutput(self) -> bool:
        """For the differences that docs/guides/pgoutput.md lists, and no others."""
        return self.pipeline.settings["source.plugin"] == "pgoutput"

    def tables(self) -> set[str]:
        """The tables whose topics hold anything."""
        start = f"{self.pipeline.prefix}.{self.schema}."
        return {r.topic.removeprefix(start) for r in self.everything if r.topic.startswith(start)}

    def topic(self, name: str) -> list[Record]:
        return [record for record in self.everything if record.topic == name]

    def records(self, table: str) -> list[Record]:
        return self.topic(self.pipeline.topic(f"{self.schema}.{table}"))

    def changes(self, table: str) -> list[Change]:
        """Each record's members that are set, but for its identity, transaction and table."""
        return [_change_of(record) for record in self.records(table)]

    def inserted(self, table: str) -> list[tuple[Any, ...]]:
        """The rows of a table that saw only inserts, in their columns' order."""
        changes = self.changes(table)
        assert {found["op"] for found in changes} == {"insert"}, changes
        return [tuple(found["after"].values()) for found in changes]

    def notices(self) -> list[Record]:
        """This script's part of <prefix>-schemas."""
        records = self.topic(f"{self.pipeline.prefix}-schemas")
        return [record for record in records if record.event.schema == self.schema]

    def shapes(self, table: str) -> list[list[str]]:
        """The columns of each published schema of a table, as "name type"."""
        return [
            [f"{column.name} {column.type}" for column in record.event.table_schema.columns]
            for record in self.notices()
            if (record.op, record.event.table) == ("schema", table)
        ]

    def oid(self, table: str) -> int:
        return self.pipeline.db.value("SELECT %s::regclass::oid", [f"{self.schema}.{table}"])

    def assert_mirrors(self, table: str) -> None:
        folded = sorted(fold(self.records(table)), key=repr)
        stored = sorted(self.pipeline.db.rows(f"TABLE {self.schema}.{table}"), key=repr)
        assert folded == stored, f"Kafka has {folded} where PostgreSQL has {stored}"


def _publish(
    pipeline: Pipeline, setting: Setting, plugin: str, scripts: list[Script]
) -> list[Record]:
    db = pipeline.db
    enter = "CREATE SCHEMA IF NOT EXISTS {0}; SET search_path = {0}, public;\n".format
    db.psql("\n".join(enter(each.schema) + each.before_slot for each in scripts))
    pipeline.settings["source.plugin"] = plugin
    if plugin == "pgoutput":
        publish_everything(pipeline)
    db.create_slot(pipeline.slot, plugin)
    db.psql("\n".join(enter(each.schema) + each.captured for each in scripts))
    for assignment in setting.database:
        db.sql(f"ALTER DATABASE {db.name} SET {assignment}")
    pipeline.settings.update({"sink.partitions": 1, **dict(setting.daemon)})
    daemon = pipeline.start()
    pipeline.wait()
    daemon.stop()
    topics = [name for name in pipeline.topics() if not name.endswith(("-state", "-large"))]
    records = pipeline.kafka.read(*topics)
    if pipeline.settings.get("sink.format") == "json":
        return records
    check_order(records)
    return pipeline.kafka.join_large(records)


@pytest.fixture(scope="module")
def outcomes(
    request: pytest.FixtureRequest, postgres: Postgres, brokers: str
) -> Iterator[Callable[[Script, str], Outcome]]:
    tests = [item.function for item in request.session.items if item.module is request.module]
    scripts = dict.fromkeys(test.script for test in tests if hasattr(test, "script"))
    published: dict[tuple[Setting, str], tuple[Pipeline, list[Record]] | None] = {}

    def run(setting: Setting, plugin: str) -> tuple[Pipeline, list[Record]]:
        db = postgres.create_database(encoding=setting.encoding)
        stack.callback(postgres.drop_database, db)
        pipeline = stack.enter_context(Pipeline(db, brokers, folder, f"s{secrets.token_hex(6)}"))
        stack.callback(lambda: pipeline.kafka.delete(*pipeline.topics()))
        fitting = [
            s for s in scripts if s.setting == setting and not s.obstacle(postgres.major, plugin)
        ]
        return pipeline, _publish(pipeline, setting, plugin, fitting)

    def outcome(wanted: Script, plugin: str) -> Outcome:
        key = (wanted.setting, plugin)
        if key not in published:
            published[key] = None  # a run that fails is not tried for every test
            published[key] = run(*key)
        result = published[key]
        assert result, "the shared run failed in an earlier test; select this one to run it alone"
        return Outcome(result[0], wanted.schema, result[1])

    with scratch_folder() as folder, ExitStack() as stack:
        yield outcome


@pytest.fixture(params=["walferry", "pgoutput"])
def got(
    request: pytest.FixtureRequest, postgres: Postgres, outcomes: Callable[[Script, str], Outcome]
) -> Outcome:
    wanted = request.function.script
    if obstacle := wanted.obstacle(postgres.major, request.param):
        pytest.skip(obstacle)
    return outcomes(wanted, request.param)
