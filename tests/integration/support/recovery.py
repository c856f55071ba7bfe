"""docs/operate/troubleshooting.md as a script: its messages are expected, its commands are run."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

import pytest

from harness import Daemon, Database, Pipeline, Postgres, wait_until
from harness.paths import ROOT
from support.kafka_scripts import SCRIPTS

PAGE = ROOT / "docs/operate/troubleshooting.md"
TABLE = "CREATE TABLE item (id int PRIMARY KEY)"

# For what differs little between the transports.
sql_is_slow = pytest.mark.parametrize(
    "transport", ["stream", pytest.param("sql", marks=pytest.mark.slow)]
)


def entry(heading: str) -> str:
    (text,) = re.findall(rf"^### {re.escape(heading)}\n(.*?)(?=^#)", PAGE.read_text(), re.M | re.S)
    return text


def assert_quoted(heading: str, log: str) -> None:
    """The log's last line is one of the messages that the page quotes under `heading`."""
    quotes = re.findall(r"^> (.+)", entry(heading), re.M)
    patterns = [".+".join(map(re.escape, quote.split("…"))) for quote in quotes]
    last = log.splitlines()[-1]
    assert any(re.search(pattern, last) for pattern in patterns), f"not {heading!r}:\n{log}"


def assert_stops(daemon: Daemon, heading: str) -> str:
    """The daemon exits 3 for this cause. Returns its last words."""
    assert daemon.wait(30) == 3, daemon.log
    assert_quoted(heading, daemon.log)
    return daemon.log.splitlines()[-1]


def assert_refuses(pipeline: Pipeline, heading: str, *flags: str | Path) -> str:
    return assert_stops(pipeline.spawn("run", *flags), heading)


def follow(pipeline: Pipeline, heading: str, *flags: str | Path) -> None:
    """Run the entry's commands, answering yes. A `walferry run` stays in the background."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", entry(heading), re.M | re.S)
    assert blocks, f"{heading!r} has no commands"
    for language, block in blocks:
        text = block.replace("shop", pipeline.slot).replace("localhost:9092", pipeline.brokers)
        if language == "sql":
            pipeline.db.psql(text)
            continue
        for program, *args in map(shlex.split, text.splitlines()):
            if program in SCRIPTS:
                SCRIPTS[program](args)
                continue
            assert program == "walferry"
            if args[0] == "run":
                start(pipeline, *args[1:], *flags)
            else:
                pipeline.command(" ".join(args), *flags, stdin="y\n")


def start(pipeline: Pipeline, *flags: str | Path) -> Daemon:
    daemon = pipeline.spawn("run", *flags)
    daemon.wait_for_log("streaming from")
    return daemon


def stop(pipeline: Pipeline, daemon: Daemon) -> None:
    daemon.stop()
    wait_until(lambda: not pipeline.db.slot(pipeline.slot)["active"], "the slot to be released")


def insert(db: Database, *ids: int) -> None:
    """One transaction for each."""
    with db.connect() as connection:
        for id_ in ids:
            connection.execute("INSERT INTO item VALUES (%s)", [id_])


def begin(pipeline: Pipeline, transport: str = "stream") -> Daemon:
    """A running pipeline that has published row 1."""
    pipeline.settings |= {"source.transport": transport, "sink.partitions": 1}
    pipeline.db.sql(TABLE)
    daemon = start(pipeline)
    insert(pipeline.db, 1)
    pipeline.wait()
    return daemon


def published(pipeline: Pipeline) -> list[tuple[int, int]]:
    """The epoch and id of every insert, in order, once the daemon has caught up."""
    pipeline.wait()
    return [(r.event.epoch, r.after["id"]) for r in pipeline.records("item") if r.op == "insert"]


def position(pipeline: Pipeline, *flags: str | Path) -> dict[str, Any]:
    return json.loads(pipeline.command("position show", "--json", *flags).stdout)


def lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def move_to(pipeline: Pipeline, server: Postgres) -> None:
    pipeline.db = Database(server, pipeline.db.name)
    pipeline.dsn = pipeline.db.dsn
