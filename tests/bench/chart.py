"""Rows a second into Kafka, as an SVG bar chart."""

from collections.abc import Iterator

from .results import Key, Results
from .workloads import WORKLOADS

_BARS = {
    "walferry": ("walferry", "#1f6fb2"),
    "walferry-pgoutput": ("walferry with pgoutput", "#7fb2dc"),
    "walferry-pgoutput-json": ("the same, in Debezium's JSON", "#b9d5ec"),
    "debezium": ("Debezium, at least once", "#8a8a8a"),
    "debezium-exactly-once": ("Debezium, exactly once", "#bdbdbd"),
}
_WIDTH, _MARGIN, _LINE = 720, 16, 18
_BAR_LEFT, _BAR_WIDTH = 250, 390


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{text}</text>'


def _group(results: Results, keys: list[Key], top: int) -> Iterator[str]:
    """Each workload has a scale of its own, since rows differ in size."""
    rates = {key: results.rates(key) for key in keys}
    unit = _BAR_WIDTH / max(map(max, rates.values()))
    yield _text(_MARGIN, top + 11, keys[0].workload, 'font-weight="bold"')
    for line, key in enumerate(keys):
        label, colour = _BARS[key.contender]
        y, rate = top + line * _LINE, results.rate(key)
        least, most = (_BAR_LEFT + unit * pick(rates[key]) for pick in (min, max))
        yield _text(_BAR_LEFT - 8, y + 11, label, 'text-anchor="end"')
        size = f'width="{unit * rate:.1f}" height="14"'
        yield f'<rect x="{_BAR_LEFT}" y="{y}" {size} fill="{colour}"/>'
        yield f'<path d="M{least:.1f} {y + 7}H{most:.1f}" stroke="#222"/>'
        yield _text(most + 6, y + 11, f"{rate:,.0f}")


def draw(results: Results) -> str:
    title = "Rows a second from PostgreSQL into Kafka: median, and a line from least to most"
    shapes = [_text(_MARGIN, 24, title, 'font-size="14" font-weight="bold"')]
    top = 44
    for workload in WORKLOADS:
        keys = [key for name in _BARS if (key := Key("kafka", workload.name, name)) in results]
        if keys:
            shapes += _group(results, keys, top)
            top += len(keys) * _LINE + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" role="img"',
            ' font-family="sans-serif" font-size="12" fill="#222">',
            f"<title>{title}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
