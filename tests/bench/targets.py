"""What walferry aims at, and whether the results meet it."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import ge, le, lt

from .markdown import verdict
from .results import Key, Results

Figure = Callable[[Results], float]

_RELATIONS = {"at least": ge, "at most": le, "below": lt}
_DEBEZIUM_MODES = ("debezium", "debezium-exactly-once")


@dataclass(frozen=True)
class Target:
    measure: str
    figure: Figure
    relation: str
    bound: float


def _ratio(top: Figure, bottom: Figure) -> Figure:
    return lambda results: top(results) / bottom(results)


def _rate(path: str, workload: str, contender: str = "walferry") -> Figure:
    return lambda results: results.rate(Key(path, workload, contender))


def _median(name: str, path: str, workload: str, contender: str = "walferry") -> Figure:
    return lambda results: results.median(Key(path, workload, contender), name)


def _against_debezium(workload: str) -> Figure:
    def faster_mode(results: Results) -> float:
        return max(results.rate(Key("kafka", workload, mode)) for mode in _DEBEZIUM_MODES)

    return _ratio(_rate("kafka", workload), faster_mode)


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
    keys = {key for key in results.on("kafka", "growth") if key.contender == "walferry"}
    keys.add(Key("kafka", "bulk", "walferry"))
    return max(max(results.values(key, "peak_rss")) for key in keys) / 1e6


def _delay(name: str, other: str, own: str = "walferry") -> Figure:
    return _ratio(*(_median(name, "latency", "steady", contender) for contender in (own, other)))


def _growth(name: str) -> Figure:
    return _ratio(_median(name, "growth", "tenfold"), _median(name, "growth", "once"))


_ONCE = "debezium-exactly-once"
_AT_LEAST_ONCE = ("debezium", "walferry-at-least-once")

TARGETS = [
    Target(
        "bulk rows/s, against Debezium's faster mode", _against_debezium("bulk"), "at least", 10
    ),
    Target(
        "bulk rows/s, against pgoutput into nothing", _against_pgoutput("kafka"), "at least", 2.5
    ),
    Target("small transactions, against Debezium", _against_debezium("small"), "at least", 5),
    Target(
        "bulk CPU per row, against the worker's", _share_of_worker("cpu_seconds"), "at most", 0.1
    ),
    Target("peak memory in any workload, MB", _peak_megabytes, "at most", 64),
    Target("bulk peak memory, against the worker's", _share_of_worker("peak_rss"), "at most", 0.1),
    Target("plugin's rows/s, against pgoutput, TCP", _against_pgoutput("tcp"), "at least", 4),
    Target("plugin's rows/s, against pgoutput, socket", _against_pgoutput("unix"), "at least", 4),
    Target("plugin's time, against nothing, TCP", _against_nothing("tcp"), "at most", 1.4),
    Target("plugin's time, against nothing, socket", _against_nothing("unix"), "at most", 1.4),
    Target("median delay, against Debezium exactly once", _delay("median_ms", _ONCE), "below", 1),
    Target("p99 delay, against Debezium exactly once", _delay("p99_ms", _ONCE), "below", 1),
    Target("median delay, both at least once", _delay("median_ms", *_AT_LEAST_ONCE), "below", 1),
    Target("p99 delay, both at least once", _delay("p99_ms", *_AT_LEAST_ONCE), "below", 1),
    Target("p99 delay, against the bare producer", _delay("p99_ms", "bare-producer"), "at most", 2),
    Target("snapshot, against Debezium", _against_debezium("snapshot"), "at least", 5),
    Target(
        "pgoutput source, against pgoutput into nothing",
        _against_pgoutput("kafka", "walferry-pgoutput"),
        "at least",
        0.8,
    ),
    Target("time for ten times the rows", _growth("seconds"), "at most", 11),
    Target("memory for ten times the rows", _growth("peak_rss"), "at most", 1.1),
]


def _row(target: Target, results: Results) -> dict[str, str]:
    try:
        figure = target.figure(results)
    except KeyError:
        shown, result = "", "not measured"
    else:
        shown, result = f"{figure:.3g}", verdict(_RELATIONS[target.relation](figure, target.bound))
    bound = f"{target.relation} {target.bound:g}"
    return {"measure": target.measure, "figure": shown, "target": bound, "result": result}


def table(results: Results) -> list[dict[str, str]]:
    return [_row(target, results) for target in TARGETS]
