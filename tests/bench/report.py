"""Interleaved measurement, and its results as Markdown tables."""

import sys
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import TypeVar

T = TypeVar("T")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def interleave(contenders: Mapping[str, Callable[[], T]], runs: int) -> dict[str, list[T]]:
    """Run each in turn, so that a slow spell of the machine falls on all alike.

    A first round, which fills caches and warms the broker's compiler, is not counted.
    """
    samples: dict[str, list[T]] = {name: [] for name in contenders}
    for round_number in range(runs + 1):
        for name, measure in contenders.items():
            progress(f"  {name}: {f'run {round_number}' if round_number else 'warm-up'}")
            sample = measure()
            if round_number:
                samples[name].append(sample)
    return samples


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def print_table(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    if not rows:
        return
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    header = {name: name for name in widths}
    rule = {name: "-" * width for name, width in widths.items()}
    print(f"\n{title}\n")
    for row in (header, rule, *rows):
        print("| " + " | ".join(row[name].ljust(widths[name]) for name in widths) + " |")
