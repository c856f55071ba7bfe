"""make, as a user runs it, and the packages and the image that it builds."""

import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from .installation import clean_environment, server_major
from .paths import BUILD, MAKE_LOCK, ROOT, locked
from .process import run

# The make that started the tests may be building with a sanitizer, and has a job server.
_OF_THE_CALLING_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "BUILD", "PLUGIN_CFLAGS", "PYTHONPATH")

PG_CONFIG = os.path.abspath(shutil.which(os.environ.get("PG_CONFIG") or "pg_config") or "pg_config")


def user_environment() -> dict[str, str]:
    kept = {k: v for k, v in clean_environment().items() if k not in _OF_THE_CALLING_MAKE}
    return {**kept, "PG_CONFIG": PG_CONFIG}


def make(*arguments: str, checkout: Path = ROOT) -> str:
    with locked(MAKE_LOCK) if checkout == ROOT else nullcontext():
        return run(["make", "-s", "-j2", *arguments], cwd=checkout, env=user_environment())


def require_debian_server() -> None:
    if run([PG_CONFIG, "--pkglibdir"]).strip() != f"/usr/lib/postgresql/{server_major()}/lib":
        pytest.skip("packages are built only for Debian's servers")


def _build(target: str, patterns: list[str], folder: Path) -> list[Path]:
    """Copy the results, since a parallel run may make them anew."""
    with locked(BUILD / "deb.lock"):
        make(target)
        newest = (max(BUILD.glob(pattern), key=os.path.getmtime) for pattern in patterns)
        return [Path(shutil.copy(file, folder)) for file in newest]


def build_packages(folder: Path) -> tuple[Path, Path]:
    """Run `make deb`, and copy the daemon's package and the plugin's into `folder`."""
    require_debian_server()
    patterns = ["walferry_*.deb", f"postgresql-{server_major()}-walferry_*.deb"]
    daemon, plugin = _build("deb", patterns, folder)
    return daemon, plugin


def build_image(folder: Path) -> Path:
    """Run `make image`, and copy its archive into `folder`."""
    if not shutil.which("dpkg"):
        pytest.skip("the image is built only on Debian")
    (archive,) = _build("image", ["walferry_*.oci.tar"], folder)
    return archive


def files_under(root: Path) -> set[str]:
    return {str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()}
