"""What the transform stage costs, idle and hashing."""

import re
import secrets
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from harness import Pipeline, Postgres
from harness.installation import clean_environment
from harness.paths import daemon_binary
from harness.process import Process

from .backlog import Backlog, backlog, drop_slot
from .carriers import CARRIERS, WALFERRY, Stage, Walferry, new_name
from .markdown import print_table, spread, verdict
from .rounds import progress, time_in_turns
from .throughput import carry
from .workloads import BULK, TABLE

_COUNTED_SHARE = 0.02  # of the workload, since Valgrind is fifty times slower


def _contenders(folder: Path) -> dict[Walferry, int | None]:
    """Each has the per cent that it may add to the first, which is the baseline if there is one."""
    (key := folder / "mask.key").write_text(secrets.token_hex(32))

    def hashing(name: str, column: str) -> Walferry:
        settings = (("mask.hash", column), ("mask.key_file", str(key)))
        return replace(WALFERRY, name=name, settings=settings)

    found: dict[Walferry, int | None] = {c: None for c in CARRIERS if c.name == "baseline"}
    found[replace(WALFERRY, name="no transform")] = 2 if found else None
    found[hashing("a mask on another table", "other.name")] = 2
    found[hashing("hashing one column of ten", f"{TABLE}.name")] = 30
    return found


def _count(stage: Stage, written: Backlog, carrier: Walferry, is_idle: bool) -> int:
    """Returns the daemon's instructions for the backlog, or for a start with nothing to do."""
    db, name, counts = written.db, new_name(), stage.folder / "callgrind.out"
    if not is_idle:
        db.sql("SELECT pg_copy_logical_replication_slot(%s, %s)", [written.slot("walferry"), name])
    valgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={counts}"]
    with stage.topics(name, (TABLE,)), Pipeline(db, stage.kafka.brokers, stage.folder, name) as run:
        run.settings |= dict(carrier.settings)
        argv = [*valgrind, carrier.binary or daemon_binary(), *run.arguments("run")]
        daemon = Process(argv, stage.folder / "counted.log", env=clean_environment())
        try:
            daemon.wait_for_log("streaming", 300)
            run.wait(600)
        finally:
            daemon.terminate(120)
    drop_slot(db, name)
    return int(re.findall(r"^summary: (\d+)", counts.read_text(), re.M)[0])


def report(server: Postgres, stage: Stage, scale: float, runs: int) -> None:
    """Times differ by more than 2% from run to run, so instructions are counted too."""
    contenders = _contenders(stage.folder)
    with backlog(server, BULK.scaled(scale), ["walferry"]) as written:
        turns = {c.name: partial(carry, stage, written, c) for c in contenders}
        samples = time_in_turns(turns, runs, scale)
    with backlog(server, BULK.scaled(scale * _COUNTED_SHARE), ["walferry"]) as written:
        progress("  counting instructions")
        counts = [
            (_count(stage, written, c, False) - _count(stage, written, c, True))
            / written.workload.rows
            for c in contenders
        ]
    first = next(iter(samples.values()))
    rows = []
    for (carrier, target), count in zip(contenders.items(), counts, strict=True):
        own = samples[carrier.name]
        added = 100 * (
            median(b["seconds"] / a["seconds"] for a, b in zip(first, own, strict=True)) - 1
        )
        instructions = 100 * (count / counts[0] - 1)
        # Valgrind hides the processor's SHA instructions, so hashing is judged by its time.
        judged = instructions if target == 2 else added
        rows.append(
            {
                "daemon": carrier.name,
                "seconds": spread([sample["seconds"] for sample in own]),
                "CPU seconds": spread([sample["cpu_seconds"] for sample in own]),
                "time added": f"{added:.1f}%",
                "instructions a row": f"{count:.0f}, {instructions:+.2f}%",
                "target": f"under {target}%, {verdict(judged < target)}" if target else "",
            }
        )
    print_table("Transforms", rows)
