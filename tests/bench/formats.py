"""The typed formats against our generic protobuf, and against Debezium with Avro."""

from dataclasses import replace
from functools import partial
from statistics import median

from harness import Postgres

from .backlog import backlog
from .carriers import WALFERRY, Carrier, Debezium, Stage
from .markdown import print_table, spread, verdict
from .rounds import time_in_turns
from .throughput import carry
from .workloads import BULK

GENERIC, TYPED, FRAMED = "protobuf", "typed-protobuf", "typed-protobuf with a registry"
AVRO, THEIRS = "debezium-avro", "Debezium with Avro"


def _contenders(stage: Stage) -> list[Carrier]:
    def ours(name: str, *more: tuple[str, str]) -> Carrier:
        return replace(WALFERRY, name=name, settings=(("sink.format", name.split()[0]), *more))

    url = ("registry.url", stage.registry.url)
    theirs = Debezium(THEIRS, False, tuple(stage.registry.converter_settings().items()))
    return [ours(GENERIC), ours(TYPED), ours(FRAMED, url), ours(AVRO, url), theirs]


def report(server: Postgres, stage: Stage, scale: float, runs: int) -> None:
    with backlog(server, BULK.scaled(scale), ["walferry", "pgoutput"]) as written:
        contenders = {c.name: partial(carry, stage, written, c) for c in _contenders(stage)}
        samples = time_in_turns(contenders, runs, scale)
    rows = written.workload.rows

    def ratio(figure: str, first: str, second: str) -> float:
        pairs = zip(samples[first], samples[second], strict=True)
        return median(a[figure] / b[figure] for a, b in pairs)

    figures = [
        {
            "format": name,
            "thousand rows/s": spread([rows / sample["seconds"] / 1000 for sample in own]),
            "bytes/row": f"{own[0]['bytes'] / rows:.0f}",
            "CPU µs/row": spread([sample["cpu_seconds"] * 1e6 / rows for sample in own]),
        }
        for name, own in samples.items()
    ]
    print_table("Formats", figures)
    speeds = [(TYPED, GENERIC, 1), (FRAMED, GENERIC, 1), (AVRO, THEIRS, 7)]
    targets = [
        (
            f"{name} against {other}, speed",
            ratio("seconds", other, name),
            f"at least {least}",
            ratio("seconds", other, name) >= least,
        )
        for name, other, least in speeds
    ]
    targets += [
        (
            f"{name} against {GENERIC}, bytes",
            ratio("bytes", name, GENERIC),
            "at most 0.65",
            ratio("bytes", name, GENERIC) <= 0.65,
        )
        for name in (TYPED, FRAMED)
    ]
    print_table(
        "Targets",
        [
            {"measure": what, "ratio": f"{value:.3f}", "target": f"{target}, {verdict(met)}"}
            for what, value, target, met in targets
        ],
    )
