"""The Debian packages. These tests inspect them, and those in containers/ install them."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.installation import server_major
from harness.packages import build_packages, files_under
from harness.paths import scratch_folder
from harness.process import run
from harness.systemd import read_unit


@pytest.fixture(scope="module")
def packages() -> Iterator[tuple[Path, Path]]:
    with scratch_folder() as folder:
        yield build_packages(folder)


def depends(package: Path) -> set[str]:
    return set(re.findall(r"(?:^|, )([^ ,\n]+)", run(["dpkg-deb", "-f", package, "Depends"])))


def test_each_depends_on_its_own_libraries_alone(packages: tuple[Path, Path]) -> None:
    daemon, plugin = map(depends, packages)
    assert daemon >= {"libc6", "libpq5", "librdkafka1", "libprotobuf-c1", "libsystemd0"}
    assert not any(name.startswith("postgresql") for name in daemon)
    assert plugin == {"libc6", "libprotobuf-c1", f"postgresql-{server_major()}"}


def test_both_fit_on_one_host(packages: tuple[Path, Path], scratch: Path) -> None:
    for package in packages:
        run(["dpkg-deb", "-x", package, scratch / package.stem])
    daemon, plugin = (files_under(scratch / package.stem) for package in packages)
    assert {"usr/bin/walferry", "usr/share/man/man1/walferry.1.gz"} <= daemon
    assert f"usr/lib/postgresql/{server_major()}/lib/walferry.so" in plugin
    assert not daemon & plugin


def test_the_unit_runs_only_programs_that_are_sure_to_be_installed(
    packages: tuple[Path, Path], scratch: Path
) -> None:
    run(["dpkg-deb", "-x", packages[0], scratch])
    unit = read_unit(scratch / "usr/lib/systemd/system/walferry@.service", "a")
    programs = {shlex.split(line)[0] for name, line in unit.items() if name.startswith("Exec")}
    foreign = programs - {f"/{file}" for file in files_under(scratch)}
    assert foreign
    for program in foreign:
        # Depending on the release, dpkg knows a program under /bin or under /usr/bin.
        found = run(["dpkg-query", "--search", f"*{program}"]).splitlines()
        (owner,) = {line.split(":")[0] for line in found if not line.startswith("diversion")}
        essential = run(["dpkg-query", "-Wf", "${Essential}", owner]) == "yes"
        assert essential or owner in depends(packages[0]), f"{program} is from {owner}"


@pytest.mark.slow
def test_lintian_has_no_errors_or_warnings(packages: tuple[Path, Path]) -> None:
    run(["lintian", "--fail-on", "error,warning", *packages])
