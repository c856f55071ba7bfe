"""The samples of earlier and present runs, kept in one JSON file."""

import json
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

Sample = dict[str, float]


class Key(NamedTuple):
    """`path` is where the changes went: "tcp" or "unix" into nothing, "kafka", and so on."""

    path: str
    workload: str
    contender: str

    def __str__(self) -> str:
        return "/".join(self)


class Results:
    """Measuring something again replaces its samples, and leaves the others."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._series: dict[str, Any] = json.loads(file.read_text()) if file.exists() else {}

    def add(self, samples: Mapping[Key, list[Sample]], conditions: str) -> None:
        for key, taken in samples.items():
            self._series[str(key)] = {"conditions": conditions, "samples": taken}
        self.file.parent.mkdir(parents=True, exist_ok=True)
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps(self._series, indent=1) + "\n")
        draft.replace(self.file)

    def __contains__(self, key: Key) -> bool:
        return str(key) in self._series

    def on(self, *paths: str) -> list[Key]:
        keys = (Key(*name.split("/")) for name in self._series)
        return [key for key in keys if key.path in paths]

    def conditions(self) -> list[str]:
        return sorted({series["conditions"] for series in self._series.values()})

    def values(self, key: Key, figure: str) -> list[float]:
        """Empty if this contender has no such figure; KeyError if it was not measured."""
        return [sample[figure] for sample in self._series[str(key)]["samples"] if figure in sample]

    def median(self, key: Key, figure: str) -> float:
        return median(self.values(key, figure))

    def rates(self, key: Key) -> list[float]:
        pairs = zip(self.values(key, "rows"), self.values(key, "seconds"), strict=True)
        return [rows / seconds for rows, seconds in pairs]

    def rate(self, key: Key) -> float:
        return median(self.rates(key))
