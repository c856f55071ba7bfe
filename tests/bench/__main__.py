"""Measures the plugin against its peers, and the daemon end to end, on private servers."""

import argparse
import os
import re
from pathlib import Path

from harness import Installation, Kafka, Postgres
from harness.paths import KAFKA_LIBS, scratch_folder

from . import end_to_end, idle, notifications, plugins, snapshot, tables
from .backlog import backlog
from .report import print_table, progress
from .workloads import WORKLOADS

SETTINGS = {
    "wal_sender_timeout": 0,  # drain.c never answers
    # Nothing else may write WAL or take a core during a run.
    "autovacuum": "off",
    "checkpoint_timeout": "1d",
    "max_wal_size": "16GB",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument(
        "--only",
        choices=["plugin", "daemon", "snapshot", "idle", "tables", "notifications"],
        help="run one part",
    )
    parser.add_argument("--workload", choices=[w.name for w in WORKLOADS], help="run one workload")
    parser.add_argument("--scale", type=float, default=1, help="factor on the transaction count")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each (default 3)")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return arguments


def describe_machine(installation: Installation) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kafka = next(KAFKA_LIBS.glob("kafka-clients-*.jar")).stem.rpartition("-")[2]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}, "
        f"load {os.getloadavg()[0]:.1f} at the start; {installation.version}; Kafka {kafka}"
    )


def run_all(server: Postgres, folder: Path, arguments: argparse.Namespace) -> None:
    plugin_rows, daemon_rows = [], []
    for workload in (w.scaled(arguments.scale) for w in WORKLOADS):
        if arguments.workload not in (None, workload.name):
            continue
        shape = f"{workload.transactions:,} transactions of {workload.rows_per_transaction:,} rows"
        print(f"{workload.name}: {shape}", flush=True)
        with backlog(server, workload, {peer.plugin for peer in plugins.PEERS}) as written:
            if arguments.only != "daemon":
                plugin_rows += plugins.measure(written, folder, arguments.runs)
            if arguments.only != "plugin":
                progress("  starting Kafka")  # only now: it would compete with the plugins
                with Kafka(folder / f"kafka-{workload.name}", full_jit=True) as kafka:
                    row = end_to_end.measure(written, kafka.brokers, folder, arguments.runs)
                    daemon_rows.append(row)
    summary = f"median of {arguments.runs} (least to most)"
    print_table(f"Draining a slot, {summary}", plugin_rows)
    print_table(f"PostgreSQL to Kafka, start-up included, {summary}", daemon_rows)


def run_snapshot(server: Postgres, folder: Path, arguments: argparse.Namespace) -> None:
    with Kafka(folder / "kafka-snapshot", full_jit=True) as kafka:
        rows = snapshot.measure(server, kafka.brokers, folder, arguments.scale, arguments.runs)
    print_table("Copying a table, start-up included", rows)


def run_idle(server: Postgres, folder: Path) -> None:
    with Kafka(folder / "kafka-idle") as kafka:
        rows = idle.measure(server, kafka.brokers, folder)
    print_table("With little to carry, per cent of a core", rows)


def run_tables(server: Postgres, folder: Path, scale: float) -> None:
    with Kafka(folder / "kafka-tables", full_jit=True) as kafka:
        for layout in tables.LAYOUTS:
            rows = tables.measure(server, kafka.brokers, folder, scale, layout)
            print_table(f"Ten times the tables, {layout.title}", rows)


def main() -> None:
    arguments = parse_arguments()
    with scratch_folder() as folder:
        installation = Installation(folder / "installation")
        print(describe_machine(installation), flush=True)
        installation.install_plugin()
        with Postgres.create(installation, folder / "postgres", SETTINGS) as server:
            if arguments.only in (None, "plugin", "daemon"):
                run_all(server, folder, arguments)
            if arguments.only in (None, "snapshot"):
                run_snapshot(server, folder, arguments)
            if arguments.only in (None, "idle"):
                run_idle(server, folder)
            if arguments.only in (None, "tables"):
                run_tables(server, folder, arguments.scale)
        if arguments.only in (None, "notifications"):
            notifications.report(installation, folder, arguments.scale, arguments.runs)


main()
