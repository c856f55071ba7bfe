"""Runs `walferry doctor`, and carries out the steps that it prints."""

import json
import shlex
from typing import Any

from harness import Database, Pipeline, wait_until
from support.kafka_scripts import SCRIPTS

Finding = dict[str, Any]


def examine(pipeline: Pipeline, *args: str) -> dict[str, Finding]:
    """The findings by id. The exit code and `ok` must agree with their severities."""
    done = pipeline.command("doctor", "--json", *args, expect=None)
    report = json.loads(done.stdout)
    blocked = any(finding["severity"] == "error" for finding in report["findings"])
    assert (done.returncode, report["ok"]) == (int(blocked), not blocked), done.stderr
    return {finding["id"]: finding for finding in report["findings"]}


def errors(pipeline: Pipeline) -> list[Finding]:
    return [finding for finding in examine(pipeline).values() if finding["severity"] == "error"]


def find(pipeline: Pipeline, name: str, severity: str) -> Finding:
    findings = examine(pipeline)
    assert name in findings, findings
    assert findings[name]["severity"] == severity
    return findings[name]


def cure(pipeline: Pipeline, name: str, severity: str, primary: Database | None = None) -> Finding:
    """See the finding, take its steps, and see it clear."""
    finding = find(pipeline, name, severity)
    assert finding["steps"], finding
    for step in finding["steps"]:
        take_step(pipeline, step["kind"], step["text"], primary or pipeline.db)
    await_clear(pipeline, name)
    return finding


def await_clear(pipeline: Pipeline, name: str) -> None:
    """A reload, an ACL and a topic's setting all take a moment to spread."""

    def clear() -> bool:
        unwanted = {name, "check-failed", "postgres-unreachable", "kafka-unreachable"}
        return unwanted.isdisjoint(examine(pipeline))

    wait_until(clear, f"{name} to clear")


def take_step(pipeline: Pipeline, kind: str, text: str, primary: Database) -> None:
    if kind == "sql":
        pipeline.db.psql(text)
    elif kind == "primary-sql":
        primary.psql(text)
    elif kind == "replication":
        with pipeline.db.connect(replication="database") as connection:
            connection.execute(text)
    elif kind == "restart":
        pipeline.db.server.restart()
    elif kind == "setting":
        name, value = text.split("=", 1)
        pipeline.settings[name] = value
    else:
        assert kind == "shell"
        run_shell(pipeline, text)


def run_shell(pipeline: Pipeline, command: str) -> None:
    program, *words = shlex.split(command)
    if program == "walferry":
        pipeline.command(" ".join(words))
    elif program == "make":
        assert words == ["install-plugin"]
        pipeline.db.server.installation.install_plugin()
    else:
        SCRIPTS[program](words)
