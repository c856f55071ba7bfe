"""Who runs against whom, on which workload."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from harness import Postgres

from . import latency, plugins, throughput
from .backlog import PUBLICATION, backlog
from .carriers import BARE_PRODUCER, CARRIERS, POLLING, WALFERRY, Carrier, Stage
from .results import Key, Sample
from .rounds import interleave, progress, time_in_turns
from .workloads import BULK, WORKLOADS, Workload

PARTS = ("plugin", "kafka", "latency", "growth")
CONTENDERS = sorted({BARE_PRODUCER, *(each.name for each in [*CARRIERS, *plugins.PEERS])})

_FIRST_WARM_UP = 0.35  # of the bulk workload, once for each pipeline
_WARM_UP_SHARE = 0.05  # of each workload, for the code that only it runs

Samples = dict[Key, list[Sample]]


@dataclass(frozen=True)
class Comparison:
    server: Postgres
    stage: Stage
    peers: list[plugins.Peer]
    parts: list[str]
    workloads: list[str]
    contenders: list[str]
    scale: float
    runs: int

    def measure(self) -> Iterator[Samples]:
        """Yields as it goes, so that an interrupted benchmark keeps what it has."""
        if {"kafka", "latency"} & set(self.parts) and self._carriers():
            self._warm_up()
        for workload in WORKLOADS:
            if workload.name not in self.workloads:
                continue
            if "plugin" in self.parts and not workload.is_snapshot:
                yield self._plugins_alone(workload.scaled(self.scale * plugins.SHARE))
            if "kafka" in self.parts:
                yield self._pipelines(workload.scaled(self.scale))
        if "latency" in self.parts:
            yield self._latency()
        if "growth" in self.parts and WALFERRY.name in self.contenders:
            yield self._growth()

    def _carriers(self, workload: str | None = None) -> list[Carrier]:
        """With no workload, these are the ones that run all."""
        chosen = (carrier for carrier in CARRIERS if carrier.name in self.contenders)
        return [c for c in chosen if c.workloads is None or workload in c.workloads]

    def _warm_up(self) -> None:
        """Java's compiler needs several hundred thousand rows to bring Debezium up to speed."""
        workload = replace(BULK.scaled(self.scale * _FIRST_WARM_UP), name="warm_up")
        carriers = self._carriers()
        with backlog(self.server, workload, {carrier.plugin for carrier in carriers}) as written:
            for carrier in carriers:
                progress(f"  {carrier.name}")
                throughput.warm_up(self.stage, written, carrier, share=1)

    def _plugins_alone(self, workload: Workload) -> Samples:
        peers = [peer for peer in self.peers if peer.name in self.contenders]
        if not peers:
            return {}
        with backlog(self.server, workload, {peer.plugin for peer in peers}) as written:
            drain = partial(plugins.drain, written, folder=self.stage.folder)
            turns = {
                Key(transport, workload.name, peer.name): partial(drain, peer, transport)
                for transport in plugins.TRANSPORTS
                for peer in peers
            }
            return time_in_turns(turns, self.runs, self.scale, warm_up=False)

    def _pipelines(self, workload: Workload) -> Samples:
        carriers = self._carriers(workload.name)
        bare = BARE_PRODUCER in self.contenders
        if not (carriers or bare):
            return {}
        slots = {carrier.plugin for carrier in carriers if not workload.is_snapshot}
        with backlog(self.server, workload, slots) as written:
            turns: dict[Key, Callable[[], Sample]] = {}
            for carrier in carriers:
                key = Key("kafka", workload.name, carrier.name)
                progress(f"  {key}: warm-up")
                throughput.warm_up(self.stage, written, carrier, _WARM_UP_SHARE)
                turns[key] = partial(throughput.carry, self.stage, written, carrier)
            if bare:
                produce = partial(throughput.produce_bare, self.stage, workload)
                turns[Key("kafka", workload.name, BARE_PRODUCER)] = produce
            return time_in_turns(turns, self.runs, self.scale, warm_up=False)

    def _latency(self) -> Samples:
        count = max(100, round(latency.TRANSACTIONS * self.scale))
        db = self.server.create_database("latency")
        latency.create_table(db)
        db.sql(f"CREATE PUBLICATION {PUBLICATION} FOR ALL TABLES")
        carriers = self._carriers("steady")
        turns = {c.name: partial(latency.carry, self.stage, db, c, count) for c in carriers}
        if BARE_PRODUCER in self.contenders:
            turns[BARE_PRODUCER] = partial(latency.produce_bare, self.stage, count)
        samples = interleave({Key("latency", "steady", n): t for n, t in turns.items()}, self.runs)
        self.server.drop_database(db)
        return samples

    def _growth(self) -> Samples:
        once = replace(BULK.scaled(self.scale), name="once")
        tenfold = replace(once, name="tenfold", transactions=10 * once.transactions)
        turns = {}
        with ExitStack() as stack:
            # The larger first, or the smaller's server would go on decoding all of it.
            for workload in (tenfold, once):
                written = stack.enter_context(backlog(self.server, workload, [WALFERRY.plugin]))
                throughput.warm_up(self.stage, written, WALFERRY, share=once.rows / workload.rows)
                for carrier in (c for c in (WALFERRY, POLLING) if c.name in self.contenders):
                    carry = partial(throughput.carry, self.stage, written, carrier)
                    turns[Key("growth", workload.name, carrier.name)] = carry
            return time_in_turns(turns, self.runs, self.scale, warm_up=False)
