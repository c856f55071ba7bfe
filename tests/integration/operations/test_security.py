"""TLS, logins and the least rights of docs/operate/security.md, on both servers at once."""

import re
import secrets
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Installation, Pipeline, Postgres
from harness.certificates import Authority
from harness.installation import give_to_server_user
from harness.secure_kafka import SecureKafka
from support.doctor import examine
from support.secured import ACLS, GRANTS, HBA_LINE, Acl

SECRET = "hunter2"  # in every password, right or wrong
PASSWORD = f"{SECRET} #;x"
WRONG = f"{SECRET}-wrong"
USERS = ("walferry", "CN=walferry")


@pytest.fixture(scope="module")
def authority(module_scratch: Path) -> Authority:
    return Authority(module_scratch / "trusted")


@pytest.fixture(scope="module")
def stranger(module_scratch: Path) -> Authority:
    return Authority(module_scratch / "stranger")


@pytest.fixture(scope="module")
def kafka(module_scratch: Path, authority: Authority) -> Iterator[SecureKafka]:
    with SecureKafka(module_scratch / "kafka", authority, {"walferry": PASSWORD}) as broker:
        yield broker


@pytest.fixture(scope="module")
def server(
    module_scratch: Path, installation: Installation, authority: Authority
) -> Iterator[Postgres]:
    identity = authority.issue("postgres")
    give_to_server_user(identity.key)
    tls = {"ssl": "on", "ssl_cert_file": identity.certificate, "ssl_key_file": identity.key}
    with Postgres.create(installation, module_scratch / "postgres", tls) as made:
        (made.data / "pg_hba.conf").write_text(f"host all postgres all trust\n{HBA_LINE}\n")
        made.reload()
        yield made


class Site:
    """A pipeline with the page's rights and no others, which logs in with PLAIN at first."""

    def __init__(self, pipeline: Pipeline, kafka: SecureKafka, ca: Authority, files: Path) -> None:
        self.pipeline = pipeline
        self.kafka = kafka
        self.authority = ca
        self._files = files
        pipeline.settings |= {
            "snapshot.mode": "initial",
            "log.level": "debug",
            "service.connect_timeout": "1ms",
            "source.password_file": self.secret_file("postgres", PASSWORD),
            "kafka.ssl.ca.location": ca.certificate,
        }
        self.use_dsn()
        self.use_sasl("PLAIN")
        self.grant(ACLS)

    def secret_file(self, name: str, secret: str) -> Path:
        path = self._files / name
        path.write_text(f"{secret}\n")
        return path

    def use_dsn(self, **changes: str | Path) -> None:
        tls = {"sslmode": "verify-full", "sslrootcert": self.authority.certificate}
        self.pipeline.dsn = self.pipeline.db.dsn_with(user="walferry", **{**tls, **changes})

    def use_listener(self, listener: str, protocol: str) -> None:
        self.pipeline.brokers = self.kafka.address(listener)
        self.pipeline.settings["kafka.security.protocol"] = protocol

    def use_sasl(self, mechanism: str, password: str = PASSWORD) -> None:
        self.use_listener("sasl", "sasl_ssl")
        self.pipeline.settings |= {
            "kafka.sasl.mechanism": mechanism,
            "kafka.sasl.username": "walferry",
            "kafka.sasl.password_file": self.secret_file("kafka", password),
        }

    def use_certificate(self, issuer: Authority) -> None:
        identity = issuer.issue("walferry", key_password=PASSWORD)
        self.use_listener("mtls", "ssl")
        self.pipeline.settings |= {
            "kafka.ssl.certificate.location": identity.certificate,
            "kafka.ssl.key.location": identity.key,
            "kafka.ssl.key.password_file": self.secret_file("key", PASSWORD),
        }

    def grant(self, acls: list[Acl]) -> None:
        prefix = self.pipeline.prefix
        self.kafka.set_acls([acl.binding(user, prefix) for acl in acls for user in USERS])

    def command(self, *args: str, expect: int | None = 0) -> str:
        done = self.pipeline.command(*args, expect=expect)
        assert SECRET not in done.stdout + done.stderr
        return done.stdout + done.stderr

    def refusal(self, *args: str, expect: int = 2) -> str:
        log = self.command(*args or ["run"], expect=expect)
        return re.findall(r"^(?:\S+ )?error: .*", log, re.M)[-1]


