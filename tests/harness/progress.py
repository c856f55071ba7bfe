"""The rules that every file of `--progress-trace` obeys, written apart from the daemon's own."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

Change = dict[str, Any]

PUBLISHING = ("copying_tables", "catching_up", "streaming")
MAKING_SLOT = ("enabling_decoding", "waiting_for_transactions")
ORDER = (
    "connecting",
    "spare",
    "checking",
    *MAKING_SLOT,
    "initializing_decoding",
    *PUBLISHING,
    "retrying",
    "stopped",
)
COUNTERS = ("tables_copied", "tables_total", "rows_copied")

_PHASES_OF = {"run": set(ORDER), "init": set(ORDER) - {"spare", *PUBLISHING}}
TRACED_COMMANDS = tuple(_PHASES_OF)


def phases(trace: Sequence[Change]) -> list[str]:
    """The phases that were entered, in order."""
    names = [change["phase"] for change in trace]
    return [name for before, name in pairwise([None, *names]) if name != before]


def _check_change(change: Change, command: str, can_enable_decoding: bool) -> None:
    phase = change["phase"]
    assert phase in _PHASES_OF[command], f"no phase of `{command}`"
    assert phase != "enabling_decoding" or can_enable_decoding, "the server cannot enable decoding"
    assert change["tables_copied"] <= change["tables_total"], "more tables copied than due"
    assert (change["bytes_left"] > 0) == (phase == "catching_up"), "WAL left, or none, out of place"
    if phase == "copying_tables":
        assert change["tables_total"] > 0, "nothing to copy"
    elif phase in PUBLISHING:
        assert change["tables_copied"] == change["tables_total"], "a copy is unfinished"


def _check_step(before: Change, after: Change) -> None:
    old, new = before["phase"], after["phase"]
    assert old != "stopped", "a change after the end"
    assert after["elapsed_ms"] >= before["elapsed_ms"], "time fell"
    if after["attempt"] != before["attempt"]:
        assert after["attempt"] == before["attempt"] + 1, "attempts are out of order"
        assert (old, new) == ("retrying", "connecting"), "an attempt did not end, or not begin"
        return
    copies_again = old in PUBLISHING and new == "copying_tables"
    assert ORDER.index(new) >= ORDER.index(old) or copies_again, "phases are out of order"
    if new in PUBLISHING:
        assert old in ("initializing_decoding", *PUBLISHING), "decoding was not initialized"
    for counter in COUNTERS:
        assert after[counter] >= before[counter], f"{counter} fell"


def check_trace(
    trace: Sequence[Change], command: str, cut_short: bool, can_enable_decoding: bool = False
) -> None:
    """One process's changes. `cut_short`: it had no chance to end its last phase."""
    if not trace:
        assert cut_short, "no progress at all"
        return
    assert (trace[0]["attempt"], trace[0]["phase"]) == (1, "connecting"), "a wrong beginning"
    has_published = False
    for index, change in enumerate(trace):
        try:
            _check_change(change, command, can_enable_decoding)
            if index > 0:
                _check_step(trace[index - 1], change)
            assert not (has_published and change["phase"] in MAKING_SLOT), "a second slot"
        except AssertionError as problem:
            lines = "\n".join(map(str, trace[max(index - 3, 0) : index + 1]))
            raise AssertionError(f"progress trace: {problem}, in the last of:\n{lines}") from None
        has_published |= change["phase"] in PUBLISHING
    assert cut_short or trace[-1]["phase"] == "stopped", f"{trace[-1]} did not end"
