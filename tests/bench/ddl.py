"""What it costs the plugin to report DDL."""

import re
from functools import partial
from pathlib import Path
from statistics import median

from harness import Database, Postgres
from harness.installation import as_server_user, clean_environment
from harness.process import run

from . import plugins
from .backlog import backlog
from .markdown import print_table, spread, verdict
from .rounds import progress, time_in_turns
from .workloads import BULK, SMALL, Workload

_COUNTED_SHARE = 0.1  # of a workload, since Valgrind is fifty times slower


class TemporaryTables(Workload):
    """Each transaction passes its row through a temporary table of its own."""

    def write(self, db: Database) -> None:
        self._repeat(
            db,
            """CREATE TEMP TABLE staged (id bigint, note text) ON COMMIT DROP;
               INSERT INTO staged VALUES (t, 'staged');
               INSERT INTO events (id, note) TABLE staged""",
        )


# These are the per cents that may be added.
TARGETS = {BULK: 3, SMALL: 3, TemporaryTables("temporary", 50_000, 1): 25}

_PEERS = {
    value: plugins.Peer(value, "walferry", f"table_changes '{value}'", plugins.changes_in_frame)
    for value in ("off", "on")
}


def _count(server: Postgres, database: str, value: str, up_to: str) -> int:
    counts = server.folder / "callgrind.out"
    valgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={counts}"]
    output = run(
        [*valgrind, server.program("postgres"), "--single", "-D", server.data, database],
        input=f"SELECT count(*) FROM pg_logical_slot_peek_binary_changes('{database}', {up_to},"
        f" NULL, 'table_changes', '{value}')\n",
        cwd=server.folder,
        env=clean_environment(),
        **as_server_user(),
    )
    assert "count = " in output, output
    return int(re.findall(r"^summary: (\d+)", counts.read_text(), re.M)[0])


def _added_instructions(server: Postgres, workload: Workload) -> float:
    """A run that decodes nothing is subtracted, to leave out the server's start."""
    progress(f"  {workload.name}: counting instructions")
    db = server.create_database(workload.name)
    workload.create(db)
    db.create_slot(db.name)
    workload.write(db)
    server.stop()
    _count(server, db.name, "off", "'0/1'")  # writes the relation cache's file
    start = _count(server, db.name, "off", "'0/1'")
    off, on = (_count(server, db.name, value, "NULL") - start for value in _PEERS)
    server.start()
    server.drop_database(db)
    return 100 * (on / off - 1)


def report(server: Postgres, folder: Path, scale: float, runs: int) -> None:
    """Times differ by more than the targets from run to run, so instructions are counted too."""
    share = scale * plugins.SHARE
    rows = []
    for workload, target in TARGETS.items():
        with backlog(server, workload.scaled(share), ["walferry"]) as written:
            contenders = {
                value: partial(plugins.drain, written, peer, "unix", folder)
                for value, peer in _PEERS.items()
            }
            off, on = (
                [sample["seconds"] * 1e6 / sample["rows"] for sample in taken]
                for taken in time_in_turns(contenders, runs, scale).values()
            )
        with Postgres.create(server.installation, folder / f"postgres-{workload.name}") as counted:
            instructions = _added_instructions(counted, workload.scaled(share * _COUNTED_SHARE))
        added = 100 * (median(b / a for a, b in zip(off, on, strict=True)) - 1)
        rows.append(
            {
                "workload": workload.name,
                "without, µs/row": spread(off),
                "with, µs/row": spread(on),
                "time added": f"{added:.1f}%, {verdict(added < target)}",
                "instructions added": f"{instructions:.2f}%, {verdict(instructions < target)}",
                "target": f"under {target}%",
            }
        )
    print_table("The plugin's option table_changes", rows)
