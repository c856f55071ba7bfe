"""Includes point one way, as the Layout section of docs/architecture.md says."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)

# A folder may include its own headers and those of the rows above it, but not of its own row.
LAYERS = {
    "consumer": [
        {"base"},
        {"config", "event"},
        {"observe"},
        {"service"},
        {"source", "format", "sink"},
        {"position"},
        {"snapshot"},
        {"pipeline"},
        {"doctor"},
        {"cli"},
    ],
    "plugin": [{"decode", "notify", "standby"}],
}


@pytest.mark.parametrize("tree", LAYERS)
def test_includes_point_one_way(tree: str) -> None:
    top = ROOT / tree
    layer = {folder: row for row, folders in enumerate(LAYERS[tree]) for folder in folders}
    files = sorted(top.glob("*/*.[ch]"))
    assert {file.parent.name for file in files} == set(layer), "give each folder a layer"

    wrong = []
    for file in files:
        own = file.parent.name
        for header in INCLUDE.findall(file.read_text()):
            other = header.removeprefix("../").split("/")[0]
            if other != own and other in layer and layer[other] >= layer[own]:
                wrong.append(f"{file.relative_to(ROOT)} includes {header}")
    assert wrong == []
