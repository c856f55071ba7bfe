"""The walferry binary, run as a user would run it."""

import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from .installation import clean_environment
from .paths import daemon_binary
from .process import Process
from .wait import TIMEOUT, wait_until

Args = Sequence[str | Path]

_SANITIZER_REPORT = re.compile(r"^==\d+==.*Sanitizer|: runtime error: |^\w+: \w+Sanitizer", re.M)


def check_sanitizers(log: str) -> None:
    """Fail on a sanitizer's report, which may come with any exit code."""
    if report := _SANITIZER_REPORT.search(log):
        raise AssertionError(f"sanitizer report:\n{log[report.start() :][:8000]}")


def _environment(extra: dict[str, str] | None) -> dict[str, str]:
    return {"UBSAN_OPTIONS": "print_stacktrace=1", **clean_environment(), **(extra or {})}


def json_lines(text: str) -> list[dict[str, Any]]:
    """Parse whole lines. Not splitlines(), which also splits at characters legal in JSON."""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def run_walferry(
    *args: str | Path,
    expect: int | None = 0,
    env: dict[str, str] | None = None,
    stdin: str = "",
    timeout: float = 2 * TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Run walferry to its end with exactly these arguments. `expect=None` allows any exit code."""
    done = subprocess.run(
        [daemon_binary(), *args],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="backslashreplace",
        env=_environment(env),
        timeout=timeout,
    )
    check_sanitizers(done.stderr)
    if expect is not None and done.returncode != expect:
        command = " ".join(map(str, args))
        raise AssertionError(
            f"walferry {command} exited {done.returncode}, not {expect}:\n{done.stderr}"
        )
    return done


class Daemon(Process):
    """A walferry in the background: `log` is its standard error, `output` its standard output."""

    def __init__(self, args: Args, log_path: Path, env: dict[str, str] | None = None) -> None:
        self.output_path = log_path.with_suffix(".out")
        with self.output_path.open("wb") as output:
            super().__init__(
                [daemon_binary(), *args], log_path, stdout=output, env=_environment(env)
            )

    @property
    def output(self) -> str:
        data = self.output_path.read_bytes()
        return data[: data.rfind(b"\n") + 1].decode()  # the last line may be half written

    def wait_for_output(self, count: int, timeout: float = TIMEOUT) -> list[dict[str, Any]]:
        """Wait for at least `count` JSON lines on standard output, and return all there are."""

        def enough() -> list[dict[str, Any]] | None:
            ended = not self.running
            lines = json_lines(self.output)
            if ended and len(lines) < count:
                self.require_running()
            return lines if len(lines) >= count else None

        return wait_until(enough, f"{count} lines of output", timeout)

    def peak_rss(self) -> int:
        """Under a sanitizer this ends the test as skipped, so ask after the other checks."""
        if re.search(rb"__[atm]san_init", daemon_binary().read_bytes()):
            pytest.skip("a sanitizer replaces malloc and takes memory of its own")
        return super().peak_rss()

    def wait(self, timeout: float = TIMEOUT) -> int:
        code = super().wait(timeout)
        check_sanitizers(self.log)
        return code

    def stop(self, timeout: float = TIMEOUT) -> None:
        """SIGTERM, which must end in exit code 0."""
        code = self.terminate(timeout)
        assert code == 0, f"walferry exited {code} on SIGTERM:\n{self._tail()}"
