"""Every command works under the restrictions of RDS and Aurora, and all advice can be followed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Database, Installation, Pipeline, Postgres
from harness.aurora import MASTER, SETTINGS, Aurora, refuse_function
from support.doctor import Finding, errors, examine, find
from support.recovery import position
from support.transports import each_transport, serve, start_spare

NewPipeline = Callable[..., Pipeline]


@pytest.fixture(scope="module")
def bare_installation(module_scratch: Path) -> Installation:
    return Installation(module_scratch / "installation")


@pytest.fixture(scope="module")
def aurora(bare_installation: Installation, module_scratch: Path) -> Iterator[Aurora]:
    with Postgres.create(bare_installation, module_scratch / "aurora", SETTINGS) as server:
        yield Aurora(server)


@pytest.fixture
def private_aurora(bare_installation: Installation, scratch: Path, cleanup: ExitStack) -> Aurora:
    server = Postgres.create(bare_installation, scratch / "aurora", SETTINGS)
    return Aurora(cleanup.enter_context(server))


def ready_pipeline(aurora: Aurora, new_pipeline: NewPipeline, transport: str) -> Pipeline:
    """Its user is a member of rds_replication, and owns the table t."""
    db = aurora.new_database()
    user = aurora.new_user(db)
    aurora.run_as_master(db, f"GRANT rds_replication TO {user}")
    db.sql(f"SET ROLE {user}; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pipeline = new_pipeline(db)
    pipeline.dsn = db.dsn_with(user=user)
    pipeline.settings |= {
        "source.plugin": "pgoutput",
        "source.transport": transport,
        "snapshot.mode": "initial",
    }
    return pipeline


def follow(aurora: Aurora, pipeline: Pipeline, finding: Finding) -> None:
    """Take the steps with no more rights than a customer has."""
    assert finding["steps"], finding
    for step in finding["steps"]:
        name, _, value = step["text"].partition("=")
        if step["kind"] == "parameter":
            aurora.set_parameter(name, value)
        elif step["kind"] == "setting":
            pipeline.settings[name] = value
        elif step["kind"] == "restart":
            aurora.server.restart()
        else:
            assert step["kind"] in ("sql", "primary-sql"), step
            aurora.run_as_master(pipeline.db, step["text"])


def promote_copy(aurora: Aurora, pipeline: Pipeline, scratch: Path, cleanup: ExitStack) -> None:
    """Move the pipeline to a second timeline, which no checkpoint has recorded yet."""
    old = aurora.server
    old.stop()
    aurora.server = cleanup.enter_context(old.copy(scratch / "promoted", recovering=True))
    aurora.server.promote()
    pipeline.db = Database(aurora.server, pipeline.db.name)
    pipeline.dsn = pipeline.dsn.replace(f"port={old.port}", f"port={aurora.server.port}")


@each_transport
def test_every_command_works(aurora: Aurora, new_pipeline: NewPipeline, transport: str) -> None:
    pipeline = ready_pipeline(aurora, new_pipeline, transport)
    logged = len(aurora.server.log_path.read_text())
    assert errors(pipeline) == []
    pipeline.command("init")
    (daemon,) = serve(pipeline)
    pipeline.wait()
    pipeline.db.psql("INSERT INTO t VALUES (2); ANALYZE t; DELETE FROM t WHERE id = 1")
    pipeline.command("snapshot", "t")
    pipeline.wait()
    pipeline.assert_mirrors("t")
    for command in ("verify --repair", "status --check", "doctor"):
        pipeline.command(command)
    assert position(pipeline)["timeline"] == 1
    daemon.stop()
    pipeline.command("position set", "--yes")
    pipeline.command("drop", "--yes")
    assert pipeline.db.slot(pipeline.slot) is None
    assert "for Aurora" not in aurora.server.log_path.read_text()[logged:]


def test_doctor_leads_from_a_new_cluster_to_a_pipeline(
    private_aurora: Aurora, new_pipeline: NewPipeline
) -> None:
    aurora = private_aurora
    db = aurora.new_database()
    user = aurora.new_user(db)
    db.sql(f"SET ROLE {user}; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    aurora.set_parameter("rds.logical_replication", "0")
    aurora.set_parameter("max_replication_slots", "0")
    aurora.server.restart()
    pipeline = new_pipeline(db)
    pipeline.settings["snapshot.mode"] = "initial"

    pipeline.dsn = db.dsn_with(user=user)
    assert "GRANT rds_replication" in pipeline.command("run", expect=2).stderr
    pipeline.dsn = db.dsn_with(user=MASTER)
    assert "set rds.logical_replication to 1" in pipeline.command("run", expect=2).stderr
    pipeline.dsn = db.dsn_with(user=user)

    follow(aurora, pipeline, find(pipeline, "wal-level", "error"))
    findings = examine(pipeline)
    assert "ALTER SYSTEM" not in str(findings)
    for name in ("role-cannot-replicate", "no-free-slot", "wal-unlimited"):
        follow(aurora, pipeline, findings[name])
    assert "source.plugin = pgoutput" in pipeline.command("run", expect=2).stderr
    follow(aurora, pipeline, findings["plugin-missing"])
    assert examine(pipeline).keys() <= {"release-misses-ddl"}
    assert db.value("SHOW max_slot_wal_keep_size") == "50GB"
    serve(pipeline)
    pipeline.wait()
    pipeline.assert_mirrors("t")


def test_members_of_the_services_roles_count_as_privileged(
    aurora: Aurora, new_pipeline: NewPipeline
) -> None:
    pipeline = ready_pipeline(aurora, new_pipeline, "stream")
    db, own_login = pipeline.db, pipeline.dsn
    serve(pipeline)
    pipeline.dsn = db.dsn_with(user=MASTER)
    start_spare(pipeline).stop()
    findings = examine(pipeline)
    assert findings.keys().isdisjoint({"lock-held", "role-cannot-replicate"})
    assert "snapshot-as-superuser" in findings

    pipeline.dsn = own_login
    assert "snapshot-as-replicator" not in examine(pipeline)
    db.sql(f"SET ROLE {aurora.new_user(db)}; CREATE TABLE other (id int PRIMARY KEY)")
    assert "snapshot-as-replicator" in examine(pipeline)


def test_a_new_timeline_is_checked_and_never_assumed(
    private_aurora: Aurora, new_pipeline: NewPipeline, scratch: Path, cleanup: ExitStack
) -> None:
    pipeline = ready_pipeline(private_aurora, new_pipeline, "sql")
    pipeline.command("init")
    promote_copy(private_aurora, pipeline, scratch, cleanup)
    refusal = pipeline.command("run", expect=3).stderr
    assert "this server is on 2" in refusal
    assert "start with source.transport = stream" in refusal

    pipeline.settings["source.transport"] = "stream"
    serve(pipeline)[0].stop()
    pipeline.settings["source.transport"] = "sql"
    # Nobody reports this refusal, which leaves SQL with no way to the timeline.
    pipeline.db.sql("CREATE TYPE recovery AS (min_recovery_end_timeline int)")
    refuse_function(pipeline.db, "pg_control_recovery()", "recovery")
    serve(pipeline)
    pipeline.wait()
    pipeline.assert_mirrors("t")
    assert position(pipeline)["timeline"] == position(pipeline)["server_timeline"] == 2

    pipeline.dsn = pipeline.db.dsn_with(user=private_aurora.new_user(pipeline.db))
    assert (
        "has to come from a replication connection" in pipeline.command("status", expect=2).stderr
    )


def test_a_reader_is_told_from_the_writer(
    private_aurora: Aurora, new_pipeline: NewPipeline, scratch: Path, cleanup: ExitStack
) -> None:
    pipeline = ready_pipeline(private_aurora, new_pipeline, "stream")
    reader = cleanup.enter_context(private_aurora.server.standby(scratch / "reader"))
    pipeline.dsn = Database(reader, pipeline.db.name).dsn_with(user=MASTER)
    pipeline.spawn("run").wait_for_log("writer endpoint.*retrying")
    assert "writer endpoint" in find(pipeline, "postgres-unreachable", "error")["fix"]


def test_a_service_is_known_by_its_database_and_not_by_its_roles(
    new_postgres: Callable[..., Postgres], new_pipeline: NewPipeline
) -> None:
    """A dump of RDS brings its roles to a server on which they mean nothing."""
    server = new_postgres({"wal_level": "replica"})
    server.admin.sql("CREATE ROLE rds_replication; CREATE ROLE cdc LOGIN IN ROLE rds_replication")
    pipeline = new_pipeline(server.admin)
    pipeline.dsn = server.admin.dsn_with(user="cdc")
    switches = {
        "restored": "ALTER SYSTEM SET wal_level = logical;",
        "cloudsqladmin": "cloudsql.logical_decoding=on",
        "azure_maintenance": "wal_level=logical",
    }
    for name, switch in switches.items():
        database = server.create_database(name)
        findings = examine(pipeline)
        assert findings["wal-level"]["steps"][0]["text"] == switch
        assert (
            findings["role-cannot-replicate"]["steps"][0]["text"] == "ALTER ROLE cdc REPLICATION;"
        )
        server.drop_database(database)


def test_a_server_of_ones_own_may_have_a_database_of_that_name(
    private_postgres: Postgres, new_pipeline: NewPipeline
) -> None:
    """No service has a superuser for its customers, or a slot of our plugin."""
    private_postgres.create_database("cloudsqladmin")
    db = private_postgres.create_database()
    db.sql("""CREATE TABLE t (id int PRIMARY KEY);
              CREATE ROLE cdc LOGIN REPLICATION IN ROLE pg_read_all_data""")
    pipeline = new_pipeline(db)
    assert errors(pipeline) == []
    pipeline.command("init")
    pipeline.dsn = db.dsn_with(user="cdc")
    assert errors(pipeline) == []
