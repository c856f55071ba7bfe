"""`run --stdout` and `watch`, which need no Kafka."""

import signal
import subprocess

from harness import json_lines, wait_until
from harness.paths import daemon_binary


def test_stdout_resumes_from_its_state_file(pipeline, db, scratch):
    flags = ("--stdout", "--state-file", scratch / "state")
    db.sql("CREATE TABLE item (id int PRIMARY KEY, total numeric)")
    first = pipeline.start(*flags)
    db.sql("INSERT INTO item VALUES (7, 12.50)")
    pipeline.command("wait", *flags)
    first.stop()
    (insert,) = json_lines(first.output)
    assert {name: insert[name] for name in ("op", "schema", "table", "key", "before", "after")} == {
        "op": "insert",
        "schema": "public",
        "table": "item",
        "key": {"id": 7},
        "before": None,
        "after": {"id": 7, "total": "12.50"},
    }

    db.sql("DELETE FROM item")
    second = pipeline.start(*flags)
    pipeline.command("wait", *flags)
    assert [line["op"] for line in json_lines(second.output)] == ["delete"]


def test_a_repeat_after_a_crash_has_the_same_identity(pipeline, db, scratch):
    state = scratch / "state"
    flags = ("--stdout", "--state-file", state)
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    first = pipeline.start(*flags)
    (scratch / "state.new").mkdir()  # the lines get out, but the position cannot be stored
    db.sql("INSERT INTO item VALUES (1), (2)")
    assert first.wait() == 2
    (scratch / "state.new").rmdir()
    second = pipeline.start(*flags)
    assert second.wait_for_output(2) == json_lines(first.output)


def test_stdout_adopts_a_slot_only_when_told_to(pipeline, db, scratch):
    flags = ("--stdout", "--state-file", scratch / "state")
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    db.create_slot(pipeline.slot)
    db.sql("INSERT INTO item VALUES (1)")
    assert "--adopt" in pipeline.command("run", *flags, expect=3).stderr
    assert pipeline.start(*flags, "--adopt").wait_for_output(1)[0]["after"] == {"id": 1}


def test_watch_shows_changes_and_leaves_nothing_behind(pipeline, db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE other (id int)")
    pipeline.settings["source.tables"] = "item"
    watch = pipeline.spawn("watch")
    watch.wait_for_log("streaming")
    db.sql("INSERT INTO other VALUES (0); INSERT INTO item VALUES (1); TRUNCATE item")
    assert [line["op"] for line in watch.wait_for_output(2)] == ["insert", "truncate"]
    watch.send(signal.SIGINT)
    assert watch.wait() == 0
    wait_until(lambda: db.count_slots() == 0, "the temporary slot to go")
    assert pipeline.topics() == []


def test_watch_ends_quietly_when_its_reader_does(db):
    db.sql("CREATE TABLE item (id int PRIMARY KEY)")
    argv = [daemon_binary(), "watch", "--dsn", db.dsn]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        assert "streaming" in watch.stderr.readline()
        watch.stdout.close()
        db.sql("INSERT INTO item VALUES (1)")
        assert (watch.wait(60), watch.stderr.read()) == (0, "")
