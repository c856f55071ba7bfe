"""The Debian packages. They are inspected and unpacked, never installed on this machine."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.installation import server_major
from harness.packages import build_packages, files_under
from harness.paths import scratch_folder
from harness.process import run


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


@pytest.mark.slow
def test_lintian_has_no_errors_or_warnings(packages: tuple[Path, Path]) -> None:
    run(["lintian", "--fail-on", "error,warning", *packages])
