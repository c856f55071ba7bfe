"""What a start reports: its phases, what each waits for, and what an interruption leaves."""

import re
import signal

import pytest

from harness import json_lines, wait_until
from harness.progress import check_trace, phases
from harness.terminal import Terminal
from support.transports import ITEM, add_items, each_transport, over, start_spare

WAITING = "waiting_for_transactions"
FIRST_START = ["connecting", "checking", WAITING, "initializing_decoding"]


@pytest.fixture
def hold(cleanup):
    """`hold(db)` opens a transaction that has an xid, and returns its connection and the xid."""

    def begin(db):
        connection = db.connect(autocommit=False)
        cleanup.callback(connection.close)
        return connection, connection.execute("SELECT pg_current_xact_id()::xid").fetchone()[0]

    return begin


def entered(daemon):
    """Without catching up, which any WAL of the server's own may cause."""
    return [phase for phase in phases(daemon.trace.read()) if phase != "catching_up"]


def copy_slowly(pipeline, rows, rate):
    pipeline.db.sql(f"{ITEM}; {add_items(rows, width=100)}; ANALYZE item")
    pipeline.settings |= {
        "snapshot.mode": "initial",
        "snapshot.chunk_size": "16kB",
        "snapshot.max_rate": rate,
    }


@each_transport
def test_a_first_start_has_every_phase_and_a_restart_only_its_own(pipeline, db, transport):
    db.sql(f"{ITEM}; {add_items(500)}; CREATE TABLE empty (id int PRIMARY KEY)")
    over(transport, pipeline).settings["snapshot.mode"] = "initial"
    first = pipeline.spawn("run")
    end = first.wait_for_phase("streaming")
    assert (end["tables_copied"], end["tables_total"], end["rows_copied"]) == (2, 2, 500)
    first.stop()
    assert entered(first) == [*FIRST_START, "copying_tables", "streaming", "stopped"]

    db.sql(add_items(1000))
    second = pipeline.spawn("run")
    second.wait_for_phase("streaming")
    assert len(pipeline.kafka.read(pipeline.topic("item"))) == 1502
    trace = second.trace.read()
    assert phases(trace) == [
        "connecting",
        "checking",
        "initializing_decoding",
        "catching_up",
        "streaming",
    ]

    pipeline.command("snapshot", "public.item")
    wait_until(lambda: second.trace.read()[-1]["tables_copied"] == 1, "the requested copy")
    assert second.wait_for_phase("streaming")["rows_copied"] == 1500
    assert entered(second)[-3:] == ["streaming", "copying_tables", "streaming"]


def test_a_resumed_copy_counts_on(pipeline):
    copy_slowly(pipeline, 3000, "200kB")
    first = pipeline.spawn("run")
    wait_until(lambda: any(c["rows_copied"] > 500 for c in first.trace.read()), "some rows")
    first.kill()
    del pipeline.settings["snapshot.max_rate"]
    second = pipeline.spawn("run")
    assert second.wait_for_phase("streaming")["rows_copied"] == 3000
    resumed = next(c for c in second.trace.read() if c["phase"] == "copying_tables")
    assert 0 < resumed["rows_copied"] < resumed["rows_estimate"]


def test_a_wait_names_each_blocker_in_turn(pipeline, db, new_database, hold):
    elsewhere, xid = hold(new_database())
    init = pipeline.spawn("init")
    pid = elsewhere.info.backend_pid
    init.wait_for_log(
        rf"waiting for old transactions \(\d+ s\): pid {pid}, user postgres, xid {xid}, "
        r"open for \d+ s$"
    )
    db.psql("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION E'it''s\\n\\033[2J'")
    try:
        elsewhere.commit()
        init.wait_for_phase(WAITING, "prepared transaction 'it''s\n\033\\[2J', user postgres, xid")
        init.wait_for_log("prepared transaction 'it''s ")
    finally:
        db.psql("ROLLBACK PREPARED E'it''s\\n\\033[2J'")
    assert init.wait() == 0
    assert entered(init) == [*FIRST_START, "stopped"]
    assert "\033" not in init.log


def test_a_plain_role_is_told_what_it_may_see(pipeline, db, hold):
    db.sql(f"CREATE ROLE {pipeline.slot} LOGIN REPLICATION")
    pipeline.dsn = db.dsn_with(user=pipeline.slot)
    blocker, xid = hold(db)
    change = pipeline.spawn("init").wait_for_phase(WAITING, "pid")
    assert change["waiting_for"] == f"pid {blocker.info.backend_pid}, user postgres, xid {xid}"


