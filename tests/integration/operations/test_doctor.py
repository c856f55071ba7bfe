"""`walferry doctor` and PostgreSQL: each finding is caused, mended as printed, and seen to go."""

import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Database, Installation, Pipeline, Postgres, wait_until
from harness.paths import ROOT, scratch_folder
from support.doctor import await_clear, cure, errors, examine, find, run_shell

NewPipeline = Callable[..., Pipeline]
NewPostgres = Callable[..., Postgres]


@pytest.fixture(scope="module")
def own_server(installation: Installation) -> Iterator[Postgres]:
    with scratch_folder() as folder, Postgres.create(installation, folder / "postgres") as server:
        yield server


@pytest.fixture
def patient(own_server: Postgres, new_pipeline: NewPipeline) -> Iterator[Pipeline]:
    """A pipeline on a server that the test may change with ALTER SYSTEM, and restart."""
    with new_pipeline(own_server.create_database()) as made:
        yield made
    own_server.drop_database(made.db)
    own_server.admin.sql("ALTER SYSTEM RESET ALL")
    own_server.restart()


def alter_system(db: Database, **settings: str | int) -> None:
    for name, value in settings.items():
        db.sql(f"ALTER SYSTEM SET {name} = {value}")
    db.server.restart()


def use_new_role(pipeline: Pipeline, attributes: str = "REPLICATION") -> str:
    name = f'odd "role" {secrets.token_hex(4)}'
    quoted = '"' + name.replace('"', '""') + '"'
    pipeline.db.sql(f"CREATE ROLE {quoted} LOGIN {attributes}")
    pipeline.dsn = pipeline.db.dsn_with(user=name)
    return quoted


def needs_plugin_list(pipeline: Pipeline) -> None:
    if not pipeline.db.server.installation.has_setting("output_plugin_libraries"):
        pytest.skip("this server allows every output plugin")


def test_a_sound_set_up_has_no_findings_and_stays_untouched(patient: Pipeline) -> None:
    patient.db.sql("CREATE TABLE t (id int PRIMARY KEY, note text)")
    cure(patient, "wal-unlimited", "warning")
    next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"
    before = patient.db.value(next_xid)
    assert examine(patient) == {}
    assert (
        patient.command("doctor").stdout == "0 errors, 0 warnings: nothing found blocks a start\n"
    )
    assert patient.db.value(next_xid) == before
    assert patient.db.slot(patient.slot) is None
    assert patient.topics() == []


def test_text_says_what_json_says(pipeline: Pipeline) -> None:
    pipeline.db.sql('CREATE TABLE "no\x1bkey" (id int)')
    use_new_role(pipeline, "")
    text = pipeline.command("doctor", expect=1).stdout
    assert "\x1b" not in text
    finding = find(pipeline, "role-cannot-replicate", "error")
    assert (
        f"error role-cannot-replicate: {finding['problem']}\n  fix: {finding['fix']}\n"
        f"    primary-sql: {finding['steps'][0]['text']}\n"
    ) in text


def test_the_manual_lists_every_finding_and_each_has_a_test() -> None:
    others = ("catalog/hazards.c", "privacy/audit.c", "session/rules_check.c")
    sources = [*ROOT.glob("consumer/doctor/*.c"), *(ROOT / "consumer" / name for name in others)]
    source = "".join(path.read_text() for path in sources)
    files = [
        "**/test_doctor*.py",
        *(f"integration/{f}/*.py" for f in ("hiding", "shaping", "formats")),
    ]
    tests = "".join(path.read_text() for name in files for path in ROOT.glob(f"tests/{name}"))
    ids = set(re.findall(r'(?<!= )"([a-z]+(?:-[a-z]+)+)"', source))
    assert ids, "found none of the doctor's sources"
    assert ids == set(re.findall(r"^\| `(\S+)` \| (?:error|warning)", manual(), re.M))
    assert [name for name in ids if f'"{name}"' not in tests] == []


def manual() -> str:
    return (ROOT / "docs/operate/doctor.md").read_text()


def test_postgres_unreachable(pipeline: Pipeline) -> None:
    pipeline.dsn = pipeline.db.dsn_with(dbname="absent")
    pipeline.settings["sink.replication_factor"] = 5
    assert "--dsn" in find(pipeline, "postgres-unreachable", "error")["fix"]
    assert "kafka-topic-refused" in examine(pipeline)  # Kafka is checked all the same
    pipeline.dsn = pipeline.db.dsn
    await_clear(pipeline, "postgres-unreachable")


def test_a_check_that_cannot_look_is_no_pass(pipeline: Pipeline) -> None:
    role = use_new_role(pipeline)
    pipeline.db.sql("REVOKE SELECT ON pg_stat_replication FROM PUBLIC")
    assert "pg_stat_replication" in find(pipeline, "check-failed", "error")["problem"]
    pipeline.db.sql(f"GRANT SELECT ON pg_stat_replication TO {role}")
    assert errors(pipeline) == []


