"""docs/examples/kubernetes.yml: its schema, and its pods against servers with TLS and logins."""

import json
import re
import secrets
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

import kubernetes_validate
import pytest

from harness import Database, Installation, Pipeline, Postgres, wait_until
from harness.certificates import Authority
from harness.container import Container, Image, Volume
from harness.installation import give_to_server_user
from harness.monitoring import prometheus_program
from harness.ports import HOST
from harness.process import run
from harness.secure_kafka import SecureKafka
from support.documented import blocks, commands
from support.kubernetes import CHECK, CONTAINER, OBJECTS, TEMPLATE, Pod
from support.secured import ACLS, GRANTS, HBA_LINE

MANUAL = "docs/operate/containers.md"
PASSWORD = "hunter2"
PROBES = ("readinessProbe", "livenessProbe")
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(scope="module")
def authority(module_scratch: Path) -> Authority:
    return Authority(module_scratch / "authority")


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
        db = made.create_database("shop")
        db.sql(f"""CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES; {GRANTS}
                   ALTER ROLE walferry PASSWORD '{PASSWORD}'""")
        yield made


@pytest.fixture
def pipeline(server: Postgres, kafka: SecureKafka, new_pipeline) -> Pipeline:
    made = new_pipeline(Database(server, "shop"), kafka)
    kafka.set_acls([acl.binding("walferry", made.prefix) for acl in ACLS])
    return made


@pytest.fixture
def new_pod(
    image: Image, pipeline: Pipeline, kafka: SecureKafka, authority: Authority, scratch: Path
) -> Callable[..., Pod]:
    """`new_pod(wrong_file=None)`, with the Secret that the manual's command makes."""
    (command,) = (
        shlex.split(line.replace("\\\n", ""))
        for _, text in blocks(MANUAL, "Kubernetes")
        for line in commands(text)
        if line.startswith("kubectl create secret generic")
    )
    names = [word.removeprefix("--from-file=") for word in command[5:]]
    local = {
        "db.example.com port=5432": f"{HOST} port={pipeline.db.server.port}",
        "kafka.example.com:9093": kafka.address("sasl"),
    }

    def make(wrong_file: str | None = None) -> Pod:
        trusted = authority.certificate.read_text()
        files = {name: trusted if name.endswith(".crt") else PASSWORD for name in names}
        files |= {wrong_file: "wrong"} if wrong_file else {}
        pod = Pod(image, scratch / secrets.token_hex(3), local, {command[4]: files})
        pod.launch.variables["WALFERRY_SLOT"] = pipeline.slot
        return pod

    return make


def last_words(container: Container) -> str:
    """What terminationMessagePolicy shows."""
    return json.loads(container.log.splitlines()[-1])["message"]


@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_the_example_fits_the_schema(version: str) -> None:
    for item in OBJECTS.values():
        kubernetes_validate.validate(item, version, strict=True)
    for kind in ("Deployment", "PodDisruptionBudget"):
        assert OBJECTS[kind]["spec"]["selector"]["matchLabels"] == TEMPLATE["metadata"]["labels"]


def test_prometheus_accepts_the_manuals_relabelling(scratch: Path) -> None:
    (job,) = (text for language, text in blocks(MANUAL, "Kubernetes") if language == "yaml")
    # Debian builds Prometheus without discovery for Kubernetes.
    (scratch / "prometheus.yml").write_text(re.sub(r".*kubernetes_sd_configs.*", "", job))
    run([prometheus_program("promtool"), "check", "config", scratch / "prometheus.yml"])
    (port,) = CONTAINER["ports"]
    assert (
        f"regex: {TEMPLATE['metadata']['labels']['app.kubernetes.io/name']};{port['name']}" in job
    )


def test_a_rolling_update_ends_and_loses_nothing(
    pipeline: Pipeline, new_pod, new_container
) -> None:
    def roll_in(expected: str) -> tuple[Pod, Container]:
        pod = new_pod()
        pod.launch.run(*CHECK["args"])
        container = new_container(pod.launch, *CONTAINER["args"])
        container.wait_for_log(expected)
        wait_until(lambda: all(map(pod.passes, PROBES)), "the probes to pass")
        pipeline.db.sql("INSERT INTO t DEFAULT VALUES")
        return pod, container

    old = [roll_in("streaming from"), roll_in("waiting as a spare")]
    assert old[1][0].http.request("/readyz")[0] == 503
    for pod, container in old:
        new, _ = roll_in("waiting as a spare|streaming from")
        assert container.stop() == 0
        assert not pod.passes("readinessProbe")
        pipeline.db.sql("INSERT INTO t DEFAULT VALUES")
        new.launch.run("wait")
    pipeline.assert_mirrors("t")
    inserted = [record.after["id"] for record in pipeline.records("t") if record.op == "insert"]
    assert len(inserted) == len(set(inserted)) == 6
    assert re.search(r"daemon +running", new.launch.run("status"))
    new.launch.run("verify")


@pytest.mark.parametrize("file", ["postgres-password", "kafka-password"])
def test_a_pod_that_cannot_log_in_stops_at_its_check(file: str, new_pod, new_container) -> None:
    check = new_container(new_pod(wrong_file=file).launch, *CHECK["args"])
    assert check.wait() == 2
    assert re.search("(?i)authentication failed", last_words(check))


def test_the_check_passes_a_slot_that_was_made_by_hand(pipeline: Pipeline, new_pod) -> None:
    pipeline.db.create_slot(pipeline.slot)
    assert re.search(r"daemon +down", new_pod().launch.run(*CHECK["args"]))


def test_restarts_after_exit_3_change_nothing(pipeline: Pipeline, new_pod, new_container) -> None:
    pod = new_pod()
    pod.launch.run("init")
    pipeline.db.sql("SELECT pg_drop_replication_slot(%s)", [pipeline.slot])
    state = pipeline.kafka.read(f"{pipeline.prefix}-state")
    for part in (CONTAINER, CONTAINER, CHECK):
        container = new_container(pod.launch, *part["args"])
        assert container.wait() == 3
        assert "position set" in last_words(container)
    assert pipeline.kafka.read(f"{pipeline.prefix}-state") == state
    pod.launch.run("position", "set", "--yes")
    new_container(pod.launch).wait_for_log("streaming from")


def test_openssl_finds_the_images_authorities_and_modules(new_pod, authority: Authority) -> None:
    launch = new_pod().launch
    del launch.variables["WALFERRY_KAFKA_SSL_CA_LOCATION"]
    launch.variables["WALFERRY_KAFKA_SSL_PROVIDERS"] = "default,legacy"
    with pytest.raises(RuntimeError, match="certificate"):
        launch.run("init")
    launch.volumes.append(Volume(authority.certificate, BUNDLE))
    launch.run("init")