def test_a_copy_names_the_transaction_that_it_waits_for(pipeline, db, hold):
    db.sql(f"{ITEM}; {add_items()}")
    pipeline.settings["snapshot.mode"] = "initial"
    pipeline.command("init")
    blocker, xid = hold(db)
    daemon = pipeline.spawn("run")
    daemon.wait_for_phase("copying_tables", f"pid {blocker.info.backend_pid}, .*xid {xid}")
    blocker.commit()
    assert daemon.wait_for_phase("streaming")["waiting_for"] is None


@pytest.mark.slow
def test_a_long_wait_is_logged_again_and_so_is_its_end(pipeline, db, hold):
    blocker, _ = hold(db)
    init = pipeline.spawn("init")
    init.wait_for_log(r"info: waiting for old transactions \(1\d s\): pid")
    blocker.commit()
    assert init.wait() == 0
    assert re.search(r"info: waiting for old transactions took \d\d s$", init.log, re.M)
    assert init.log.count("waiting for old transactions") == 3
    assert not re.search("[\r\033]", init.log)


def test_the_debug_log_times_short_phases_too(pipeline):
    log = pipeline.command("init", "--set", "log.level=debug").stderr
    timed = re.findall(r": ([a-z ]+) took \d+ s$", log, re.M)
    assert timed == ["connecting", "checking", "waiting for old transactions"]


@each_transport
@pytest.mark.parametrize(("command", "code"), [("init", 1), ("run", 0), ("watch", 0)])
def test_an_interruption_leaves_no_slot(pipeline, db, hold, transport, command, code):
    _, xid = hold(db)
    process = over(transport, pipeline).spawn(command)
    process.wait_for_log(f"waiting for old transactions .*xid {xid}")
    assert db.count_slots() == 1
    process.send(signal.SIGINT)
    assert process.wait() == code
    assert db.count_slots() == 0


def test_a_kill_leaves_no_slot(pipeline, db, hold):
    hold(db)
    init = pipeline.spawn("init")
    init.wait_for_phase(WAITING, "pid")
    init.kill()
    wait_until(lambda: db.count_slots() == 0, "the server to give the slot up")


def test_a_timeout_names_the_blocker_and_leaves_no_slot(pipeline, db, hold):
    blocker, xid = hold(db)
    log = pipeline.command("init", "--timeout", "4", expect=1).stderr
    assert re.search(f"timed out while waiting for old transactions: .*xid {xid}.*no slot", log)
    assert db.count_slots() == 0
    blocker.commit()
    pipeline.command("init")
    assert db.slot(pipeline.slot)["confirmed_flush_lsn"]


@each_transport
def test_init_outlasts_brokers_that_are_slower_than_the_timeout(pipeline, db, new_proxy, transport):
    line = new_proxy(int(pipeline.brokers.rpartition(":")[2]))
    line.stall()
    pipeline.brokers = f"127.0.0.1:{line.port}"
    pipeline.settings |= {"source.timeout": "2s", "source.transport": transport}
    init = pipeline.spawn("init")
    init.wait_for_phase("checking")
    ours = "SELECT true FROM pg_stat_activity WHERE datname = %s AND application_name = 'walferry'"
    wait_until(lambda: not db.rows(ours, [db.name]), "the server to end the idle session")
    line.resume()
    assert init.wait() == 0, init.log
    assert "retrying" in init.log
    assert db.slot(pipeline.slot)


@pytest.mark.newer_server(16)
def test_a_standby_says_what_to_run_on_the_primary(private_postgres, new_postgres, new_pipeline):
    primary = private_postgres
    # Its background writer would log a snapshot by itself.
    primary.configure({"bgwriter_delay": "10s", "autovacuum": "off"})
    primary.reload()
    standby = new_postgres({"hot_standby_feedback": "on"}, standby_of=primary)
    with primary.admin.connect(autocommit=False) as blocker:
        xid = blocker.execute("SELECT pg_current_xact_id()::xid").fetchone()[0]
        primary.admin.sql("CREATE TABLE later (id int)")
        init = new_pipeline(standby.admin).spawn("init")
        advice = init.wait_for_log(f"on the primary, run (SELECT .*;) now, .* xid {xid} has ended")
        primary.admin.sql(advice[1])
    primary.admin.sql(advice[1])
    assert init.wait() == 0


