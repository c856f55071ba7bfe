"""http.listen: the metrics, the health checks and the alert rules."""

import re
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import Pipeline, wait_until
from harness.monitoring import Endpoint, Prometheus, Scrape, prometheus_program
from harness.paths import ROOT
from harness.ports import HOST
from harness.process import run

ALERTS = ROOT / "docs/examples/alerts.yml"
MANUAL = (ROOT / "docs/operate/monitoring.md").read_text()
TABLE = "CREATE TABLE t (id int PRIMARY KEY, note text)"
TABLE_EVENTS = "walferry_table_events_total"
HELD = "walferry_slot_wal_held_bytes"
MEGABYTE = 1024 * 1024
FILL_WAL = f"SELECT pg_logical_emit_message(true, 'other', repeat('x', {4 * MEGABYTE}))"


def listening(pipeline: Pipeline) -> Endpoint:
    endpoint = Endpoint()
    pipeline.settings["http.listen"] = endpoint.address
    return endpoint


def promtool(*args, **options) -> str:
    return run([prometheus_program("promtool"), *args], **options)


def phase_of(scrape: Scrape) -> str:
    ((phase,),) = [labels for labels, value in scrape.by("walferry_phase").items() if value]
    return phase


def wait_for_events(http: Endpoint, op: str, count: int) -> Scrape:
    """Kafka shows a commit a moment before the daemon hears of it."""
    return http.wait_for(lambda s: s.by("walferry_events_total")[op,] >= count, f"{count} {op}")


