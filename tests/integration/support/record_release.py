"""Writes tests/fixtures/<version>/ from today's build. `make fixtures` runs it, and no suite."""

from collections.abc import Iterable
from pathlib import Path

import pytest

from harness import Pipeline, run_walferry, state_pb2, wait_until
from harness.ration import RationedProxy
from support import released


@pytest.fixture(scope="module")
def release() -> Path:
    folder = released.FIXTURES / run_walferry("--version").stdout.split()[1]
    if not (folder / "changes.sql").exists():
        pytest.exit(f"copy the last release's *.sql, exits.txt and options.txt to {folder}", 1)
    return folder


def write(path: Path, lines: Iterable[str]) -> None:
    """Never over what a release has promised."""
    if not path.exists():
        path.write_text("".join(f"{line}\n" for line in lines))


def test_names(release, new_postgres):
    write(release / "proto.txt", released.list_protos())
    write(release / "settings.txt", released.list_settings())
    write(release / "sql.txt", released.list_sql(new_postgres(released.PRELOAD).admin))


def test_frames(release, db):
    write(release / "frames.hex", released.capture_frames(db, release))


@pytest.mark.parametrize("record_format", released.FORMATS)
def test_records(release, pipeline, record_format):
    lines = released.capture_records(pipeline, release, record_format)
    write(release / f"records-{record_format}.tsv", lines)


def test_typed_records(release, pipeline):
    lines, schemas = released.capture_typed(pipeline, release)
    write(release / f"records-{released.TYPED}.tsv", lines)
    for table, text in schemas.items():
        write(release / f"typed-{table}.txt", text.splitlines())


def test_metrics(release, pipeline):
    write(release / "metrics.txt", released.list_metrics(pipeline))


def state_lines(pipeline: Pipeline, file: Path) -> list[str]:
    """The state file if there is one, or else the state topic as compaction leaves it."""
    if file.exists():
        return [file.read_bytes().hex()]
    latest = {}
    for record in pipeline.kafka.read(f"{pipeline.prefix}-state", settle=False):
        latest.pop(record.key, None)
        if record.value is not None:
            latest[record.key] = released.record_line(record, pipeline.prefix)
    return list(latest.values())


@pytest.mark.parametrize("place", ["topic", "file"])
def test_state(release, pipeline, db, scratch, cleanup, place):
    """A daemon is killed inside a split transaction, with one copy begun and others due."""
    file = scratch / "state"
    flags = ["--stdout", "--state-file", file] if place == "file" else []
    released.create_state_tables(db)
    proxy = cleanup.enter_context(RationedProxy(db.server.port))
    proxy.allow(1_000_000)
    pipeline.dsn = db.dsn_with(port=proxy.port)
    pipeline.settings |= {
        "snapshot.mode": "initial",
        "snapshot.chunk_size": "1kB",
        "snapshot.max_rate": "1kB",
        "kafka.transaction.timeout.ms": 3000,
    }

    def stored() -> state_pb2.State:
        state = state_pb2.State()
        for line in state_lines(pipeline, file):
            if f"\t{b'spans'.hex()}\t" in line:
                continue
            value = bytes.fromhex(line.split("\t")[-1])
            state.MergeFromString(state_pb2.Stored.FromString(value).state)
        return state

    daemon = pipeline.start(*flags)
    wait_until(lambda: any(table.copy.cursor for table in stored().tables), "a chunk")
    released.write_split_transaction(db)
    wait_until(lambda: stored().position.split.next_ordinal, "a split")
    daemon.kill()
    assert [table.HasField("copy") for table in stored().tables] == [True] * 3
    write(release / f"state-{place}.hex", state_lines(pipeline, file))


def test_state_without_transactions(release, pipeline, db, scratch):
    """The set has every kind of record, and its daemon is killed."""
    db.psql(release / "schema.sql")
    pipeline.settings |= {
        "sink.delivery": "at_least_once",
        "sink.format": released.TYPED,
        "snapshot.mode": "initial",
        "mask.redact": "public.item.note",
    }
    daemon = pipeline.start()
    pipeline.wait()
    db.sql("ALTER TABLE item RENAME note TO remark; ALTER TABLE item RENAME TO article")
    pipeline.wait()
    daemon.kill()
    lines = state_lines(pipeline, scratch / "absent")
    assert set(released.list_set(lines)[1]) == {"table", "topic", "remains", "lineage", "fields"}
    write(release / "state-set.hex", lines)
