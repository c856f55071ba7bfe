"""What walferry aims at, and whether the results meet it."""

from collections.abc import Callable
from operator import ge, le, lt

from .markdown import verdict
from .plugins import TRANSPORTS
from .results import Key, Results
from .rounds import LEAST_SECONDS

Figure = Callable[[Results], float]

_RELATIONS = {"at least": ge, "at most": le, "below": lt}
_DEBEZIUM_MODES = ("debezium", "debezium-exactly-once")


def _ratio(top: Figure, bottom: Figure) -> Figure:
    return lambda results: top(results) / bottom(results)


def _rate(path: str, workload: str, contender: str = "walferry") -> Figure:
    return lambda results: results.rate(Key(path, workload, contender))


def _median(name: str, path: str, workload: str, contender: str = "walferry") -> Figure:
    return lambda results: results.median(Key(path, workload, contender), name)


def _against_debezium(workload: str, contender: str = "walferry") -> Figure:
    def faster_mode(results: Results) -> float:
        return max(results.rate(Key("kafka", workload, mode)) for mode in _DEBEZIUM_MODES)

    return _ratio(_rate("kafka", workload, contender), faster_mode)


def _in_bulk(contender: str, other: str) -> Figure:
    return _ratio(_rate("kafka", "bulk", contender), _rate("kafka", "bulk", other))


def _against_pgoutput(path: str, contender: str = "walferry") -> Figure:
    """The daemon connects over TCP."""
    baseline = _rate("tcp" if path == "kafka" else path, "bulk", "pgoutput")
    return _ratio(_rate(path, "bulk", contender), baseline)


def _against_nothing(path: str) -> Figure:
    return _ratio(_rate(path, "bulk", "nothing"), _rate(path, "bulk"))


def _share_of_worker(name: str) -> Figure:
    def cheaper_mode(results: Results) -> float:
        return min(results.median(Key("kafka", "bulk", mode), name) for mode in _DEBEZIUM_MODES)

    return _ratio(_median(name, "kafka", "bulk"), cheaper_mode)


def _peak_megabytes(results: Results) -> float:
    keys = {
        key
        for key in results.on("kafka", "growth")
        if key.contender.startswith("walferry") and key.workload != "snapshot"
    }
    keys.add(Key("kafka", "bulk", "walferry"))
    return max(max(results.values(key, "peak_rss")) for key in keys) / 1e6


def _delay(name: str, other: str, own: str = "walferry") -> Figure:
    return _ratio(*(_median(name, "latency", "steady", contender) for contender in (own, other)))


def _growth(name: str, contender: str = "walferry") -> Figure:
    return _ratio(*(_median(name, "growth", size, contender) for size in ("tenfold", "once")))


def _shortest_run(results: Results) -> float:
    keys = results.on("kafka", "growth", *TRANSPORTS)
    if not keys:
        raise KeyError("no timed run")
    return min(min(results.values(key, "timed_seconds")) for key in keys)


_ONCE = "debezium-exactly-once"
_AT_LEAST_ONCE = ("debezium", "walferry-at-least-once")
_PGOUTPUT, _POLLING = "walferry-pgoutput", "walferry-sql"

# Each row has what is measured, the figure, and its bound.
TARGETS: list[tuple[str, Figure, str, float]] = [
    ("bulk, against Debezium's faster mode", _against_debezium("bulk"), "at least", 12),
    ("small transactions, against it", _against_debezium("small"), "at least", 8),
    ("wide rows, against it", _against_debezium("wide"), "at least", 3),
    ("a snapshot, against it", _against_debezium("snapshot"), "at least", 8),
    ("bulk through pgoutput, against it", _against_debezium("bulk", _PGOUTPUT), "at least", 4),
    ("bulk in its JSON, against it", _against_debezium("bulk", "walferry-json"), "at least", 7),
    ("the same with schemas", _in_bulk("walferry-wrapped", "debezium-wrapped"), "at least", 7),
    ("median delay, against Debezium exactly once", _delay("median_ms", _ONCE), "at most", 0.8),
    ("p99 delay, against Debezium exactly once", _delay("p99_ms", _ONCE), "at most", 0.8),
    ("median delay, both at least once", _delay("median_ms", *_AT_LEAST_ONCE), "below", 1),
    ("p99 delay, both at least once", _delay("p99_ms", *_AT_LEAST_ONCE), "below", 1),
    ("p99 delay, against the bare producer", _delay("p99_ms", "bare-producer"), "at most", 2),
    ("bulk CPU per row, against the worker's", _share_of_worker("cpu_seconds"), "at most", 0.1),
    ("bulk peak memory, against the worker's", _share_of_worker("peak_rss"), "at most", 0.1),
    ("peak memory while streaming, MB", _peak_megabytes, "at most", 64),
    ("bulk, against pgoutput into nothing", _against_pgoutput("kafka"), "at least", 2.5),
    ("the same through pgoutput", _against_pgoutput("kafka", _PGOUTPUT), "at least", 0.8),
    ("plugin's rows/s, against pgoutput, TCP", _against_pgoutput("tcp"), "at least", 4),
    ("plugin's rows/s, against pgoutput, socket", _against_pgoutput("unix"), "at least", 4),
    ("plugin's time, against nothing, TCP", _against_nothing("tcp"), "at most", 1.4),
    ("plugin's time, against nothing, socket", _against_nothing("unix"), "at most", 1.4),
    ("polling's time, against the stream's", _in_bulk("walferry", _POLLING), "at most", 2),
    ("time for ten times the rows", _growth("seconds"), "at most", 11),
    ("the same when polling", _growth("seconds", _POLLING), "at most", 11),
    ("memory for ten times the rows", _growth("peak_rss"), "at most", 1.1),
    ("seconds of the shortest timed run", _shortest_run, "at least", LEAST_SECONDS),
]


def table(results: Results) -> list[dict[str, str]]:
    rows = []
    for measure, figure, relation, bound in TARGETS:
        try:
            value = figure(results)
        except KeyError:
            shown, result = "", "not measured"
        else:
            shown, result = f"{value:.3g}", verdict(_RELATIONS[relation](value, bound))
        target = f"{relation} {bound:g}"
        rows.append({"measure": measure, "figure": shown, "target": target, "result": result})
    return rows
