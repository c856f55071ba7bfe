"""Measuring in turns."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import TypeVar

from .results import Sample

K = TypeVar("K")
T = TypeVar("T")

LEAST_SECONDS = 3  # for a timed run, since a shorter one varies too much


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def interleave(
    contenders: Mapping[K, Callable[[], T]], runs: int, warm_up: bool = True
) -> dict[K, list[T]]:
    """Run each in turn, so that a slow spell of the machine falls on all alike.

    With `warm_up` a first round, which fills caches and warms compilers, is not counted.
    """
    samples: dict[K, list[T]] = {name: [] for name in contenders}
    for round_number in range(0 if warm_up else 1, runs + 1):
        for name, measure in contenders.items():
            progress(f"  {name}: {f'run {round_number}' if round_number else 'warm-up'}")
            sample = measure()
            if round_number:
                samples[name].append(sample)
    return samples


def _repeat(measure: Callable[[], Sample], least_seconds: float) -> Sample:
    """The sample is that of the average pass, and `timed_seconds` is the time of all passes."""
    passes = [measure()]
    while (timed := sum(each["seconds"] for each in passes)) < least_seconds:
        passes.append(measure())
    sample = {name: fmean(each[name] for each in passes) for name in passes[0]}
    if "peak_rss" in sample:
        sample["peak_rss"] = max(each["peak_rss"] for each in passes)
    return {**sample, "timed_seconds": timed}


def time_in_turns(
    contenders: Mapping[K, Callable[[], Sample]], runs: int, scale: float, warm_up: bool = True
) -> dict[K, list[Sample]]:
    """A fast contender makes several passes in its turn, so that the run is long enough.

    A trial at a small scale is meant to be quick, so its runs are shorter in proportion.
    """
    least_seconds = LEAST_SECONDS * min(scale, 1)
    turns = {name: partial(_repeat, measure, least_seconds) for name, measure in contenders.items()}
    return interleave(turns, runs, warm_up)


def check_count(who: str, delivered: int, expected: int) -> None:
    if delivered != expected:
        raise SystemExit(f"{who} delivered {delivered} records of {expected}")
