"""The commands of the README, getting started and installing, run outside the checkout."""

import json
import re
import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Topics, json_lines
from harness.packages import build_packages, make
from harness.paths import ROOT
from harness.typed import compile_proto
from support.documented import Host, blocks, commands

GETTING_STARTED = "docs/start/getting-started.md"
INSTALLING = "docs/start/installing.md"


@pytest.fixture
def host(scratch: Path, brokers: str, cleanup: ExitStack) -> Host:
    return Host(scratch, brokers, f"s{secrets.token_hex(6)}", cleanup)


def check_getting_started(host: Host, topics: Topics) -> None:
    printed = "".join(re.findall(r'^\{"op".*\n', host.output, re.MULTILINE))
    rows = [(event["op"], event["after"]) for event in json_lines(printed) if event.get("after")]
    assert rows == [("read", {"id": 1, "total": "5"}), ("insert", {"id": 7, "total": "12.50"})]
    stock = compile_proto((host.cwd / "orders.proto").read_text())
    assert stock.read(topics.read(f"{host.name}.public.orders")[-1].value).after.total == "12.50"
    assert re.search(r"^Status: (streaming|catching up|copying tables)", host.output, re.MULTILINE)
    assert re.search(r"^walferry_\w+", host.output, re.MULTILINE)
    assert host.db.slot(host.name) is None


def check_installed_manual(folder: Path) -> None:
    """The README links to every page, so this finds any that the package lacks."""
    links = re.findall(r"\]\(([^)#]+)", (folder / "README.md").read_text())
    assert "start/concepts.md" in links
    assert [link for link in links if not (folder / link).exists()] == []


def follow_readme_after_installing(host: Host) -> None:
    host.server.configure({"wal_level": "logical"})
    host.server.restart()
    steps = blocks("README.md", "Use it")[1:]
    host.follow(steps)
    host.db.sql("INSERT INTO orders VALUES (7, 12.50)")
    event = host.wait_for_event(op="insert")
    promised = json.loads(dict(steps)["json"])
    varying = {name: event[name] for name in ("commit_lsn", "xid", "commit_time")}
    assert event == {**promised, **varying}

    host.follow(blocks("README.md", "Notifications"))
    host.wait_for_event(op="notify", channel="jobs", payload="42")


def test_getting_started_from_the_packages(host: Host, topics: Topics) -> None:
    build_packages(host.cwd)
    host.follow(blocks(GETTING_STARTED))
    check_getting_started(host, topics)


def test_readme_from_the_packages(host: Host) -> None:
    build_packages(host.cwd)
    host.follow(blocks(GETTING_STARTED, "1. Install"))
    check_installed_manual(host.root / "usr/share/doc/walferry")
    follow_readme_after_installing(host)


def test_readme_has_no_other_commands() -> None:
    """Its first two would start this suite again, or a broker, so make only plans them."""
    first, *rest = blocks("README.md")
    assert rest == blocks("README.md", "Use it") + blocks("README.md", "Notifications")
    assert [command.split()[:2] for command in commands(first[1])] == [
        ["make", "demo"],
        ["make", "test"],
    ]
    assert "harness.demo" in make("-n", "demo", "MAKE=true")
    assert "pytest" in make("-n", "test", "MAKE=true")


@pytest.mark.parametrize("page", ["README.md", INSTALLING])
def test_the_listed_packages_hold_every_library(page: str) -> None:
    """This machine has more installed than the page lists, so a build could not tell."""
    (line,) = (c for _, text in blocks(page) for c in commands(text) if "apt-get" in c)
    (libraries,) = re.findall(r"^LIBRARIES := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for library in libraries.replace("libcrypto", "libssl").split():
        assert re.search(rf"\b(lib)?{library}(1g|4-openssl)?-dev\b", line), (
            f"{page} lacks {library}"
        )


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_from_a_clone(
    host: Host, topics: Topics, scratch: Path, brokers: str, cleanup: ExitStack
) -> None:
    """Of the last commit. One build serves two hosts, and is gone before either runs."""
    host.follow(blocks(INSTALLING, "Building") + blocks(INSTALLING, "Without packages"))
    other = Host(scratch.joinpath("other"), brokers, f"s{secrets.token_hex(6)}", cleanup)
    other.cwd = clone = host.cwd
    other.follow(blocks("README.md", "Use it")[:1])
    shutil.rmtree(clone)
    host.cwd = other.cwd = scratch

    host.follow(blocks(GETTING_STARTED)[1:])
    check_getting_started(host, topics)
    follow_readme_after_installing(other)
