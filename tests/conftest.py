"""Hooks and fixtures. A test that stops or reconfigures a server must start its own."""

import os
import secrets
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness import Database, Installation, Kafka, Pipeline, Postgres, Proxy, Topics
from harness.installation import server_major
from harness.paths import BUILD, daemon_binary, scratch_folder
from harness.postgres import Settings
from harness.process import tail
from harness.registry import Registry

BROKERS_VARIABLE = "WALFERRY_TEST_BROKERS"
INTEGRATION = Path(__file__).parent / "integration"


def pytest_configure(config: pytest.Config) -> None:
    """Declare a marker for each folder of tests, so that -m can mix folders and other markers."""
    for folder in sorted({path.parent.name for path in INTEGRATION.glob("*/test_*.py")}):
        config.addinivalue_line("markers", f"{folder}: the tests in tests/integration/{folder}")


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.path.parent.parent == INTEGRATION and item.path.name.startswith("test_"):
        item.add_marker(item.path.parent.name)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    """Start one broker before the workers, which find it in the environment that they inherit."""
    if not os.environ.get(BROKERS_VARIABLE):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = stack.enter_context(scratch_folder())
        os.environ[BROKERS_VARIABLE] = stack.enter_context(Kafka(folder)).brokers


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Function,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show the end of each log with a failure, since the scratch folders will be gone."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", {})
        logs = sorted(fixtures["scratch"].glob("**/*.log")) if "scratch" in fixtures else []
        logs += [fixtures["postgres"].log_path] if "postgres" in fixtures else []
        for log in logs:
            # Kafka's segments end in .log as well, and a failure in teardown may find no server.
            if "data" not in log.parts and log.exists():
                report.sections.append((str(log), tail(log, lines=12)))
    return report


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Print what tests gave to `record_property("summary", ...)`, even those that passed."""
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            if summary := dict(report.user_properties).get("summary"):
                terminalreporter.write_line(f"\n{summary}")


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Honour `@pytest.mark.newer_server(17)` before any fixture starts a server."""
    for marker in item.iter_markers("newer_server"):
        (needed,) = marker.args
        if server_major() < needed:
            pytest.skip(f"needs PostgreSQL {needed} or later")


@pytest.fixture(scope="session")
def session_scratch() -> Iterator[Path]:
    with scratch_folder() as folder:
        yield folder


@pytest.fixture(scope="module")
def module_scratch() -> Iterator[Path]:
    """A worker may come back to a module, whose fixtures then need an empty folder again."""
    with scratch_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def installation(session_scratch: Path) -> Installation:
    """A copy of the server that PG_CONFIG names, with the plugin installed."""
    copy = Installation(session_scratch / "installation")
    copy.install_plugin()
    return copy


@pytest.fixture(scope="session")
def postgres(installation: Installation, session_scratch: Path) -> Iterator[Postgres]:
    """The shared cluster. Each worker has one, as a new slot waits for all open transactions."""
    with Postgres.create(installation, session_scratch / "postgres") as server:
        yield server


@pytest.fixture(scope="session")
def brokers(session_scratch: Path) -> Iterator[str]:
    """The shared broker's address."""
    if running := os.environ.get(BROKERS_VARIABLE):
        yield running
    else:
        with Kafka(session_scratch / "kafka") as kafka:
            yield kafka.brokers


@pytest.fixture(scope="session")
def registry(session_scratch: Path) -> Iterator[Registry]:
    """The shared Schema Registry. Each worker that needs one has its own."""
    with Registry(session_scratch / "registry") as server:
        yield server


@pytest.fixture
def topics(brokers: str) -> Topics:
    return Topics(brokers)


@pytest.fixture
def scratch() -> Iterator[Path]:
    """Like tmp_path, but the server's user can enter it."""
    with scratch_folder() as folder:
        yield folder


@pytest.fixture
def cleanup(scratch: Path) -> Iterator[ExitStack]:
    """Undoes in reverse order what the factories below make, before `scratch` is removed."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def private_binary(scratch: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Copy the daemon, so that a build during a long test does not change what is tested."""
    monkeypatch.setenv("WALFERRY_BIN", str(shutil.copy(daemon_binary(), scratch)))


@pytest.fixture
def new_database(postgres: Postgres, cleanup: ExitStack) -> Callable[..., Database]:
    """`new_database(encoding="UTF8")` on the shared cluster."""

    def make(encoding: str = "UTF8") -> Database:
        database = postgres.create_database(encoding=encoding)
        cleanup.callback(postgres.drop_database, database)
        return database

    return make


@pytest.fixture
def db(new_database: Callable[..., Database]) -> Database:
    return new_database()


@pytest.fixture
def new_pipeline(
    request: pytest.FixtureRequest, scratch: Path, cleanup: ExitStack
) -> Callable[..., Pipeline]:
    """`new_pipeline(db, kafka=None)` with its own slot and prefix; None is the shared broker."""

    def make(db: Database, kafka: Kafka | None = None) -> Pipeline:
        address = kafka.brokers if kafka else request.getfixturevalue("brokers")
        made = Pipeline(db, address, scratch, slot=f"s{secrets.token_hex(6)}")
        if not kafka:
            cleanup.callback(lambda: made.kafka.delete(*made.topics()))
        return cleanup.enter_context(made)

    return make


@pytest.fixture
def pipeline(db: Database, new_pipeline: Callable[..., Pipeline]) -> Pipeline:
    """A pipeline on the shared servers. No slot or daemon exists until `start`."""
    return new_pipeline(db)


@pytest.fixture
def new_postgres(
    installation: Installation, scratch: Path, cleanup: ExitStack
) -> Callable[..., Postgres]:
    """`new_postgres(settings=None, standby_of=None)`: a running cluster for this test alone."""

    def make(settings: Settings | None = None, standby_of: Postgres | None = None) -> Postgres:
        folder = scratch / f"postgres-{secrets.token_hex(3)}"
        if standby_of:
            return cleanup.enter_context(standby_of.standby(folder, settings))
        return cleanup.enter_context(Postgres.create(installation, folder, settings))

    return make


@pytest.fixture
def new_kafka(scratch: Path, cleanup: ExitStack) -> Callable[..., Kafka]:
    """`new_kafka(nodes=1, settings=None, proxied=False)`: a running cluster for this test alone."""

    def make(**options: Any) -> Kafka:
        return cleanup.enter_context(Kafka(scratch / f"kafka-{secrets.token_hex(3)}", **options))

    return make


@pytest.fixture
def new_proxy(cleanup: ExitStack) -> Callable[[int], Proxy]:
    """`new_proxy(target_port)`."""
    return lambda target_port: cleanup.enter_context(Proxy(target_port))


@pytest.fixture
def private_postgres(new_postgres: Callable[..., Postgres]) -> Postgres:
    return new_postgres()


@pytest.fixture
def private_kafka(new_kafka: Callable[..., Kafka]) -> Kafka:
    return new_kafka()


@pytest.fixture
def peers(installation: Installation) -> Path:
    """Adds Debian's pg_repack and pg_partman to the server, and returns their programs' folder."""
    tree = BUILD / "peers" / "usr"
    own = tree / "lib" / "postgresql" / str(installation.major)
    if installation.pg_config != "pg_config" or not (own / "bin" / "pg_repack").exists():
        pytest.skip("pg_repack and pg_partman are there only for Debian's server")
    shutil.copy(own / "lib" / "pg_repack.so", installation.pkglibdir)
    extensions = tree / "share" / "postgresql" / str(installation.major) / "extension"
    shutil.copytree(extensions, installation.sharedir / "extension", dirs_exist_ok=True)
    return own / "bin"
