"""Logins, outages and refusals of the schema registry."""

import base64
import ssl
import threading

import pytest

from harness import avro, wait_until
from harness.certificates import Authority
from harness.ports import HOST, reserve_port
from harness.registry import API
from harness.registry_front import RegistryFront
from support.doctor import examine, find
from support.formats import AVRO, TYPED, start_in, use, values
from support.migrating import ITEM, run, verify

SECRET = "s3cret:with/odd+signs"
REFUSED = (401, b'{"error_code":401,"message":"Unauthorized"}')


@pytest.fixture
def front(registry, cleanup, pipeline):
    """A pipeline of one table that reaches the registry through this."""
    made = cleanup.enter_context(RegistryFront(registry))
    pipeline.db.sql(ITEM)
    pipeline.settings |= {"sink.format": AVRO, "registry.url": made.url}
    return made


def ids(pipeline, registry):
    return [avro.decode(registry, record.key)["id"] for record in values(pipeline, "item")]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"user": "app", "password_file": ""},
            "Basic " + base64.b64encode(f"app:{SECRET}".encode()).decode(),
        ),
        ({"token_file": ""}, f"Bearer {SECRET}"),
    ],
)
def test_logins(pipeline, front, registry, scratch, settings, expected):
    def check(method, path, headers):
        is_known = headers["Authorization"] == expected and headers["target-sr-cluster"] == "lsrc-1"
        return None if is_known else REFUSED

    front.intercept = check
    assert "check the login under [registry]" in pipeline.command("run", expect=2).stderr
    assert "HTTP status 401" in find(pipeline, "registry-unreachable", "error")["problem"]
    (scratch / "secret").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    pipeline.settings |= {f"registry.{k}": v or scratch / "secret" for k, v in settings.items()}
    daemon = start_in(
        pipeline, AVRO, registry__headers="target-sr-cluster: lsrc-1", log__level="debug"
    )

    assert ids(pipeline, registry) == [1, 2]
    verify(pipeline)
    assert SECRET not in daemon.log + pipeline.command("config").stdout


def test_a_token_file_is_read_for_each_request(pipeline, front, scratch):
    token = scratch / "token"
    offered = []

    def check(method, path, headers):
        offered.append(headers["Authorization"])

    def add_table(name):
        offered.clear()
        pipeline.db.sql(f"CREATE TABLE {name} (id int PRIMARY KEY); INSERT INTO {name} VALUES (1)")
        wait_until(
            lambda: pipeline.topic(name) in pipeline.topics() and values(pipeline, name), name
        )
        return set(offered)

    front.intercept = check
    token.write_text("first\n")
    pipeline.settings["registry.token_file"] = token
    daemon = pipeline.start()
    token.write_text("second\n")
    assert "Bearer second" in add_table("a")
    token.write_text("")
    assert add_table("b") == {"Bearer second"}
    assert "retrying" not in daemon.log

    token.write_text("third\nX-Smuggled: 1\n")
    pipeline.db.sql("CREATE TABLE c (id int PRIMARY KEY); INSERT INTO c VALUES (1)")
    daemon.wait_for_log("registry.token_file: the value has a line break.*retrying")
    token.write_text("third\n")
    assert "Bearer third" in add_table("d")


