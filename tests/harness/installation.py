"""A private copy of a PostgreSQL installation, so that the plugin never goes into the real one."""

import os
import pwd
import re
from pathlib import Path
from typing import Any

from .paths import MAKE_LOCK, ROOT, locked
from .process import run


def as_server_user() -> dict[str, Any]:
    """Options for subprocess that drop root, which PostgreSQL refuses to run as."""
    if os.geteuid() != 0:
        return {}
    user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def give_to_server_user(path: Path) -> None:
    if user := as_server_user():
        os.chown(path, user["user"], user["group"])


def clean_environment() -> dict[str, str]:
    """Our environment without what could point a test at the developer's own servers."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("PG", "WALFERRY_"))}


def _chosen_pg_config() -> str:
    return os.environ.get("PG_CONFIG") or "pg_config"


def server_major(pg_config: str | None = None) -> int:
    """The major version of the server under test, or of another."""
    return int(re.findall(r"\d+", run([pg_config or _chosen_pg_config(), "--version"]))[0])


class Installation:
    """The trees that PG_CONFIG describes, copied under `root` as DESTDIR would lay them out.

    PostgreSQL finds its lib and share trees relative to its own binary, so the copy just runs.
    conda-forge's does not: see `_relocate`.
    """

    def __init__(self, root: Path, pg_config: str | None = None) -> None:
        self.root = root
        self.pg_config = pg_config or _chosen_pg_config()
        self.version = self._ask("--version")
        self.major = server_major(self.pg_config)
        self.bindir = self._copy(self._source("--bindir"))
        self.pkglibdir = self._copy(self._source("--pkglibdir"))
        self.sharedir = self._copy(self._source("--sharedir"))
        # A self-contained build, such as conda-forge's, loads its own libraries from bin/../lib.
        if self._source("--libdir").parent == self._source("--bindir").parent:
            self._copy(self._source("--libdir"))
        prefix = self._source("--bindir").parent
        if (prefix / "conda-meta").is_dir():
            for program in ("postgres", "initdb"):
                self._relocate(self.bindir / program, prefix)
        self.pg_regress = self._source("--pgxs").parents[1] / "test" / "regress" / "pg_regress"
        self._open_to_server_user()

    def install_plugin(self, tree: Path = ROOT) -> None:
        """Build the plugin for this server, if need be, and install it into the copy."""
        # The calling make's job server does not reach us through pytest.
        env = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS")}
        # A relative path would not lead to the server from another tree.
        is_path = "/" in self.pg_config and tree != ROOT
        pg_config = os.path.abspath(self.pg_config) if is_path else self.pg_config
        command = ["make", "install-plugin", f"PG_CONFIG={pg_config}", f"DESTDIR={self.root}"]
        with locked(MAKE_LOCK):
            run(command, cwd=tree, env=env)
        self._open_to_server_user()

    def has_setting(self, name: str) -> bool:
        """Whether the server knows a setting. Minor releases add some, so the major can't tell."""
        described = run([self.bindir / "postgres", "--describe-config"])
        sample = (self.sharedir / "postgresql.conf.sample").read_text()
        return f"\n{name}\t" in f"\n{described}" or f"#{name} =" in sample

    def _ask(self, option: str) -> str:
        return run([self.pg_config, option]).strip()

    def _source(self, option: str) -> Path:
        return Path(self._ask(option))

    def _copy(self, source: Path) -> Path:
        target = self.root / source.relative_to("/")
        target.mkdir(parents=True, exist_ok=True)
        run(["cp", "-R", "--no-dereference", "--remove-destination", f"{source}/.", target])
        # A walferry that is really installed must not stand in for the one under test.
        for stale in list(target.rglob("walferry*.*")):
            stale.unlink()
        return target

    def _relocate(self, program: Path, prefix: Path) -> None:
        """Point a conda program at the copy's lib and share, for $libdir and CREATE EXTENSION.

        conda writes the prefix over a longer placeholder and pads it with NULs, which defeats
        PostgreSQL's search relative to its binary. The padding has room for our root.
        """
        root = os.fsencode(self.root)
        path = re.escape(os.fsencode(prefix)) + rb"/(?:lib|share)(?:/[^\0 ]*)?\0"
        padded = b"(" + path + b")" + rb"\0" * len(root)
        patched, count = re.subn(padded, lambda found: root + found[1], program.read_bytes())
        if count == 0:
            raise RuntimeError(f"cannot move {prefix} under {self.root}: shorten either path")
        program.write_bytes(patched)

    def _open_to_server_user(self) -> None:
        run(["chmod", "-R", "a+rX", self.root])  # whatever the umask