def test_a_spare_names_the_holder_and_a_recovery_is_a_new_attempt(pipeline, db):
    active = pipeline.start()
    holder = db.slot(pipeline.slot)["active_pid"]
    spare = start_spare(pipeline)
    spare.wait_for_phase("spare", f"pid {holder} ")
    active.stop()
    assert spare.wait_for_phase("streaming")["attempt"] == 1

    db.sql("SELECT pg_terminate_backend(%s)", [db.slot(pipeline.slot)["active_pid"]])
    wait_until(lambda: spare.trace.read()[-1]["attempt"] > 1, "another attempt")
    spare.wait_for_phase("streaming")
    assert any(c["phase"] == "retrying" and c["waiting_for"] for c in spare.trace.read())


def test_a_terminal_gets_a_bar_that_goes_when_streaming_begins(pipeline, scratch):
    copy_slowly(pipeline, 3000, "200kB")
    with Terminal(pipeline.arguments("run"), scratch / "run.log", columns=100) as terminal:
        terminal.wait_for_bar(
            r"^\[#+\.+\] copying tables \(\d+ s\): \d+ of ~3000 rows, \d+/s, \d+ s left, 0 of 1 "
        )
        pipeline.wait()
        wait_until(lambda: terminal.screen[-1] == "", "the bar to go")
        assert all(re.match(r"\d{4}-\S+ .*info: ", line) for line in terminal.screen[:-1])
        assert any("streaming from" in line for line in terminal.screen)


def test_a_bar_keeps_time_within_its_width_until_ctrl_c(pipeline, db, scratch, hold):
    _, xid = hold(db)
    with Terminal(pipeline.arguments("init"), scratch / "init.log", columns=50) as terminal:
        terminal.wait_for_bar(r"^waiting for old transactions \([2-9] s\): pid")
        assert max(map(len, terminal.bars)) == 49
        terminal.press_ctrl_c()
        assert terminal.wait() == 1
        terminal.wait_for_log("interrupted.*\n")
        assert any(f"xid {xid}" in line for line in terminal.screen)
        assert terminal.screen[-1] == ""
    assert db.count_slots() == 0


@pytest.mark.parametrize("cause", ["dumb", "events"])
def test_some_terminals_get_plain_lines(pipeline, db, scratch, hold, cause):
    hold(db)
    flags = ["--stdout", "--state-file", scratch / "state"] if cause == "events" else []
    term = "dumb" if cause == "dumb" else "xterm"
    with Terminal(pipeline.arguments("run", *flags), scratch / "run.log", term=term) as terminal:
        terminal.wait_for_log("waiting for old transactions")
        assert "\033" not in terminal.log


def test_a_trace_is_appended_to_and_its_failures_are_explained(pipeline, scratch):
    missing = pipeline.command("init", "--progress-trace", scratch / "no" / "trace", expect=2)
    assert "check --progress-trace" in missing.stderr
    full = pipeline.command("init", "--progress-trace", "/dev/full")
    assert full.stderr.count("going on without it") == 1
    for _ in range(2):
        pipeline.command("init", "--progress-trace", scratch / "trace")
    trace = json_lines((scratch / "trace").read_text())
    assert phases(trace) == 2 * ["connecting", "checking", "initializing_decoding", "stopped"]
    assert len({change["pid"] for change in trace}) == 2


def made_up(*steps):
    """A trace from phases, or from (phase, members) pairs."""
    base = {"attempt": 1, "elapsed_ms": 0, "bytes_left": 0}
    base |= {"tables_copied": 0, "tables_total": 0, "rows_copied": 0}
    pairs = [(step, {}) if isinstance(step, str) else step for step in ("connecting", *steps)]
    return [{**base, "phase": phase, **members} for phase, members in pairs]


@pytest.mark.parametrize(
    ("command", "steps", "complaint"),
    [
        ("run", ["initializing_decoding", "checking"], "out of order"),
        ("run", ["checking", "streaming"], "not initialized"),
        ("run", ["checking", ("connecting", {"attempt": 2})], "attempt did not end"),
        ("run", ["checking"], "did not end"),
        ("run", ["stopped", "stopped"], "after the end"),
        ("run", [("checking", {"rows_copied": 1}), "stopped"], "rows_copied fell"),
        ("run", ["enabling_decoding"], "cannot enable"),
        ("run", ["initializing_decoding", "copying_tables"], "nothing to copy"),
        ("run", ["initializing_decoding", ("streaming", {"tables_total": 1})], "unfinished"),
        ("init", ["spare"], "no phase of"),
    ],
)
def test_the_harness_refuses_a_wrong_trace(command, steps, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_trace(made_up(*steps), command, cut_short=False)