def test_wal_level(patient: Pipeline) -> None:
    alter_system(patient.db, wal_level="replica")
    cure(patient, "wal-level", "error")
    patient.command("init")


def test_no_free_slot_or_sender(patient: Pipeline) -> None:
    alter_system(patient.db, max_replication_slots=1, max_wal_senders=0)
    patient.db.create_slot("other")
    cure(patient, "no-free-slot", "error")
    cure(patient, "no-free-sender", "error")
    patient.command("init")


def test_a_daemon_on_the_last_slot_and_sender_is_left_alone(patient: Pipeline) -> None:
    alter_system(patient.db, max_replication_slots=1, max_wal_senders=1)
    patient.db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    daemon = patient.start()
    sender = "SELECT active_pid FROM pg_replication_slots"
    before = patient.db.value(sender)
    for row in range(3):
        patient.db.sql("INSERT INTO t VALUES (%s)", [row])
        assert errors(patient) == []
    patient.db.sql("INSERT INTO t VALUES (3)")
    patient.wait()
    assert patient.db.value(sender) == before, daemon.log  # a fenced daemon would reconnect
    patient.assert_mirrors("t")


def test_a_daemon_that_waits_for_kafka_on_the_last_sender(patient: Pipeline, new_proxy) -> None:
    alter_system(patient.db, max_wal_senders=1)
    line = new_proxy(int(patient.brokers.rpartition(":")[2]))
    line.stall()
    brokers, patient.brokers = patient.brokers, f"127.0.0.1:{line.port}"
    daemon = patient.spawn("run")
    patient.brokers = brokers
    daemon.wait_for_phase("checking")
    daemon.freeze()
    assert patient.db.value("SELECT count(*) FROM pg_stat_replication") == 1
    assert errors(patient) == []


def test_role_cannot_replicate(pipeline: Pipeline) -> None:
    use_new_role(pipeline, "")
    cure(pipeline, "role-cannot-replicate", "error")
    pipeline.command("init")


@pytest.mark.newer_server(14)  # CI then runs it on 18 as well
def test_plugin_missing(scratch: Path, cleanup: ExitStack, new_pipeline: NewPipeline) -> None:
    server = cleanup.enter_context(Postgres.create(Installation(scratch / "bare"), scratch / "pg"))
    as_superuser, as_other = new_pipeline(server.admin), new_pipeline(server.admin)
    use_new_role(as_other)
    find(as_other, "plugin-missing", "error")
    cure(as_superuser, "plugin-missing", "error")
    assert errors(as_other) == []
    as_other.command("init")


@pytest.mark.newer_server(14)  # CI then runs it on 18 as well
def test_plugin_not_allowed(patient: Pipeline) -> None:
    needs_plugin_list(patient)
    listed = "pgoutput, 'Odd, \"name\"', walferry2"
    alter_system(patient.db, output_plugin_libraries=listed)
    before = patient.db.value("SHOW output_plugin_libraries")
    cure(patient, "plugin-not-allowed", "error")
    assert patient.db.value("SHOW output_plugin_libraries") == f"{before}, walferry"
    patient.command("init")


@pytest.mark.newer_server(14)  # CI then runs it on 18 as well
def test_plugin_list_hidden_and_set_for_the_role(pipeline: Pipeline) -> None:
    needs_plugin_list(pipeline)
    role = use_new_role(pipeline)
    pipeline.db.sql(f"ALTER ROLE {role} SET output_plugin_libraries = ''")
    cure(pipeline, "plugin-list-hidden", "warning")
    cure(pipeline, "plugin-not-allowed", "error")
    pipeline.command("init")


def test_synchronous_standby(patient: Pipeline) -> None:
    alter_system(patient.db, synchronous_commit="local", synchronous_standby_names="'*'")
    cure(patient, "synchronous-standby", "error")
    patient.command("init")


def test_table_rights(pipeline: Pipeline) -> None:
    pipeline.db.sql("""
        CREATE SCHEMA "Odd; schema";
        CREATE TABLE "Odd; schema"."it's" (id int PRIMARY KEY);
        CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE "Odd; schema".leaf PARTITION OF parts DEFAULT;
        CREATE TABLE guarded (id int PRIMARY KEY);
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE TABLE secret (id int);
        INSERT INTO parts VALUES (1); INSERT INTO guarded VALUES (2)""")
    use_new_role(pipeline)
    pipeline.settings["source.exclude_tables"] = "secret"
    find(pipeline, "table-unreadable", "warning")
    pipeline.settings["snapshot.mode"] = "initial"
    assert "secret" not in str(cure(pipeline, "table-unreadable", "error"))
    cure(pipeline, "table-row-security", "error")
    pipeline.start()
    pipeline.wait()
    pipeline.assert_mirrors("parts")
    pipeline.assert_mirrors("guarded")


