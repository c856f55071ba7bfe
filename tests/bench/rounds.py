"""Measuring in turns."""

import sys
from collections.abc import Callable, Mapping
from typing import TypeVar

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


def check_count(who: str, delivered: int, expected: int) -> None:
    if delivered != expected:
        raise SystemExit(f"{who} delivered {delivered} records of {expected}")