def test_tls_with_a_client_certificate(pipeline, registry, scratch, cleanup):
    authority = Authority(scratch / "authority")
    server, client = authority.issue("registry"), authority.issue("walferry", SECRET)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    tls.load_cert_chain(server.certificate, server.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    pipeline.db.sql(ITEM)
    pipeline.settings["registry.url"] = cleanup.enter_context(RegistryFront(registry, tls)).url
    use(pipeline, AVRO)

    assert "certificate" in pipeline.command("init", expect=2).stderr
    pipeline.settings["registry.ca_file"] = authority.certificate
    assert "cannot use the schema registry" in pipeline.command("init", expect=1).stderr
    pipeline.settings |= {
        "registry.certificate_file": client.certificate,
        "registry.key_file": client.key,
    }
    assert "private key" in pipeline.command("init", expect=2).stderr
    start_in(pipeline, AVRO, registry__key_password=SECRET)
    assert ids(pipeline, registry) == [1, 2]


@pytest.mark.parametrize("trouble", ["503", "429", "hang", "login", "cut"])
def test_an_outage_is_waited_out(pipeline, front, registry, new_proxy, cleanup, trouble):
    proxy = new_proxy(int(front.url.rsplit(":", 1)[1]))
    daemon = start_in(
        pipeline, AVRO, registry__url=f"http://{HOST}:{proxy.port}", registry__timeout="1s"
    )
    over = threading.Event()
    cleanup.callback(over.set)

    def fail(*_):
        if trouble == "hang":
            over.wait()
        elif not over.is_set():
            return REFUSED if trouble == "login" else (int(trouble), b"<html>try later</html>")
        return None

    if trouble == "cut":
        proxy.cut(refuse=True)
    else:
        front.intercept = fail
    run(pipeline, "INSERT INTO item VALUES (3)")
    pipeline.db.sql(
        "INSERT INTO item VALUES (4); ALTER TABLE item ADD n int; INSERT INTO item VALUES (5)"
    )
    daemon.wait_for_log("schema registry.*retrying")
    assert ids(pipeline, registry) == [1, 2, 3]
    over.set()
    proxy.resume()
    pipeline.wait()
    assert ids(pipeline, registry) == [1, 2, 3, 4, 5]


def test_a_stop_does_not_wait_for_a_registry_that_hangs(pipeline, front, cleanup):
    asked, over = threading.Event(), threading.Event()
    cleanup.callback(over.set)
    daemon = start_in(pipeline, AVRO, registry__timeout="10min")

    def hang(*_):
        asked.set()
        over.wait()

    front.intercept = hang
    pipeline.db.sql("ALTER TABLE item ADD n int; INSERT INTO item VALUES (3)")
    assert asked.wait(60)
    daemon.stop()
    assert "stopping without an answer" not in daemon.log


def test_the_next_url_is_tried(pipeline, front, registry):
    start_in(pipeline, AVRO, registry__url=f"http://{HOST}:{reserve_port()}, {front.url}/")
    assert ids(pipeline, registry) == [1, 2]


def test_a_login_that_may_only_read_serves_if_the_schemas_are_there(pipeline, front, registry):
    topic = pipeline.topic("item")
    for side, flags in (("key", ["--key"]), ("value", [])):
        text = pipeline.command("schema", "item", *flags).stdout.strip()
        registry.request("POST", f"/subjects/{topic}-{side}/versions", {"schema": text})
    forbidden = (403, b'{"error_code":40301,"message":"denied"}')
    front.intercept = lambda _, path, __: (
        forbidden if path.endswith(("/versions", "/types")) else None
    )
    start_in(pipeline, AVRO)
    assert ids(pipeline, registry) == [1, 2]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, b"<html>a portal</html>"), "is no schema registry"),
        ((302, b""), "HTTP status 302"),
        ((404, b"not here"), "HTTP status 404"),
        ((200, b'{"id":4294967296}'), "is no schema registry"),
        ((200, b" " * (17 << 20)), "longer than 16384 kB"),
    ],
    ids=["html", "redirect", "404", "id", "huge"],
)
def test_a_strange_answer_is_reported_and_waited_out(pipeline, front, registry, answer, words):
    front.intercept = lambda _, path, __: None if path == "/schemas/types" else answer
    pipeline.settings["snapshot.mode"] = "initial"
    pipeline.spawn("run").wait_for_log(f"{words}.*retrying")
    assert values(pipeline, "item") == []
    front.intercept = lambda *_: None
    pipeline.wait()
    assert ids(pipeline, registry) == [1, 2]


def test_a_wrong_address_is_found_before_a_slot_is_made(pipeline, registry):
    use(pipeline, TYPED)
    pipeline.settings |= {
        "registry.url": registry.url.removesuffix(API),
        "service.connect_timeout": "1s",
    }
    assert "must end in the path of the API" in pipeline.command("run", expect=2).stderr
    pipeline.settings["registry.url"] = f"http://{HOST}:{reserve_port()}"
    assert "check that it is up" in pipeline.command("run", expect=1).stderr
    assert (
        pipeline.db.value(
            "SELECT count(*) FROM pg_replication_slots WHERE slot_name = %s", [pipeline.slot]
        )
        == 0
    )


