"""Passwords and tokens that expire, from commands and files, as in docs/operate/logins.md."""

import base64
import json
import re
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Installation, Pipeline, Postgres, Proxy, run_walferry, wait_until
from harness.certificates import Authority
from harness.daemon import Daemon
from harness.installation import clean_environment
from harness.lifetime import Resource
from harness.monitoring import Endpoint
from harness.paths import ROOT, daemon_binary
from harness.ports import HOST
from harness.process import Process, children_of
from harness.secure_kafka import SecureKafka
from harness.systemd import NotifySocket
from support.secured import ACLS

SECRET = "hunter2"  # in every password
TOKEN_START = "eyJhbGciOiJub25lIn0"  # {"alg":"none"}, with which every token begins
TOKEN_SECONDS = 4
PASSWORD_SECONDS = 2

# This prints a token for as many seconds as its argument says, and counts its runs.
MINT = rf"""
echo >> "$0.runs"
claims=$(printf '{{"sub":"walferry","exp":%d}}' $(($(date +%s) + $1)) | basenc --base64url -w0)
echo "{TOKEN_START}.${{claims%%=*}}." | tee /dev/stderr
"""


def token(seconds: float, subject: str = "walferry") -> str:
    claims = json.dumps({"sub": subject, "exp": time.time() + seconds}).encode()
    return f"{TOKEN_START}.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}."


def assert_no_secret(text: str) -> None:
    assert SECRET not in text
    assert TOKEN_START not in text


@pytest.fixture(scope="module")
def kafka(module_scratch: Path) -> Iterator[SecureKafka]:
    authority = Authority(module_scratch / "authority")
    with SecureKafka(module_scratch / "kafka", authority, {"walferry": SECRET}) as broker:
        yield broker


@pytest.fixture(scope="module")
def server(module_scratch: Path, installation: Installation) -> Iterator[Postgres]:
    with Postgres.create(installation, module_scratch / "postgres") as made:
        rules = "host all postgres all trust\nhost all all all scram-sha-256\n"
        (made.data / "pg_hba.conf").write_text(rules)
        made.reload()
        made.admin.sql("""CREATE ROLE walferry LOGIN REPLICATION IN ROLE pg_read_all_data;
                          CREATE ROLE reader LOGIN IN ROLE pg_read_all_data""")
        yield made


class Site:
    """`pipeline` logs in freely, and what `spawn` and `command` start has only `settings`."""

    def __init__(self, pipeline: Pipeline, kafka: SecureKafka, files: Path) -> None:
        self.pipeline = pipeline
        self.files = files
        self.password = files / "walferry"
        self.mint = files / "mint"
        self.mint.write_text(MINT)
        self.rows = 0
        self.settings: dict[str, object] = {
            "source.dsn": pipeline.db.dsn_with(user="walferry", host=HOST),
            "source.slot": pipeline.slot,
            "source.password_command": f"tee /dev/stderr < {self.password}",
            "snapshot.mode": "never",
            "sink.brokers": kafka.address("brief"),
            "kafka.security.protocol": "sasl_plaintext",
            "kafka.sasl.mechanism": "OAUTHBEARER",
            "kafka.sasl.oauthbearer.token_command": f"sh {self.mint} 600",
            "kafka.debug": "conf,security,broker",
            "log.level": "debug",
        }
        for role in ("walferry", "reader"):
            self.change_password(role)
        kafka.set_acls([acl.binding("walferry", pipeline.prefix) for acl in ACLS])

    def change_password(self, role: str = "walferry", tell: bool = True) -> str:
        password = f"{SECRET}-{secrets.token_hex(4)}"
        self.pipeline.db.sql(f"ALTER ROLE {role} PASSWORD '{password}'")
        if tell:
            (self.files / role).write_text(f"{password}\n")
        return password

    def replace(self, old: str, settings: dict[str, object]) -> None:
        del self.settings[old]
        self.settings |= settings

    @property
    def variables(self) -> dict[str, str]:
        return {
            f"WALFERRY_{name.upper().replace('.', '_')}": str(value)
            for name, value in self.settings.items()
        }

    @property
    def tokens_minted(self) -> int:
        return len(self.mint.with_suffix(".runs").read_text())

    def spawn(self, *args: str | Path, env: dict[str, str] | None = None) -> Daemon:
        log = self.files / f"own-{len(self.pipeline.daemons)}.log"
        self.pipeline.daemons.append(Daemon(args, log, self.variables | (env or {})))
        return self.pipeline.daemons[-1]

    def start(self, *args: str | Path) -> Daemon:
        daemon = self.spawn("run", *args)
        daemon.wait_for_log("streaming from")
        return daemon

    def command(self, *args: str, expect: int | None = 0) -> str:
        done = run_walferry(*args, expect=expect, env=self.variables)
        assert_no_secret(done.stdout + done.stderr)
        return done.stdout + done.stderr

    def insert(self) -> None:
        self.rows += 1
        self.pipeline.db.sql("INSERT INTO item VALUES (%s)", [self.rows])

    def carry_a_row(self) -> None:
        self.insert()
        self.pipeline.wait()
        assert [record.after["id"] for record in self.pipeline.records("item")] == self.ids

    @property
    def ids(self) -> list[int]:
        return list(range(1, self.rows + 1))

    def disconnect(self) -> None:
        self.pipeline.db.sql("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                                WHERE usename IN ('walferry', 'reader')""")