def test_table_identities(pipeline: Pipeline) -> None:
    pipeline.db.sql("""
        CREATE TABLE keyed (id int PRIMARY KEY);
        CREATE TABLE keyless (id int);
        CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE muted (id int PRIMARY KEY);
        ALTER TABLE muted REPLICA IDENTITY NOTHING;
        CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)""")
    assert "table-no-identity" not in examine(pipeline, "--set", "source.operations=insert")
    assert [step["text"] for step in cure(pipeline, "table-no-identity", "warning")["steps"]] == [
        "ALTER TABLE public.keyless REPLICA IDENTITY FULL;",
        "ALTER TABLE public.late REPLICA IDENTITY FULL;",
        "ALTER TABLE public.muted REPLICA IDENTITY DEFAULT;",
    ]
    cure(pipeline, "table-unlogged", "warning")


def test_many_tables_make_one_finding(pipeline: Pipeline) -> None:
    pipeline.db.sql(";".join(f"CREATE TABLE t{n} (id int)" for n in range(9)))
    finding = cure(pipeline, "table-no-identity", "warning")
    assert finding["problem"].endswith("public.t3, public.t4, and more")
    assert len(finding["steps"]) == 9


def test_key_excluded(pipeline: Pipeline) -> None:
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY, idea text)")
    pipeline.settings["source.exclude_columns"] = "id*"
    assert "narrow the pattern" in find(pipeline, "key-excluded", "error")["fix"]
    pipeline.settings["source.exclude_columns"] = "idea"
    assert errors(pipeline) == []


def test_notifications(patient: Pipeline) -> None:
    patient.settings["source.notify_channels"] = 'jobs, "it\'s"'
    cure(patient, "notify-no-channels", "warning")
    del patient.settings["source.notify_channels"]  # the server's own list is enough
    cure(patient, "notify-not-preloaded", "warning")
    cure(patient, "notify-no-extension", "warning")
    patient.start()
    patient.db.psql("NOTIFY jobs, 'a'; SELECT pg_notify('it''s', 'b')")
    patient.wait()
    assert [e["payload"] for e in patient.tail() if e["op"] == "notify"] == ["a", "b"]


def test_standby(patient: Pipeline, new_postgres: NewPostgres, new_pipeline: NewPipeline) -> None:
    primary = patient.db
    standby = new_postgres(standby_of=primary.server)
    pipeline = new_pipeline(Database(standby, primary.name))
    alter_system(pipeline.db, primary_slot_name="''")
    pipeline.settings["source.failover"] = "on"
    cure(pipeline, "failover-unsupported", "error")
    cure(pipeline, "standby-no-feedback", "warning")
    cure(pipeline, "standby-no-slot", "warning", primary)
    active = "SELECT active FROM pg_replication_slots WHERE slot_name = %s"
    wait_until(lambda: primary.value(active, [f"{pipeline.slot}_standby"]), "the slot to be used")
    if standby.major < 16:
        assert "primary" in find(pipeline, "standby-too-old", "error")["fix"]
        pipeline.dsn = primary.dsn
    assert errors(pipeline) == []


@pytest.mark.newer_server(17)
def test_failover(patient: Pipeline, new_postgres: NewPostgres) -> None:
    patient.command("init")
    standbys = [new_postgres(standby_of=patient.db.server) for _ in range(2)]
    senders = "SELECT count(*) = 2 FROM pg_replication_slots WHERE active"
    wait_until(lambda: patient.db.value(senders), "the standbys to stream")
    patient.settings["source.failover"] = "on"
    cure(patient, "failover-slot-off", "warning")
    cure(patient, "failover-unsynchronized", "warning")
    listed = patient.db.value("SHOW synchronized_standby_slots").split(", ")
    assert set(listed) == {f"standby_{standby.port}" for standby in standbys}


def test_position_refused(pipeline: Pipeline) -> None:
    pipeline.command("init")
    pipeline.db.sql("SELECT pg_drop_replication_slot(%s)", [pipeline.slot])
    fix = find(pipeline, "position-refused", "error")["fix"]
    run_shell(pipeline, re.findall(r"`(walferry [^`]+)`", fix)[0] + " --yes")
    assert errors(pipeline) == []


def test_position_missing(pipeline: Pipeline) -> None:
    pipeline.kafka.create(pipeline.topic("t"))
    producer = pipeline.kafka.producer()
    producer.produce(pipeline.topic("t"), b"from an earlier pipeline")
    assert producer.flush(30) == 0
    cure(pipeline, "position-missing", "error")


def test_stdout_needs_no_kafka_and_writes_no_state(pipeline: Pipeline, scratch: Path) -> None:
    sink = ["--stdout", "--state-file", str(scratch / "state")]
    assert set(examine(pipeline, *sink)) == {"wal-unlimited"}
    assert list(scratch.glob("state*")) == []
    pipeline.db.create_slot(pipeline.slot)
    assert "position-missing" in examine(pipeline, *sink)
    pipeline.start(*sink, "--adopt")
    assert set(examine(pipeline, *sink)) == {"wal-unlimited"}
