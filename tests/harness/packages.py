"""make, as a user runs it, and the packages that it builds."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest

from .installation import clean_environment, server_major
from .paths import BUILD, ROOT
from .process import run

# The make that started the tests may be building with a sanitizer, and has a job server.
_OF_THE_CALLING_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "BUILD", "PLUGIN_CFLAGS", "PYTHONPATH")

PG_CONFIG = os.path.abspath(shutil.which(os.environ.get("PG_CONFIG") or "pg_config") or "pg_config")


def user_environment() -> dict[str, str]:
    kept = {k: v for k, v in clean_environment().items() if k not in _OF_THE_CALLING_MAKE}
    return {**kept, "PG_CONFIG": PG_CONFIG}


def make(*arguments: str, checkout: Path = ROOT) -> str:
    BUILD.mkdir(exist_ok=True)
    with (BUILD / "install-plugin.lock").open("w") as lock:
        if checkout == ROOT:
            fcntl.flock(lock, fcntl.LOCK_EX)  # parallel runs share one build folder
        return run(["make", "-s", "-j2", *arguments], cwd=checkout, env=user_environment())


def require_debian_server() -> None:
    if run([PG_CONFIG, "--pkglibdir"]).strip() != f"/usr/lib/postgresql/{server_major()}/lib":
        pytest.skip("packages are built only for Debian's servers")


def build_packages(folder: Path) -> tuple[Path, Path]:
    """Run `make deb`, and copy the daemon's package and the plugin's into `folder`."""
    require_debian_server()
    with (BUILD / "deb.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        make("deb")
        daemon, plugin = (
            Path(shutil.copy(max(BUILD.glob(f"{name}_*.deb"), key=os.path.getmtime), folder))
            for name in ("walferry", f"postgresql-{server_major()}-walferry")
        )
    return daemon, plugin


def files_under(root: Path) -> set[str]:
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}
