"""Measures walferry against its peers and its limits, on private servers."""

import argparse
import os
import re
import time
from contextlib import ExitStack
from pathlib import Path

from harness import Installation, Postgres
from harness.paths import BUILD, KAFKA_LIBS, scratch_folder

from . import (
    chart,
    copy_workers,
    ddl,
    formats,
    idle,
    link,
    notifications,
    plugins,
    table_copy,
    tables,
    throughput,
    transforms,
    verifying,
)
from .carriers import Stage
from .comparison import CONTENDERS, PARTS, Comparison
from .markdown import print_table
from .report import print_report
from .results import Results
from .rounds import progress
from .workloads import WORKLOADS

EXTRAS = (
    "copy",
    "workers",
    "verify",
    "ddl",
    "transforms",
    "formats",
    "idle",
    "tables",
    "link",
    "notifications",
)

SETTINGS = {
    **throughput.SERVER_SETTINGS,
    "wal_sender_timeout": 0,  # drain.c never answers
    # Nothing else may write WAL or take a core during a run.
    "autovacuum": "off",
    "checkpoint_timeout": "1d",
    "max_wal_size": "16GB",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    workloads = [workload.name for workload in WORKLOADS]
    parts = [*PARTS, *EXTRAS, "all", "report"]
    for flag, choices, default, meaning in (
        ("--only", parts, PARTS, f"parts (default: {' '.join(PARTS)})"),
        ("--workload", workloads, workloads, "workloads of the parts plugin and kafka"),
        ("--contender", CONTENDERS, CONTENDERS, "contenders"),
    ):
        text = f"some {meaning}, of: {' '.join(choices)}"
        parser.add_argument(
            flag, nargs="+", choices=choices, default=default, metavar="NAME", help=text
        )
    parser.add_argument("--scale", type=float, default=1, help="factor on each workload's size")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each (default 3)")
    parser.add_argument("--results", type=Path, help="JSON file to add to, and to report from")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    if "all" in arguments.only:
        arguments.only = [*PARTS, *EXTRAS]
    # Figures of different scales must not meet in a ratio.
    name = "results" if arguments.scale == 1 else f"results-{arguments.scale:g}"
    arguments.results = arguments.results or BUILD / "bench" / f"{name}.json"
    return arguments


def describe_conditions(installation: Installation, runs: int) -> str:
    def version(folder: Path, jar: str) -> str:
        return next(folder.glob(f"{jar}-*.jar")).stem.rpartition("-")[2]

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{time.strftime('%F %R')}, {runs} runs: {len(os.sched_getaffinity(0))} cores of "
        f"{model[1] if model else os.uname().machine}, load {os.getloadavg()[0]:.1f} at the start; "
        f"{installation.version}; Kafka {version(KAFKA_LIBS, 'kafka-clients')}; "
        f"Debezium {version(BUILD / 'debezium' / 'libs', 'debezium-connector-postgres')}"
    )


def run_extras(server: Postgres, stage: Stage, arguments: argparse.Namespace) -> None:
    """These print their own tables, and save nothing."""
    folder, scale, runs = stage.folder, arguments.scale, arguments.runs
    if "copy" in arguments.only:
        rows = table_copy.measure(server, stage.kafka.brokers, folder, scale, runs)
        print_table("Copying a table, start-up included", rows)
    if "workers" in arguments.only:
        copy_workers.report(server, stage.kafka.brokers, folder, scale, runs)
    if "verify" in arguments.only:
        verifying.report(server, stage.kafka.brokers, folder, scale, runs)
    if "ddl" in arguments.only:
        ddl.report(server, folder, scale, runs)
    if "transforms" in arguments.only:
        transforms.report(server, stage, scale, runs)
    if "formats" in arguments.only:
        formats.report(server, stage, scale, runs)
    if "idle" in arguments.only:
        rows = idle.measure(server, stage.kafka.brokers, folder)
        print_table("With little to carry, per cent of a core", rows)
    if "tables" in arguments.only:
        for layout in tables.LAYOUTS:
            rows = tables.measure(server, stage.kafka.brokers, folder, scale, layout)
            print_table(f"Ten times the tables, {layout.title}", rows)
    if "link" in arguments.only:
        link.report(server, folder, scale, runs)
    if "notifications" in arguments.only:
        notifications.report(server.installation, folder, scale, runs)


def measure(arguments: argparse.Namespace, results: Results) -> None:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        installation = Installation(folder / "installation")
        conditions = describe_conditions(installation, arguments.runs)
        progress(conditions)
        installation.install_plugin()
        peers = plugins.install(installation)
        settings = dict(SETTINGS)
        if installation.has_setting("output_plugin_libraries"):
            settings["output_plugin_libraries"] = ", ".join({peer.plugin for peer in peers})
        server = stack.enter_context(Postgres.create(installation, folder / "postgres", settings))
        stage = Stage(folder, stack)
        choice = (arguments.only, arguments.workload, arguments.contender)
        comparison = Comparison(server, stage, peers, *choice, arguments.scale, arguments.runs)
        for samples in comparison.measure():
            results.add(samples, conditions)
        run_extras(server, stage, arguments)


def main() -> None:
    arguments = parse_arguments()
    results = Results(arguments.results)
    if set(arguments.only) != {"report"}:
        measure(arguments, results)
    elif not results.file.exists():
        raise SystemExit(f"there is no {results.file}: run the benchmark first")
    if not set(arguments.only) <= set(EXTRAS):
        print_report(results)
        picture = results.file.with_suffix(".svg")
        picture.write_text(chart.draw(results))
        progress(f"\nsaved {results.file} and {picture}")


if __name__ == "__main__":
    main()