@pytest.mark.parametrize("way_out", ["compatibility", "route", "exclusion"])
def test_a_refusal_names_the_change_and_each_way_out_works(pipeline, registry, way_out):
    pipeline.db.sql(f"{ITEM} CREATE TABLE other (id int PRIMARY KEY)")
    daemon = start_in(pipeline, AVRO, registry)
    subject = f"{pipeline.topic('item')}-value"
    registry.set_compatibility(subject, "BACKWARD")
    assert "schema-refused" not in examine(pipeline)
    pipeline.db.sql("ALTER TABLE item ALTER v SET NOT NULL")
    change = 'field "v" has changed from optional string to required string'

    assert change in find(pipeline, "schema-refused", "error")["problem"]
    pipeline.db.psql(
        """INSERT INTO other VALUES (1); INSERT INTO item VALUES (3, 'c');
           INSERT INTO other VALUES (2)"""
    )
    assert daemon.wait() == 3
    for words in (
        'table "public"."item"',
        subject,
        change,
        "NONE",
        "[routes]",
        "source.exclude_tables",
    ):
        assert words in daemon.log.splitlines()[-1]
    assert (len(values(pipeline, "other")), len(registry.versions(subject))) == (1, 1)

    if way_out == "compatibility":
        registry.set_compatibility(subject, "NONE")
    elif way_out == "route":
        pipeline.settings[f"routes.{pipeline.topic('item2')}"] = "public.item"
    else:
        pipeline.settings["source.exclude_tables"] = "public.item"
    assert "schema-refused" not in examine(pipeline)
    start_in(pipeline, AVRO)
    assert len(values(pipeline, "other")) == 2
    verify(pipeline)


def test_confluents_reasons_are_passed_on(pipeline, front):
    front.intercept = lambda _, path, __: (
        (422, b'{"error_code":42205,"message":"Subject is in read-only mode"}')
        if path.endswith("/versions")
        else None
    )
    pipeline.settings["snapshot.mode"] = "initial"
    message = pipeline.command("run", expect=3).stderr
    assert "the registry says: HTTP status 422, Subject is in read-only mode" in message
    assert "NONE" not in message


def test_doctor_asks_about_all_versions_where_the_registry_can(pipeline, front):
    start_in(pipeline, AVRO)
    pipeline.db.sql("ALTER TABLE item ADD n int")
    verdict = (200, b'{"is_compatible":false,"messages":["version 1 has n as text"]}')
    front.intercept = lambda _, path, __: (
        verdict if path.endswith("/versions?verbose=true") else None
    )
    assert "version 1 has n as text" in find(pipeline, "schema-refused", "error")["problem"]


def test_doctor_warns_before_a_takeover_would_change_the_keys(pipeline, registry):
    pipeline.db.sql("CREATE TABLE t (id serial PRIMARY KEY)")
    use(pipeline, AVRO, registry)
    theirs = pipeline.command("schema", "t", "--key").stdout.strip()
    registry.request("POST", f"/subjects/{pipeline.topic('t')}-key/versions", {"schema": theirs})
    assert "key-schema-changes" not in examine(pipeline)
    pipeline.db.sql("ALTER TABLE t ALTER id DROP DEFAULT")
    assert "with the default 0" in find(pipeline, "key-schema-changes", "warning")["problem"]
    assert registry.subjects(pipeline.prefix) == [f"{pipeline.topic('t')}-key"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"registry.url": ""}, "Avro cannot be read without its schemas"),
        ({"registry.url": "localhost:8081"}, "write http://host:port"),
        ({"registry.url": "file:///etc/hosts"}, "write http://host:port"),
        ({"registry.url": "https://app:hunter2@localhost"}, "give that as registry.user"),
        ({"registry.password": "hunter2"}, "password of registry.user"),
        ({"registry.user": "a", "registry.token": "hunter2"}, "remove one of the two logins"),
        ({"registry.token": "hunter2\r\nX: y"}, "give one line"),
        ({"registry.headers": "hunter2"}, "write Name: value"),
        ({"sink.format": TYPED, "sink.flatten": "on"}, "protobuf has no flat rows"),
    ],
)
def test_wrong_settings(pipeline, settings, words):
    pipeline.settings |= {"sink.format": AVRO, "registry.url": f"http://{HOST}:1", **settings}
    message = pipeline.command("config", expect=2).stderr
    assert words in message
    assert "hunter2" not in message
