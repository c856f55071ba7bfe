"""`make demo`: private servers, the daemon, a few changes, and what a subscriber gets."""

import argparse
import json
import shlex
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from .installation import Installation
from .kafka import Kafka
from .paths import ROOT, daemon_binary, scratch_folder
from .pipeline import Pipeline
from .postgres import Postgres
from .protos import GENERATED

SCHEMA = "CREATE TABLE orders (id bigint PRIMARY KEY, item text, total numeric(8, 2), paid bool)"
CHANGES = [
    "INSERT INTO orders VALUES (1, 'tea', 4.50, false), (2, 'teapot', 32.00, false)",
    "BEGIN; UPDATE orders SET paid = true WHERE id = 1; NOTIFY paid, '1'; COMMIT",
    "BEGIN; INSERT INTO orders VALUES (3, 'never seen', 0, false); NOTIFY paid, '3'; ROLLBACK",
]
RELAY = {"shared_preload_libraries": "walferry", "walferry.notify_channels": "paid"}
CHANGE_WHILE_DOWN = "DELETE FROM orders WHERE id = 2"


def say(text: str) -> None:
    print(text, flush=True)


def shell(*argv: str | Path) -> str:
    return shlex.join(map(str, argv))


def start_servers(stack: ExitStack) -> Pipeline:
    folder = stack.enter_context(scratch_folder())
    installation = Installation(folder / "installation")
    installation.install_plugin()
    say(f"Starting a private {installation.version} and Kafka in {folder}")
    postgres = stack.enter_context(Postgres.create(installation, folder / "postgres", RELAY))
    kafka = stack.enter_context(Kafka(folder / "kafka"))
    return stack.enter_context(Pipeline(postgres.create_database("shop"), kafka.brokers, folder))


def execute(pipeline: Pipeline, statement: str) -> None:
    say(f"  shop=# {statement};")
    pipeline.db.sql(statement)


def commit_order(line: str) -> tuple[list[int], int]:
    """Kafka keeps no order between topics, so the events' identities restore it."""
    event = json.loads(line)
    return [int(half, 16) for half in event["commit_lsn"].split("/")], event["ordinal"]


def show(pipeline: Pipeline) -> None:
    execute(pipeline, SCHEMA)
    say(f"\nStarting the daemon:\n  $ {shell('walferry', *pipeline.arguments('run'))}\n")
    daemon = pipeline.start()
    pipeline.wait()
    for statement in CHANGES:
        execute(pipeline, statement)

    say("\nKilling it with SIGKILL, making one more change, and starting it again:")
    daemon.kill()
    execute(pipeline, CHANGE_WHILE_DOWN)
    pipeline.start()
    pipeline.wait()

    topics = f"{pipeline.topic('orders')} and {pipeline.prefix}-notify"
    say(f"\nA subscriber of {topics} gets each committed change and notification once:\n")
    lines = pipeline.command("tail", "--from-beginning", "--exit").stdout.splitlines()
    say("\n".join(sorted(lines, key=commit_order)) + "\n")


def invite(pipeline: Pipeline) -> None:
    example = ROOT / "docs" / "examples" / "subscriber.py"
    subscribe = shell(sys.executable, example, pipeline.brokers, pipeline.topic("orders"))
    say("Still running; Ctrl-C stops and removes everything. In other terminals, try:")
    say(f"  {shell(pipeline.db.server.program('psql'), pipeline.dsn)}")
    say(f"  {shell(daemon_binary(), *pipeline.arguments('tail'))}")
    say(f"  PYTHONPATH={shell(GENERATED)} {subscribe}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true", help="run until interrupted")
    keep = parser.parse_args().keep
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        pipeline = start_servers(stack)
        show(pipeline)
        if keep:
            invite(pipeline)
            signal.pause()
    say("Stopped and cleaned up." + ("" if keep else " `make demo KEEP=1` leaves it running."))


if __name__ == "__main__":
    main()
