"""What the tests of the typed formats share."""

from typing import Any

from harness import Daemon, Pipeline, Record
from harness.monitoring import Scrape
from harness.ports import HOST, loopback_http, reserve_port
from harness.registry import Registry
from harness.typed import Proto, compile_proto

from .migrating import start

TYPED = "typed-protobuf"
AVRO = "debezium-avro"


def use(pipeline: Pipeline, name: str, registry: Registry | None = None) -> None:
    pipeline.settings["sink.format"] = name
    if registry:
        pipeline.settings["registry.url"] = registry.url


def start_in(
    pipeline: Pipeline, name: str, registry: Registry | None = None, **settings: Any
) -> Daemon:
    use(pipeline, name, registry)
    return start(pipeline, **settings)


def printed_proto(pipeline: Pipeline, table: str, *args: str) -> Proto:
    return compile_proto(pipeline.command("schema", table, *args).stdout)


def values(pipeline: Pipeline, table: str) -> list[Record]:
    """The records of a table's topic as they are, without the tombstones."""
    return [r for r in pipeline.kafka.read(pipeline.topic(table)) if not r.is_tombstone]


def typed_rows(pipeline: Pipeline, table: str) -> list[Any]:
    """The events of rows, read with today's schema."""
    proto = printed_proto(pipeline, table)
    events = [proto.read(record.value) for record in values(pipeline, table)]
    return [event for event in events if event.HasField("before") or event.HasField("after")]


def serve_metrics(pipeline: Pipeline) -> None:
    pipeline.settings["http.listen"] = f"{HOST}:{reserve_port()}"


def losses(pipeline: Pipeline) -> dict[str, int]:
    """The causes of walferry_lossy_records_total that have been counted."""
    with loopback_http.open(f"http://{pipeline.settings['http.listen']}/metrics") as page:
        found = Scrape(page.read().decode()).by("walferry_lossy_records_total")
    assert len(found) == 3
    return {cause: int(count) for (cause,), count in found.items() if count}