@pytest.fixture
def site(
    server: Postgres, kafka: SecureKafka, authority: Authority, scratch: Path
) -> Iterator[Site]:
    db = server.create_database("shop")
    db.sql("""REVOKE ALL ON DATABASE shop FROM PUBLIC; REVOKE ALL ON SCHEMA public FROM PUBLIC;
              CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)""")
    db.sql(f"{GRANTS} ALTER ROLE walferry PASSWORD '{PASSWORD}'")
    try:
        with Pipeline(db, kafka.brokers, scratch, f"s{secrets.token_hex(6)}") as pipeline:
            yield Site(pipeline, kafka, authority, scratch)
        for daemon in pipeline.daemons:
            assert SECRET not in daemon.log + daemon.output
    finally:
        server.drop_database(db)
        server.admin.sql("DROP ROLE walferry")


def librdkafka_version(site: Site) -> tuple[int, ...]:
    message = site.refusal("config", "--set", "kafka.unknown=1")
    return tuple(map(int, re.search(r"librdkafka (\d+)\.(\d+)\.(\d+)", message).groups()))


def carry_a_row(site: Site) -> None:
    pipeline = site.pipeline
    pipeline.db.sql("INSERT INTO item SELECT max(id) + 1 FROM item")
    pipeline.wait()
    pipeline.assert_mirrors("item")


@pytest.mark.parametrize(("transport", "login"), [("stream", "password"), ("sql", "certificate")])
def test_every_command_works_with_the_least_rights(site: Site, transport: str, login: str) -> None:
    pipeline = site.pipeline
    pipeline.settings |= {"source.transport": transport, "kafka.debug": "conf,security,broker"}
    if login == "certificate":
        site.use_certificate(site.authority)
    assert "********" in site.command("config")
    assert [f for f in examine(pipeline).values() if f["id"].startswith("kafka")] == []
    site.command("doctor")
    daemon = pipeline.spawn("run")
    pipeline.wait()
    carry_a_row(site)
    site.command("snapshot", "item")
    pipeline.wait()
    encrypted = """SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                   WHERE usename = 'walferry'"""
    assert pipeline.db.value(encrypted)
    site.command("tail", "--from-beginning", "--exit")
    rows = [(e["op"], e["after"]["id"]) for e in pipeline.tail() if e.get("after")]
    assert rows == [("read", 1), ("insert", 2), ("read", 1), ("read", 2)]
    site.command("verify", "--repair")
    site.command("position show")
    daemon.stop()
    site.command("drop", "--yes")
    assert pipeline.db.slot(pipeline.slot) is None


def test_tls_alone(site: Site) -> None:
    site.use_listener("tls", "ssl")
    site.command("init")


def test_a_key_of_many_lines_is_a_secret_too(site: Site) -> None:
    identity = site.authority.issue("walferry")
    site.use_listener("mtls", "ssl")
    site.pipeline.settings |= {
        "kafka.ssl.certificate.location": identity.certificate,
        "kafka.ssl.key.pem_file": identity.key,
        "kafka.debug": "all",
    }
    shown = site.command("config") + site.command("init")
    assert identity.key.read_text().splitlines()[1] not in shown


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_scram_works_or_the_error_blames_the_library(site: Site, mechanism: str) -> None:
    site.use_sasl(mechanism)
    if librdkafka_version(site) < (2, 6, 1):
        assert "SCRAM needs 2.6.1 or later" in site.refusal()
        return
    site.pipeline.settings["kafka.debug"] = "conf,security,broker"
    site.pipeline.start()
    carry_a_row(site)
    site.use_sasl(mechanism, WRONG)
    message = site.refusal("tail")
    assert "sasl.password" in message
    assert "2.6.1" not in message


