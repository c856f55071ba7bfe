"""docs/examples/dashboard.json: what its queries return from a real Prometheus."""

import json
import math
import re
from contextlib import ExitStack
from pathlib import Path

from harness import Pipeline, wait_until
from harness.monitoring import Endpoint, Prometheus
from harness.paths import ROOT

DASHBOARD = json.loads((ROOT / "docs/examples/dashboard.json").read_text())
QUERIES = {
    panel["title"]: panel["targets"] for panel in DASHBOARD["panels"] if panel["type"] != "row"
}


class Page:
    """The dashboard with one pipeline chosen."""

    def __init__(self, prometheus: Prometheus, pipeline: Pipeline) -> None:
        self._prometheus = prometheus
        self._prefix = pipeline.prefix

    def ask(self, query: dict[str, str]) -> dict[tuple[str, ...], float]:
        expression = query["expr"].replace("$pipeline", self._prefix)
        samples = self._prometheus.query(expression.replace("$__rate_interval", "1m"))
        for label in re.findall(r"{{(\w+)}}", query.get("legendFormat", "")):
            assert all(label in sample.labels for sample in samples)
        return {tuple(s.labels.values()): s.value for s in samples if not math.isnan(s.value)}

    def __getitem__(self, title: str) -> dict[tuple[str, ...], float]:
        return self.ask(QUERIES[title][0])

    def empty_panels(self) -> list[str]:
        return [title for title, queries in QUERIES.items() if not all(map(self.ask, queries))]


def test_every_query_has_data_of_the_chosen_pipeline_alone(
    new_postgres, new_pipeline, scratch: Path, cleanup: ExitStack
) -> None:
    server = new_postgres({"max_slot_wal_keep_size": "1GB"})
    busy, quiet = (new_pipeline(server.create_database()) for _ in range(2))
    endpoints = [Endpoint() for _ in range(3)]
    job = {"job_name": "any", "static_configs": [{"targets": [e.address for e in endpoints]}]}
    config = f"scrape_configs: {json.dumps([job])}"
    prometheus = cleanup.enter_context(Prometheus(scratch / "prometheus", config))

    busy.db.sql("""CREATE TABLE large AS SELECT generate_series(1, 100000) AS id;
                   ALTER TABLE large ADD PRIMARY KEY (id); ANALYZE large;
                   CREATE TABLE migrated (id int PRIMARY KEY); INSERT INTO migrated VALUES (1)""")
    # The copy must outlast the test, and under `snapshot.mode = never` nothing is healed.
    busy.settings |= {"snapshot.chunk_size": "1kB", "snapshot.max_rate": "2kB"}
    owner = busy.start("--set", f"http.listen={endpoints[0].address}")
    spare = busy.spawn("run", "--set", f"http.listen={endpoints[1].address}")
    spare.wait_for_phase("spare")
    quiet.start("--set", f"http.listen={endpoints[2].address}")
    busy.db.sql(
        "INSERT INTO migrated VALUES (2); ALTER TABLE migrated ADD n float DEFAULT random()"
    )
    busy.command("snapshot", "large")

    page = Page(prometheus, busy)
    empty = list(QUERIES)

    def is_full() -> bool:
        busy.db.sql("INSERT INTO migrated SELECT max(id) + 1 FROM migrated")
        empty[:] = page.empty_panels()
        return not empty and len(page["Daemons by phase"]) == 2

    try:
        wait_until(is_full, "data in every panel")
    except TimeoutError as error:
        error.add_note(f"empty: {empty}")
        raise
    assert page["Publishing"] == page["Stale tables"] == page["Tables to copy"] == {(): 1}
    assert page["Daemons by phase"] == {("copying_tables",): 1, ("spare",): 1}
    assert list(page["Stale"]) == [("public", "migrated")]
    assert list(page["Being copied"]) == [("public", "large")]
    assert 0 < page["WAL limit used"][()] < 0.1

    other = Page(prometheus, quiet)
    wait_until(lambda: other["Daemons by phase"] == {("streaming",): 1}, "the other pipeline")
    assert other["Stale tables"] == other["Tables to copy"] == {(): 0}
    assert other["Stale"] == other["Being copied"] == {}

    (choice,) = (v["query"] for v in DASHBOARD["templating"]["list"] if v["name"] == "pipeline")
    metric, label = re.findall(r"\w+", choice.removeprefix("label_values"))
    assert {s.labels[label] for s in prometheus.query(metric)} == {busy.prefix, quiet.prefix}

    spare.stop()
    server.stop("immediate")
    wait_until(lambda: page["Publishing"] == {(): 0} and not page["Behind by"], "the outage")
    owner.stop()
    wait_until(lambda: not page["Publishing"], "the panel to say that there is no daemon")
    assert page["Stale tables"] == {}, "with no daemon to ask, 0 would be a false comfort"
