"""Child processes that log to a file and never outlive the test run."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

from .wait import TIMEOUT, wait_until

Argv = Sequence[str | Path]

# The kernel sends the parent-death signal when the forking *thread* ends, so one thread that
# lasts as long as the run does all the forking.
_forker = ThreadPoolExecutor(max_workers=1)


def run(argv: Argv, timeout: float = 600, **options: Any) -> str:
    """Run a program to its end and return its output; a failure shows all that it printed."""
    done = subprocess.run(
        argv, capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )
    if done.returncode != 0:
        command = " ".join(map(str, argv))
        raise RuntimeError(f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def tail(path: Path, lines: int = 40, start: int = 0) -> str:
    """The last lines of a log, from byte `start` on."""
    text = path.read_bytes()[start:].decode(errors="replace")
    return "\n".join(text.splitlines()[-lines:])


class Process:
    """One run of a program. It appends to `log_path`; `log` is this run's part alone."""

    def __init__(
        self, argv: Argv, log_path: Path, orphan_signal: str = "KILL", **options: Any
    ) -> None:
        self.name = Path(argv[0]).name
        self.log_path = log_path
        with log_path.open("ab") as log:
            self._log_start = log.tell()
            # Its own session keeps Ctrl-C away from it, so that we stop things in order.
            self._child = _forker.submit(
                subprocess.Popen,
                ["setpriv", "--pdeathsig", orphan_signal, *argv],
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options},
            ).result()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def log(self) -> str:
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def require_running(self) -> None:
        if not self.running:
            raise AssertionError(f"{self.name} exited {self._child.returncode}:\n{self._tail()}")

    def wait_for_log(self, pattern: str, timeout: float = TIMEOUT, count: int = 1) -> re.Match[str]:
        """Wait for the `count`th match in the log; give up at once if the process has ended."""

        def search() -> re.Match[str] | None:
            ended = not self.running  # sampled first: the last line may be the one we want
            match = next(
                islice(re.finditer(pattern, self.log, re.MULTILINE), count - 1, None), None
            )
            if ended and not match:
                self.require_running()
            return match

        return wait_until(search, f"{self.name} to log {pattern!r}", timeout)

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Wait for the end and return the exit code, or minus the signal."""
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{self.name} runs after {timeout:g} s:\n{self._tail()}") from None

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def terminate(self, timeout: float = TIMEOUT) -> int:
        self.send(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self) -> int:
        self.send(signal.SIGKILL)
        return self.wait()

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)
        wait_until(lambda: stat_of(self.pid)[0] == "T", f"{self.name} to stop")

    def thaw(self) -> None:
        self.send(signal.SIGCONT)

    def peak_rss(self) -> int:
        """The most bytes that were ever resident. Ask while the process runs."""
        self.require_running()
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def cpu_seconds(self) -> float:
        """User and system time of all threads so far. Ask while the process runs."""
        self.require_running()
        user, system = stat_of(self.pid)[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def _tail(self) -> str:
        return tail(self.log_path, start=self._log_start)


def stat_of(pid: int) -> list[str]:
    """The fields of /proc/PID/stat that follow the name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def children_of(pid: int) -> list[int]:
    """The children of a process's first thread, zombies included."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def cpu_time(pid: int) -> float:
    """Seconds that any process has run so far, to the nanosecond: Linux's clock_getcpuclockid."""
    return time.clock_gettime(~pid << 3 | 2)