def test_kafka_refusals_name_their_fix(site: Site, stranger: Authority) -> None:
    settings = site.pipeline.settings
    site.use_sasl("PLAIN", WRONG)
    assert site.refusal().endswith(
        "check sasl.username, sasl.password and sasl.mechanism under [kafka]"
    )
    site.use_sasl("SCRAM-SHA-512")
    site.use_listener("bare", "sasl_plaintext")
    assert re.search("mechanisms: PLAIN.*set sasl.mechanism", site.refusal())
    site.use_listener("tls", "sasl_ssl")
    assert "takes no SASL" in site.refusal()

    site.use_listener("mtls", "ssl")
    assert "wants a client certificate" in site.refusal()
    site.use_certificate(stranger)
    assert "wants a client certificate" in site.refusal()
    site.secret_file("key", WRONG)
    assert "ssl.key.password" in site.refusal()

    site.use_certificate(site.authority)
    site.pipeline.brokers = site.pipeline.brokers.replace("127.0.0.1", "localhost")
    assert "names this host" in site.refusal()
    site.use_listener("mtls", "ssl")
    settings["kafka.ssl.ca.location"] = stranger.certificate
    assert "set ssl.ca.location" in site.refusal()
    settings["kafka.ssl.ca.location"] = "missing.crt"
    assert "exists" in site.refusal()


