"""Figures as Markdown tables."""

from collections.abc import Mapping, Sequence
from statistics import median


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_table(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    if not rows:
        return
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    header = {name: name for name in widths}
    rule = {name: "-" * width for name, width in widths.items()}
    print(f"\n{title}\n")
    for row in (header, rule, *rows):
        print("| " + " | ".join(row[name].ljust(widths[name]) for name in widths) + " |")