def test_events_and_bytes_equal_what_kafka_holds(pipeline: Pipeline) -> None:
    http = listening(pipeline)
    pipeline.settings["snapshot.mode"] = "initial"
    pipeline.db.sql(f"""{TABLE}; INSERT INTO t SELECT generate_series(1, 30);
                        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY HASH (id);
                        CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                        CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    pipeline.start()
    pipeline.wait()
    pipeline.db.psql("""INSERT INTO t SELECT generate_series(31, 37);
                        UPDATE t SET note = 'x' WHERE id <= 5; DELETE FROM t WHERE id > 34;
                        BEGIN; INSERT INTO t VALUES (99); ROLLBACK;
                        INSERT INTO p SELECT generate_series(1, 10);
                        ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (100);
                        SELECT pg_logical_emit_message(true, 'walferry', 'malformed');
                        TRUNCATE u;""")
    scrape = wait_for_events(http, "truncate", 1)

    events = scrape.by(TABLE_EVENTS)
    assert {key[1:]: n for key, n in events.items() if not key[2].startswith("snapshot")} == {
        ("t", "read"): 30,
        ("t", "insert"): 7,
        ("t", "update"): 5,
        ("t", "delete"): 3,
        ("p", "insert"): 10,
        ("u", "insert"): 1,
        ("u", "truncate"): 1,
    }
    assert scrape.by("walferry_events_total")["insert",] == 18
    pipeline.wait()
    sizes = scrape.by("walferry_table_event_bytes_total")
    assert sum(size for key, size in sizes.items() if key[1] == "t") == sum(
        len(r.key) + len(r.value) for r in pipeline.records("t") if not r.is_tombstone
    )
    assert scrape["walferry_rejected_messages_total"] == 1
    scrape = http.wait_for(
        lambda s: s.get("walferry_lag_bytes", 1) == 0 and phase_of(s) == "streaming", "no lag"
    )
    assert scrape["walferry_lag_seconds"] == scrape["walferry_recoveries_total"] == 0
    assert scrape["walferry_snapshot_rows_copied"] == 30
    assert scrape["walferry_snapshot_tables_pending"] == 0
    assert 0 < scrape["walferry_commit_latency_seconds_sum"] < 60
    assert "walferry_slot_wal_remaining_bytes" not in scrape.text  # the server has no limit


def test_the_manual_and_the_rules_match_a_live_scrape(new_postgres, new_pipeline) -> None:
    server = new_postgres({"max_slot_wal_keep_size": "256MB"})
    pipeline = new_pipeline(server.create_database())
    http = listening(pipeline)
    pipeline.db.sql(f"{TABLE}; CREATE TABLE unread ()")
    pipeline.settings["snapshot.dsn"] = "user=absent"
    daemon = pipeline.start()
    pipeline.db.sql("INSERT INTO t VALUES (1)")
    pipeline.command("snapshot", "unread")
    labelled = (TABLE_EVENTS, "walferry_lag_bytes", "walferry_table_stale")
    scrape = http.wait_for(lambda s: all(map(s.by, labelled)), "all")

    rows = []
    for name, words, kind in re.findall(r"# HELP (\S+) (.*)\n# TYPE \1 (\w+)", scrape.text):
        labels = next((s.labels for s in scrape.samples if s.name == name), {})
        rows.append(f"| `{name}` | {kind} | {', '.join(f'`{n}`' for n in labels)} | {words} |")
    assert re.findall(r"^\| `walferry_.*", MANUAL, re.M) == rows
    assert set(re.findall(r"walferry_\w+", ALERTS.read_text())) <= {s.name for s in scrape.samples}
    assert promtool("check", "metrics", input=scrape.text) == ""
    assert 200 * MEGABYTE < scrape["walferry_slot_wal_remaining_bytes"] <= 272 * MEGABYTE

    server.stop()
    scrape = http.wait_for(
        lambda s: not s["walferry_postgres_up"] and s["walferry_recoveries_total"], "the outage"
    )
    assert not scrape.by(HELD)
    assert not scrape.by("walferry_lag_seconds")
    assert (http.request("/healthz")[0], http.request("/readyz")[0]) == (200, 503)
    server.start()
    pipeline.db.sql("INSERT INTO t VALUES (2)")
    scrape = http.wait_for(lambda s: s.by(HELD) and s["walferry_ready"], "the recovery")
    assert wait_for_events(http, "insert", 2).by(TABLE_EVENTS) == {("public", "t", "insert"): 2}
    daemon.stop()


def test_promtool_passes_the_rules_and_each_is_tested_and_described() -> None:
    tests = ALERTS.with_name("alerts_test.yml")
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", tests)
    names = re.findall(r"- alert: (\w+)", ALERTS.read_text())
    assert sorted(re.findall(r"alertname: (\w+)", tests.read_text())) == sorted(names)
    assert re.findall(r"^\| `(Walferry\w+)`", MANUAL, re.M) == names


def test_prometheus_scrapes_odd_names_as_text(new_database, new_pipeline, scratch) -> None:
    pipeline = new_pipeline(new_database("SQL_ASCII"))
    http = listening(pipeline)
    names = {
        r'a"",op=""x""} 1\nwalferry_ready 0': 'a",op="x"} 1\nwalferry_ready 0',
        r"back\\slash\\": "back\\slash\\",
        r"\x1b[2J\r\x7f\xc2\x9b": r"\x1b[2J\x0d\x7f\u009b",
        r"bad\xff\xc3": r"bad\xff\xc3",
        r"\xe2\x82\xac": "€",
    }
    pipeline.start()
    for name in names:
        pipeline.db.sql(f"""DO $$ DECLARE name text := E'"{name}"'; BEGIN
                            EXECUTE 'CREATE TABLE ' || name || ' (id int PRIMARY KEY)';
                            EXECUTE 'INSERT INTO ' || name || ' VALUES (1)'; END $$""")
    scrape = wait_for_events(http, "insert", len(names))
    assert scrape.text.replace("\n", "").isprintable()
    assert promtool("check", "metrics", input=scrape.text) == ""

    (example,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)
    example = example.replace("127.0.0.1:9641", http.address).replace("alerts.yml", str(ALERTS))
    with Prometheus(scratch / "prometheus", example) as prometheus:
        found = wait_until(lambda: prometheus.query(f"{TABLE_EVENTS} == 1"), "a scrape")
        assert sorted(sample.labels["table"] for sample in found) == sorted(names.values())
        assert prometheus.query('up{job="walferry"} == 1 and walferry_ready == 1')


def test_wal_and_lag_are_reported_while_kafka_is_down(db, private_kafka, new_pipeline) -> None:
    pipeline = new_pipeline(db, private_kafka)
    http = listening(pipeline)
    db.sql(TABLE)
    pipeline.start()
    db.sql("INSERT INTO t VALUES (1)")
    wait_for_events(http, "insert", 1)
    assert http.request("/readyz")[0] == 200

    private_kafka.kill()
    db.sql("INSERT INTO t VALUES (2)")
    db.sql(FILL_WAL)
    scrape = http.wait_for(
        lambda s: s.get("walferry_lag_seconds", 0) > 3 and not s["walferry_ready"], "the outage"
    )
    assert scrape[HELD] >= scrape["walferry_lag_bytes"] >= 4 * MEGABYTE
    assert scrape.by(TABLE_EVENTS) == {("public", "t", "insert"): 1}
    assert (http.request("/healthz")[0], http.request("/readyz")[0]) == (200, 503)


def test_a_spare_is_healthy_but_not_ready_until_it_takes_over(pipeline: Pipeline) -> None:
    first = listening(pipeline)
    owner = pipeline.start()
    taken = pipeline.command("run", expect=2).stderr
    assert f"cannot listen on {first.address}: Address already in use" in taken
    http = listening(pipeline)
    pipeline.spawn("run").wait_for_phase("spare")
    assert http.request("/healthz") == (200, "ok\n")
    assert http.request("/readyz") == (503, "spare\n")
    assert phase_of(http.wait_for(lambda s: s.by("walferry_lag_bytes"), "the lag")) == "spare"
    owner.stop()
    wait_until(lambda: http.request("/readyz") == (200, "streaming\n"), "the takeover")


def test_the_metrics_and_status_follow_the_password_file(private_postgres, new_pipeline, scratch):
    db = private_postgres.create_database()
    db.sql("CREATE ROLE ferry LOGIN REPLICATION PASSWORD 'first-secret'")
    rules = Path(db.value("SHOW hba_file"))
    rules.write_text(f"host all ferry {HOST}/32 scram-sha-256\n{rules.read_text()}")
    private_postgres.reload()
    password = scratch / "password"
    password.write_text("first-secret\n")
    pipeline = new_pipeline(db)
    pipeline.dsn = db.dsn_with(user="ferry", host=HOST)
    assert "no password supplied" in pipeline.command("status", expect=2).stderr
    pipeline.settings |= {"source.password_file": password, "log.level": "debug"}
    http = listening(pipeline)
    daemon = pipeline.start()
    http.wait_for(lambda s: s["walferry_postgres_up"] == 1, "the first password to work")

    db.sql("ALTER ROLE ferry PASSWORD 'second-secret'")
    db.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'ferry'")
    http.wait_for(lambda s: s["walferry_postgres_up"] == 0, "the first password to fail")
    daemon.wait_for_log("authentication failed.*retrying")
    shown = http.request("/status")[1] + pipeline.command("status", "--json", expect=2).stdout
    password.write_text("second-secret\n")
    scrape = http.wait_for(
        lambda s: s["walferry_postgres_up"] == s["walferry_ready"] == 1, "the second to work"
    )
    shown += scrape.text + pipeline.command("status", "--json").stdout + daemon.log
    assert "-secret" not in shown


def test_the_server_is_read_only_and_bounded(pipeline: Pipeline) -> None:
    http = listening(pipeline)
    daemon = pipeline.start()
    for method in ("POST", "PUT", "DELETE"):
        assert http.request("/metrics", method)[0] == 405
    assert http.request("/metrics", "HEAD") == (200, "")
    assert http.request("/metrics/")[0] == 404
    with suppress(ConnectionError):  # the refusal may be overtaken by the close
        assert http.request("/healthz", headers={"Cookie": "x" * 20000})[0] == 431

    with ExitStack() as stack:
        address = (HOST, http.port)
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(16)]
        assert [connection.recv(1) for connection in idle] == [b""] * 16
    assert http.request("/healthz")[0] == 200
    daemon.stop()


def test_slow_clients_give_way_to_a_health_check(pipeline: Pipeline, cleanup: ExitStack) -> None:
    http = listening(pipeline)
    daemon = pipeline.start()
    slow: list[socket.socket] = []

    def dawdle(source: str, count: int) -> list[socket.socket]:
        for _ in range(count):
            client = socket.create_connection((HOST, http.port), 30, (source, 0))
            slow.append(cleanup.enter_context(client))
            with suppress(ConnectionError):
                client.sendall(b"GET /healthz HTTP/1.0\r\n")
        return slow[-count:]

    def is_served(client: socket.socket) -> bool:
        with suppress(ConnectionError):
            client.sendall(b"\r\n")
            return client.recv(100).startswith(b"HTTP/1.1 200")
        return False

    (neighbour,) = dawdle("127.0.0.2", 1)
    crowd = dawdle(HOST, 40)
    assert http.request("/healthz") == (200, "ok\n")
    assert is_served(neighbour), "an address pushes out only its own"
    assert [is_served(client) for client in crowd] == [False] * 25 + [True] * 15

    crowd = [client for host in (2, 3, 4) for client in dawdle(f"127.0.0.{host}", 14)]
    assert http.request("/healthz") == (200, "ok\n")
    assert [is_served(client) for client in crowd] == [False] * 11 + [True] * 31
    daemon.stop()


@pytest.mark.parametrize(
    "address", ["9641", ":9641", "localhost", "localhost:0", "localhost:65536", "::1:9641"]
)
def test_a_malformed_address_is_refused(pipeline: Pipeline, address: str) -> None:
    pipeline.settings["http.listen"] = address
    assert "write host:port" in pipeline.command("config", expect=2).stderr