@pytest.fixture
def site(server: Postgres, kafka: SecureKafka, scratch: Path) -> Iterator[Site]:
    db = server.create_database()
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    try:
        with Pipeline(db, kafka.brokers, scratch, f"s{secrets.token_hex(6)}") as pipeline:
            yield Site(pipeline, kafka, scratch)
        for daemon in pipeline.daemons:
            assert_no_secret(daemon.log + daemon.output)
    finally:
        server.drop_database(db)


class Rotation(Resource):
    """Calls `rotate` every few seconds, on a thread of its own."""

    def __init__(self, rotate: Callable[[], object]) -> None:
        self.turns = 0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._repeat, args=(rotate,))
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def await_turns(self, count: int) -> None:
        due = self.turns + count
        wait_until(lambda: self.turns >= due, "the secrets to change")

    def _repeat(self, rotate: Callable[[], object]) -> None:
        while not self._closing.wait(PASSWORD_SECONDS):
            rotate()
            self.turns += 1


def followed_ids(tail: Daemon) -> list[int]:
    return [event["after"]["id"] for event in tail.wait_for_output(0) if event["op"] == "insert"]


@pytest.mark.parametrize("form", ["command", pytest.param("file", marks=pytest.mark.slow)])
def test_expiring_secrets_last_through_reconnections_and_an_idle_spell(
    site: Site, cleanup: ExitStack, form: str
) -> None:
    token_file = site.files / "token"
    token_file.write_text(token(60))
    site.settings["kafka.sasl.oauthbearer.token_command"] = f"sh {site.mint} {TOKEN_SECONDS}"
    if form == "file":
        site.replace("source.password_command", {"source.password_file": site.password})
        site.replace(
            "kafka.sasl.oauthbearer.token_command",
            {"kafka.sasl.oauthbearer.token_file": token_file},
        )
    http = Endpoint()
    daemon = site.start("--set", f"http.listen={http.address}")
    site.carry_a_row()
    tail = site.spawn("tail", "--from-beginning")
    rotation = cleanup.enter_context(
        Rotation(lambda: (token_file.write_text(token(TOKEN_SECONDS)), site.change_password()))
    )

    for reconnections in range(1, 11):
        site.insert()
        site.disconnect()
        site.insert()
        daemon.wait_for_log("streaming from", count=reconnections + 1)
    site.carry_a_row()

    # By the end of this, each secret that was current at its start has expired.
    runs = daemon.log.count("ran kafka.sasl.oauthbearer.token_command")
    rotation.await_turns(TOKEN_SECONDS // PASSWORD_SECONDS + 1)
    if form == "command":
        daemon.wait_for_log("ran kafka.sasl.oauthbearer.token_command", count=runs + 2)
    site.carry_a_row()

    # This process has had one handle throughout, and the probe of the slot has had to follow too.
    wait_until(lambda: tail.require_running() or followed_ids(tail) == site.ids, "tail's rows")
    http.wait_for(lambda scrape: scrape["walferry_postgres_up"] == 1, "the probe to log in")
    daemon.stop()


def test_every_command_logs_in_with_them(site: Site) -> None:
    reader_runs = site.files / "reader-runs"
    site.settings |= {
        "snapshot.mode": "initial",
        "snapshot.dsn": "user=reader",
        "snapshot.password_command": f"echo >> {reader_runs}; cat {site.files / 'reader'}",
    }
    assert "token_command = ********" in site.command("config")
    assert not site.mint.with_suffix(".runs").exists()
    assert not reader_runs.exists()

    site.insert()
    site.command("doctor")
    before = site.tokens_minted
    daemon = site.start()
    site.pipeline.wait()
    assert site.tokens_minted == before + 1, "the handles of one process share a token"

    # A password that has worked is being changed, so its refusal is no reason to give up.
    password = site.change_password("reader", tell=False)
    site.disconnect()
    daemon.wait_for_log("streaming from", count=2)
    site.command("snapshot", "item")
    daemon.wait_for_log("authentication failed.*snapshot.password_command.*trying that table again")
    (site.files / "reader").write_text(password)
    site.command("wait")
    assert site.command("tail", "--from-beginning", "--exit").count('"op":"read"') == 2
    site.command("verify")
    site.command("status")


def test_the_workers_of_a_copy_share_a_slow_command(site: Site) -> None:
    """Two runs at once would find the folder made, and fail."""
    busy, workers = site.files / "busy", 16
    for number in range(workers):
        site.pipeline.db.sql(f"CREATE TABLE t{number} AS SELECT generate_series(1, 100) AS id")
        site.pipeline.db.sql(f"ALTER TABLE t{number} ADD PRIMARY KEY (id)")
    site.settings |= {
        "snapshot.mode": "initial",
        "snapshot.workers": workers,
        "snapshot.dsn": "user=reader",
        "snapshot.password_command": (
            f"mkdir {busy} && sleep 0.5 && rmdir {busy} && cat {site.files / 'reader'}"
        ),
    }
    daemon = site.start()
    site.pipeline.wait()
    site.pipeline.assert_mirrors(f"t{workers - 1}")
    assert "exited with status" not in daemon.log
    assert 1 <= daemon.log.count("ran snapshot.password_command") < workers / 2


def test_a_password_that_expires_on_its_way_gets_a_second_try(site: Site) -> None:
    used = site.files / "used"
    site.settings["source.password_command"] = (
        f"if [ -e {used} ]; then cat {site.password}; else touch {used}; echo {SECRET}-old; fi"
    )
    site.command("init")
    site.settings["source.password_command"] = f"echo {SECRET}-wrong"
    assert re.search(
        "authentication failed.*source.password_command", site.command("run", expect=2)
    )


def test_a_running_daemon_outlasts_commands_that_fail(site: Site) -> None:
    """One script serves both settings, and the test replaces it to break one of them."""
    script = site.files / "script"
    script.write_text("")
    site.settings |= {
        "source.password_command": f"set -- password; . {script}; cat {site.password}",
        "kafka.sasl.oauthbearer.token_command": f"set -- token; . {script}; sh {site.mint} 3",
        "service.command_timeout": "2s",
    }
    daemon = site.start()

    script.write_text(f"[ $1 = password ] || {{ echo {SECRET}; echo {SECRET} >&2; exit 7; }}")
    daemon.wait_for_log("warning: kafka.sasl.oauthbearer.token_command exited with status 7")
    script.write_text(f"[ $1 = token ] || yes {SECRET}")
    site.disconnect()
    site.insert()
    daemon.wait_for_log("source.password_command printed more than 64 kB.*retrying")
    script.write_text(f"[ $1 = token ] || {{ echo {SECRET}; sleep 60; }}")
    daemon.wait_for_log("source.password_command did not finish within 2.0 s.*retrying")
    script.write_text("")
    site.carry_a_row()


@pytest.mark.parametrize(
    "setting", ["source.password_command", "kafka.sasl.oauthbearer.token_command"]
)
def test_a_first_start_retries_a_command_for_a_while(site: Site, setting: str) -> None:
    site.settings |= {setting: "exit 9", "service.connect_timeout": "1s"}
    daemon = site.spawn("run")
    daemon.wait_for_log(f"{setting} exited with status 9.*retrying")
    assert daemon.wait() == 1


@pytest.mark.parametrize(
    "setting", ["source.password_command", "kafka.sasl.oauthbearer.token_command"]
)
def test_a_hanging_command_holds_up_no_stop_and_no_watchdog(
    site: Site, cleanup: ExitStack, setting: str
) -> None:
    child = site.files / "child"
    manager = cleanup.enter_context(NotifySocket(site.files / "notify"))
    site.settings |= {
        setting: f"trap '' TERM; sleep 100 & echo $! > {child}; wait",
        "service.command_timeout": "1min",
    }
    daemon = site.spawn("run", env=manager.environment(0.2))
    pid = wait_until(lambda: child.exists() and child.read_text().strip(), "the command to start")
    feeds = manager.feeds
    wait_until(lambda: manager.feeds >= feeds + 5, "the watchdog to be fed", timeout=30)
    daemon.stop()
    assert "without an answer" not in daemon.log
    wait_until(lambda: state_of(pid) in ("gone", "Z"), "the command's child to end", timeout=30)


def state_of(pid: str) -> str:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "gone"


def test_process_1_is_left_with_no_zombies(site: Site, cleanup: ExitStack) -> None:
    """Each run leaves one orphan in its group, and one that has a session of its own."""
    as_first = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*as_first, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no namespaces")
    site.settings |= {
        "source.password_command": "(sleep 100 &); (setsid true &) | cat; exit 1",
        "service.connect_timeout": "0",
    }
    env = clean_environment() | site.variables
    outer = Process([*as_first, daemon_binary(), "run"], site.files / "first.log", env=env)
    cleanup.callback(outer.kill)
    outer.wait_for_log("ran source.password_command", count=3)
    (first,) = children_of(outer.pid)
    # Only the latest run's orphan may be there, if it had not ended when that run did.
    wait_until(lambda: len(children_of(first)) <= 1, "the orphans to be reaped", timeout=10)


class Listener(Proxy):
    """Keeps all that passes."""

    heard = b""

    def _inspect(self, data: bytes) -> None:
        self.heard += data


def test_extensions_go_with_the_token(site: Site, kafka: SecureKafka, cleanup: ExitStack) -> None:
    proxy = cleanup.enter_context(Listener(kafka.ports["brief"]))
    site.settings |= {
        "sink.brokers": f"{HOST}:{proxy.port}",
        "kafka.sasl.oauthbearer.extensions": "logicalCluster=lkc-1, identityPoolId = pool-2",
    }
    site.command("init")
    assert b".\x01logicalCluster=lkc-1\x01identityPoolId=pool-2\x01\x01" in proxy.heard


def test_a_token_that_is_refused_before_its_expiry_is_replaced(site: Site) -> None:
    """The broker refuses a token with no subject, as it would one that has been revoked."""
    given = site.files / "token"
    given.write_text(token(3600, subject=""))
    site.settings["kafka.sasl.oauthbearer.token_command"] = f"cat {given}"
    assert "token_command under [kafka] gives a current token" in site.command("run", expect=2)

    given.write_text(token(TOKEN_SECONDS + 2))
    daemon = site.start()
    given.write_text(token(3600, subject=""))
    runs = daemon.log.count("ran kafka.sasl.oauthbearer.token_command")
    daemon.wait_for_log("ran kafka.sasl.oauthbearer.token_command", count=runs + 1)
    site.disconnect()
    daemon.wait_for_log("gives a current token.*retrying")
    given.write_text(token(3600))
    site.carry_a_row()


def test_one_handle_follows_the_file_of_its_password(site: Site) -> None:
    password = site.files / "kafka"
    password.write_text(SECRET)
    site.replace(
        "kafka.sasl.oauthbearer.token_command",
        {
            "kafka.sasl.mechanism": "PLAIN",
            "kafka.sasl.username": "walferry",
            "kafka.sasl.password_file": password,
        },
    )
    daemon = site.start()
    site.carry_a_row()
    tail = site.spawn("tail", "--from-beginning")
    tail.wait_for_output(1)

    password.unlink()
    daemon.wait_for_log("kafka.sasl.password_file: cannot read.*using what it last held")
    password.write_text(f"{SECRET}-wrong")
    tail.wait_for_log("SASL authentication error")
    site.insert()
    daemon.wait_for_log("SASL authentication error")
    password.write_text(SECRET)
    site.carry_a_row()
    wait_until(lambda: tail.require_running() or followed_ids(tail) == site.ids, "tail's rows")


def test_a_reload_during_a_change_of_password_is_not_undone(site: Site) -> None:
    settings = site.files / "walferry.ini"
    settings.write_text("")
    daemon = site.start("--config", settings)
    password = site.change_password(tell=False)
    settings.write_text("[sink]\ntransactions = on\n")
    daemon.send(signal.SIGHUP)
    daemon.wait_for_log("authentication failed.*retrying")
    site.password.write_text(password)
    site.carry_a_row()
    assert "the old settings stay in force" not in daemon.log
    assert f"{site.pipeline.prefix}-transactions" in site.pipeline.topics()


def test_the_manuals_settings_are_accepted(scratch: Path) -> None:
    page = (ROOT / "docs/operate/logins.md").read_text()
    samples = re.findall(r"^```ini\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    assert len(samples) >= 5
    for sample in samples:
        (scratch / "sample.ini").write_text(sample)
        assert "_command = ********" in run_walferry("config", "-c", scratch / "sample.ini").stdout
