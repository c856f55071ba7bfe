"""The saved results as tables, ending with the targets."""

from . import latency, targets
from .markdown import print_table, spread
from .plugins import TRANSPORTS
from .results import Key, Results

_SPREAD = "median (least to most)"


def _speed(results: Results, key: Key) -> dict[str, str]:
    return {
        "contender": key.contender,
        "rows": f"{results.median(key, 'rows'):,.0f}",
        "seconds": spread(results.values(key, "seconds")),
        "thousand rows/s": spread([rate / 1000 for rate in results.rates(key)]),
        "bytes/row": f"{results.median(key, 'bytes') / results.median(key, 'rows'):,.0f}",
    }


def _plugin_row(results: Results, key: Key) -> dict[str, str]:
    baseline = key._replace(contender="pgoutput")
    ratio = f"{results.rate(key) / results.rate(baseline):.2f}" if baseline in results else ""
    place = {"workload": key.workload, "over": key.path}
    return {**place, **_speed(results, key), "against pgoutput": ratio}


def _kafka_row(results: Results, key: Key) -> dict[str, str]:
    rows = results.median(key, "rows")
    cpu = [seconds * 1e6 / rows for seconds in results.values(key, "cpu_seconds")]
    server = [seconds * 1e6 / rows for seconds in results.values(key, "server_seconds")]
    peaks = results.values(key, "peak_rss")
    return {
        "workload": key.workload,
        **_speed(results, key),
        "first record, s": f"{results.median(key, 'first_seconds'):.2f}",
        "CPU µs/row": spread(cpu) if cpu else "",
        "server's µs/row": spread(server) if server else "",
        "peak MB": f"{max(peaks) / 1e6:.0f}" if peaks else "",
    }


def _latency_row(results: Results, key: Key) -> dict[str, str]:
    return {
        "contender": key.contender,
        "median, ms": spread(results.values(key, "median_ms")),
        "p99, ms": spread(results.values(key, "p99_ms")),
    }


def print_report(results: Results) -> None:
    print("\n".join(results.conditions()))
    delay = f"From a commit to a subscriber, at {latency.RATE:,} transactions a second"
    for title, paths, row in (
        ("A plugin alone, read into nothing", TRANSPORTS, _plugin_row),
        ("Into Kafka, from START_REPLICATION or a snapshot's first record", ["kafka"], _kafka_row),
        (delay, ["latency"], _latency_row),
        ("Ten times the rows", ["growth"], _kafka_row),
    ):
        print_table(f"{title}; {_SPREAD}", [row(results, key) for key in results.on(*paths)])
    print_table(
        "Targets, for walferry exactly once unless they say otherwise", targets.table(results)
    )