@pytest.mark.parametrize(
    ("listener", "protocol"),
    [
        ("tls", "plaintext"),
        ("bare", "sasl_ssl"),
        pytest.param("sasl", "ssl", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_protocol_is_named(site: Site, listener: str, protocol: str) -> None:
    site.use_listener(listener, protocol)
    assert site.refusal(expect=1).endswith(f"security.protocol under [kafka], which is {protocol}")


def test_postgres_refusals_name_their_fix(site: Site, stranger: Authority) -> None:
    site.use_dsn(host="localhost", hostaddr="127.0.0.1")
    assert re.search('host name "localhost".*a name that the certificate', site.refusal())
    site.use_dsn(sslrootcert=stranger.certificate)
    assert re.search("certificate verify failed.*set sslrootcert", site.refusal())
    site.use_dsn(sslmode="disable")
    assert re.search("pg_hba.conf.*sslmode", site.refusal())
    site.use_dsn()
    site.secret_file("postgres", WRONG)
    assert re.search("authentication failed.*source.password_file$", site.refusal())
    site.secret_file("postgres", f"{PASSWORD} ")
    assert "a space at its end" in site.refusal()


@pytest.mark.parametrize(
    ("revoke", "named"),
    [
        ("ALTER ROLE walferry NOREPLICATION", "REPLICATION"),
        ("REVOKE CONNECT ON DATABASE shop FROM walferry", "CONNECT"),
        ("REVOKE USAGE ON SCHEMA public FROM walferry", "USAGE"),
        ("REVOKE SELECT ON item FROM walferry", "SELECT"),
    ],
)
def test_each_grant_is_needed(site: Site, revoke: str, named: str) -> None:
    site.pipeline.db.sql(revoke)
    assert named in site.refusal()


@pytest.mark.slow
@pytest.mark.parametrize("acl", [acl for acl in ACLS if acl.needed_by == "the pipeline"], ids=str)
def test_each_acl_of_the_pipeline_is_needed(site: Site, acl: Acl) -> None:
    pipeline = site.pipeline
    own = [other for other in ACLS if other.needed_by == acl.needed_by]
    if acl.name == "shop-requests":
        site.command("init")
        site.command("snapshot", "item")
    site.grant([other for other in own if other != acl])
    message = site.refusal()
    assert acl.name_for(pipeline.prefix) in message
    assert re.search(rf"grant .*\b{acl.operation}\b", message)
    site.grant(own)
    pipeline.spawn("run")
    carry_a_row(site)


@pytest.mark.slow
@pytest.mark.parametrize(
    "acl", [acl for acl in ACLS if acl.needed_by.startswith(("tail", "the same"))], ids=str
)
def test_each_acl_of_tail_is_needed(site: Site, acl: Acl) -> None:
    pipeline = site.pipeline
    pipeline.start()
    carry_a_row(site)
    site.grant([other for other in ACLS if other != acl])
    topic = ["--topic", f"{pipeline.prefix}-schemas"] if acl.name == "shop-" else []
    message = site.refusal("tail", "--from-beginning", "--exit", *topic)
    assert acl.name_for(pipeline.prefix) in message
    assert re.search(rf"grant .*\b{acl.operation}\b", message)


@pytest.mark.parametrize("may_see", [True, False])
def test_verify_names_a_topic_that_it_may_not_read(site: Site, may_see: bool) -> None:
    daemon = site.pipeline.start()
    carry_a_row(site)
    daemon.stop()
    site.grant([a for a in ACLS if a.name != "shop." or (may_see and a.operation != "Read")])
    message = site.refusal("verify")
    assert site.pipeline.topic("item") in message
    assert re.search(r"grant .*\bRead\b", message)


def test_a_topic_that_may_be_seen_but_not_written_is_no_outage(site: Site) -> None:
    """Kafka then refuses the transaction, and librdkafka reports its records as purged."""
    site.grant([acl for acl in ACLS if (acl.name, acl.operation) != ("shop.", "Write")])
    assert re.search("authorization failed.*grant .*Write", site.refusal())


def test_the_acl_of_doctor_is_needed(site: Site) -> None:
    site.grant([acl for acl in ACLS if acl.needed_by != "doctor"])
    assert "kafka-transaction-rights" in examine(site.pipeline)


def test_secrets_come_from_variables(site: Site) -> None:
    del site.pipeline.settings["source.password_file"]
    del site.pipeline.settings["kafka.sasl.password_file"]
    variables = {"PGPASSWORD": PASSWORD, "WALFERRY_KAFKA_SASL_PASSWORD": PASSWORD}
    assert SECRET not in site.pipeline.command("init", env=variables).stderr


def test_sighup_leaves_working_connections_alone_while_secrets_change(site: Site) -> None:
    pipeline = site.pipeline
    daemon = pipeline.start()
    sender = pipeline.db.slot(pipeline.slot)["active_pid"]
    site.secret_file("postgres", f"{SECRET}-new")
    site.secret_file("kafka", WRONG)
    daemon.send(signal.SIGHUP)
    daemon.wait_for_log("no need to reconnect")
    site.secret_file("kafka", PASSWORD)
    pipeline.db.sql(f"ALTER ROLE walferry PASSWORD '{SECRET}-new'")
    carry_a_row(site)
    assert pipeline.db.slot(pipeline.slot)["active_pid"] == sender

    pipeline.db.sql("SELECT pg_terminate_backend(%s)", [sender])
    carry_a_row(site)


def test_a_client_key_is_replaced_under_a_running_daemon(site: Site) -> None:
    pipeline = site.pipeline
    site.use_certificate(site.authority)
    daemon = pipeline.start()
    site.secret_file("key", f"{SECRET}-new")
    pipeline.db.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
    daemon.wait_for_log("ssl.key.password.*retrying")
    site.authority.issue("walferry", key_password=f"{SECRET}-new")
    carry_a_row(site)

    daemon.send(signal.SIGHUP)
    daemon.wait_for_log(r"reconnecting for \[kafka\]")
    carry_a_row(site)


def test_a_running_daemon_outlasts_a_refused_login(
    site: Site, stranger: Authority, scratch: Path
) -> None:
    pipeline = site.pipeline
    trusted = shutil.copy(site.authority.certificate, scratch / "ca.crt")
    pipeline.settings["kafka.ssl.ca.location"] = trusted
    daemon = pipeline.start()
    shutil.copy(stranger.certificate, trusted)
    pipeline.db.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
    daemon.wait_for_log("set ssl.ca.location.*retrying")
    shutil.copy(site.authority.certificate, trusted)
    carry_a_row(site)
