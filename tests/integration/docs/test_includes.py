"""The daemon and the plugin keep the shape that docs/dev/architecture.md gives them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

# A folder may include its own headers and those of the rows above it, but not of its own row.
LAYERS = {
    "consumer": [
        {"base"},
        {"event"},
        {"config"},
        {"observe"},
        {"service"},
        {"registry"},
        {"postgres", "kafka", "format"},
        {"catalog", "sink", "transform"},
        {"source", "record"},
        {"position", "subscribe"},
        {"snapshot", "privacy"},
        {"drift"},
        {"session"},
        {"pipeline", "doctor", "verify"},
        {"cli"},
    ],
    "plugin": [{"decode", "notify", "standby"}],
}


@pytest.mark.parametrize("tree", LAYERS)
def test_includes_point_one_way(tree: str) -> None:
    top = ROOT / tree
    layer = {folder: row for row, folders in enumerate(LAYERS[tree]) for folder in folders}
    files = sorted(top.glob("*/**/*.[ch]"))
    folders = {file.relative_to(top).parts[0] for file in files}
    assert folders == set(layer), "give each folder a layer"

    wrong = []
    for file in files:
        own = file.relative_to(top).parts[0]
        for header in INCLUDE.findall(file.read_text()):
            other = header.removeprefix("../").split("/")[0]
            if other != own and other in layer and layer[other] >= layer[own]:
                wrong.append(f"{file.relative_to(ROOT)} includes {header}")
    assert wrong == []


def daemon_files_with(pattern: str) -> set[str]:
    """The daemon's files whose code, comments and strings aside, has a match."""
    top = ROOT / "consumer"
    prose = re.compile(r'/\*.*?\*/|(?<!#include )"(?:\\.|[^"\\\n])*"', re.DOTALL)
    return {
        str(file.relative_to(top))
        for file in top.rglob("*.[ch]")
        if re.search(pattern, prose.sub("", file.read_text()), re.IGNORECASE)
    }


def test_only_the_list_of_formats_knows_of_debezium() -> None:
    files = daemon_files_with("debezium")
    assert {file for file in files if not file.startswith("format/debezium/")} == {
        "format/format.c"
    }


def test_only_its_own_functions_change_the_position() -> None:
    member = r"position(\.|->)[\w.]+"
    writes = rf"{member}\s*([-+|]?=[^=]|\+\+|--)|(\*|\.|->)position = \(Position\)"
    pointers = rf"(?<!const )\b\w+ \*\w+ = &[\w>.-]*{member}"
    owners = {"position/position.c", "position/state_read.c", "position/state_write.c"}
    assert daemon_files_with(f"{writes}|{pointers}") == owners


def test_no_stage_after_the_source_can_reach_postgresql() -> None:
    stages = ("pipeline/sequencer", "transform/", "format/", "record/", "sink/")
    files = daemon_files_with(r"\bconnection_\w+\(|\bPQ\w+\(|\bcatalog_\w+\(")
    assert "source/stream.c" in files
    assert [file for file in files if file.startswith(stages)] == []
