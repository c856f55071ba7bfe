"""Runs the manual's commands on a pretended host: a scratch folder, with no root and no systemd.

`apt-get install` unpacks a package file, or checks that a named package is installed, so the
maintainer scripts never run. `systemctl` and `journalctl` have a stand-in that runs the unit's
commands outside its sandbox and hears its notifications. `systemd-sysusers` is a dry run, and
`sudo -u NAME` connects as that role.
"""

import os
import re
import shlex
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import Database, Installation, Postgres, Topics, json_lines, wait_until
from harness.packages import PG_CONFIG, user_environment
from harness.paths import ROOT
from harness.ports import HOST, reserve_port
from harness.process import Process, run
from harness.protos import GENERATED
from harness.systemd import NotifySocket, read_unit

Block = tuple[str, str]

# A line with its continuations, and with its here-document if it has one.
_COMMAND = re.compile(r"^\S.*<<'(\w+)'\n(?s:.*?)^\1$|^\S(?:.*\\\n)*.*", re.MULTILINE)
_UNTIL_STOPPED = re.compile(r"walferry (run|tail)(?!.*--exit)")


def blocks(page: str, section: str = "") -> list[Block]:
    """The (language, text) of a page's fenced blocks, or of those under one `##` heading."""
    text = (ROOT / page).read_text()
    if section:
        (text,) = (part for part in text.split("\n## ") if part.startswith(f"{section}\n"))
    found = re.findall(r"^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no commands under {section!r}"
    return found


def commands(script: str) -> list[str]:
    return [found[0] for found in _COMMAND.finditer(script)]


def run_example_subscriber(brokers: str, topic: str, timeout: float = 600) -> str:
    """Return what the manual's subscriber prints for all that a topic holds."""
    argv = [sys.executable, ROOT / "docs/examples/subscriber.py", "--exit", brokers, topic]
    return run(argv, timeout, env={**os.environ, "PYTHONPATH": str(GENERATED)})


class Host:
    """A root folder with a PostgreSQL that knows nothing of walferry, and a database to capture.

    The manual's `shop` becomes `name`, since the broker is shared.
    """

    def __init__(self, folder: Path, brokers: str, name: str, cleanup: ExitStack) -> None:
        folder.mkdir(exist_ok=True)
        self.root = folder / "root"
        self.name = name
        self.cwd = folder
        self.output = ""
        self.background: list[Process] = []
        self.manager = cleanup.enter_context(NotifySocket(folder / "notify"))
        self._folder = folder
        self._brokers = brokers
        self._http = f"{HOST}:{reserve_port()}"
        self._cleanup = cleanup
        self._unit: dict[str, str] = {}
        kafka = Topics(brokers)
        cleanup.callback(lambda: kafka.delete(*kafka.partitions(name)))
        untouched = {"wal_level": None, "output_plugin_libraries": None}
        self.server = cleanup.enter_context(
            Postgres.create(Installation(self.root, PG_CONFIG), folder / "server", untouched)
        )
        self.db: Database = self.server.create_database(name)
        self.db.sql("""CREATE TABLE orders (id int PRIMARY KEY, total numeric);
                       INSERT INTO orders VALUES (1, 5)""")

    def follow(self, steps: list[Block]) -> None:
        for language, text in steps:
            local = self._localise(text)
            if language == "sh":
                for command in commands(local):
                    self.output += self._run(command)
            elif language == "sql":
                if not self.server.installation.has_setting("output_plugin_libraries"):
                    local = re.sub(r"ALTER SYSTEM SET output_plugin_libraries.*", "", local)
                self.db.psql(local)
            elif language == "ini":
                self.server.configure(dict(re.findall(r"^(\S+) = '(.*)'$", local, re.MULTILINE)))
                self.server.restart()
            else:
                assert language == "json", f"cannot follow a block of {language}"

    def wait_for_event(self, **fields: Any) -> dict[str, Any]:
        """From the last command that runs until it is stopped."""

        def shown() -> dict[str, Any] | None:
            for process in self.background:
                process.require_running()
            events = json_lines(self.background[-1].log_path.with_suffix(".out").read_text())
            return next((event for event in events if fields.items() <= event.items()), None)

        return wait_until(shown, f"an event with {fields}")

    def _localise(self, text: str) -> str:
        text = re.sub(r"\bshop\b", self.name, text)
        text = re.sub(r"(postgresql-(?:server-dev-)?)15", rf"\g<1>{self.server.major}", text)
        text = text.replace("localhost:9092", self._brokers)
        text = re.sub(r"127\.0\.0\.1:9641", self._http, text)
        return re.sub(r"(?<![\w/])/(etc|usr)/", rf"{self.root}/\1/", text)

    def _environment(self, role: str = "postgres") -> dict[str, str]:
        path = [self.root / "usr/local/bin", self.root / "usr/bin", self.server.installation.bindir]
        return {
            **user_environment(),
            "PATH": ":".join([*map(str, path), os.environ["PATH"]]),
            "PGHOST": str(self.server.folder),
            "PGPORT": str(self.server.port),
            "PGUSER": role,
            "DESTDIR": str(self.root),
            "MAKEFLAGS": "-j2",
            "URL": ROOT.as_uri(),
            "no_proxy": HOST,
        }

    def _run(self, command: str) -> str:
        role = re.match(r"sudo -u (\w+)", command)
        command = re.sub(r"\bsudo (-u \w+ )?", "", command)
        env = self._environment(role[1] if role else "postgres")
        match command.replace("\\\n", "").split():
            case ["apt-get", "install", *packages]:
                self._install(packages)
            case ["systemctl", *arguments]:
                return self._systemctl(arguments)
            case ["journalctl", "-u", unit] if unit == f"walferry@{self.name}":
                return self.background[-1].log
            case ["systemd-sysusers"]:
                users = self.root / "usr/local/lib/sysusers.d/walferry.conf"
                return run(["systemd-sysusers", "--dry-run", f"--root={self.root}", users])
            case ["cd", folder]:
                self.cwd /= folder
            case _ if _UNTIL_STOPPED.match(command):
                self._spawn(command, env)
            case _:
                return run(["bash", "-ec", command], cwd=self.cwd, env=env)
        return ""

    def _install(self, packages: list[str]) -> None:
        for package in packages:
            if package.endswith(".deb"):
                (file,) = self.cwd.glob(package)
                run(["dpkg-deb", "-x", file, self.root])
            elif "server-dev" not in package:  # PG_CONFIG may name a server from elsewhere
                assert run(["dpkg-query", "-Wf", "${db:Status-Status}", package]) == "installed"

    def _spawn(self, command: str, env: dict[str, str]) -> Process:
        log = self._folder / f"command-{len(self.background)}.log"
        with log.with_suffix(".out").open("wb") as output:
            process = Process(shlex.split(command), log, stdout=output, cwd=self.cwd, env=env)
        self._cleanup.callback(process.kill)
        self.background.append(process)
        if " run " in command:  # a reader sees it start before typing the next command
            process.wait_for_log("streaming from")
        return process

    def _systemctl(self, arguments: list[str]) -> str:
        unit = f"walferry@{self.name}"
        if arguments == ["restart", "postgresql"]:
            self.server.restart()
        elif arguments == ["enable", "--now", unit]:
            (path,) = self.root.glob("usr/**/lib/systemd/system/walferry@.service")
            self._unit = read_unit(path, self.name)
            env = {**self._environment(self._unit["User"]), **self.manager.environment(120)}
            service = self._spawn(self._localise(self._unit["ExecStart"]), env)
            self.manager.wait_for("READY=1", service)
        elif arguments == ["status", unit]:
            return f"Status: {self.manager.status}\n"
        elif arguments == ["reload", unit]:
            service = self.background[-1]
            run(shlex.split(self._unit["ExecReload"].replace("$MAINPID", str(service.pid))))
            service.wait_for_log("reloaded the settings")
        elif arguments == ["disable", "--now", unit]:
            self.background[-1].send(signal.SIGTERM)
            assert self.background[-1].wait() == 0
        else:
            assert arguments == ["daemon-reload"], f"no stand-in for systemctl {arguments}"
        return ""
