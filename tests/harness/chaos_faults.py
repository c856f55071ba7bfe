"""The faults of the chaos suite.

The seed fixes the faults, their order and their lengths. Where each one lands is up to timing.
"""

import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from .chaos import Chaos, Seat
from .kafka import KafkaNode
from .kafka_proxy import KafkaProxy
from .postgres import Postgres
from .process import children_of, stat_of
from .wait import wait_until

# How often each fault comes in 250. The dear ones are rare.
WEIGHTS = {
    "kill_daemon": 68,
    "kill_successor_too": 24,
    "pause_daemon": 16,
    "freeze_daemon": 10,
    "cut_postgres": 34,
    "stall_postgres": 10,
    "crash_postgres": 14,
    "cut_kafka": 30,
    "stall_kafka": 12,
    "slow_link": 8,
    "delay_commit": 6,
    "kill_broker": 6,
    "rolling_restart": 4,
    "kill_all_brokers": 4,
    "power_cut": 4,
}
SPLIT_EVERY = 5


def plan(chance: random.Random, count: int) -> list[str]:
    """Every kind once, as far as `count` allows, and the rest dealt from decks of `WEIGHTS`."""
    faults: list[str] = []
    while len(faults) < count:
        repeats = [kind for kind, weight in WEIGHTS.items() for _ in range(weight - 1)]
        chance.shuffle(repeats)
        faults += [*WEIGHTS, *repeats]
    return chance.sample(faults[:count], count)


class Faults:
    """Each fault returns with its links restored, PostgreSQL up and the brokers launched."""

    def __init__(self, chaos: Chaos, seed: int) -> None:
        self.struck: Counter[str] = Counter()  # by the transport that was publishing
        self._chaos = chaos
        self._seed = seed
        self._random = random.Random(seed)
        self._postgres = chaos.pipeline.db.server
        self._brokers = chaos.kafka.nodes
        self._proxies = [node.proxy for node in self._brokers]
        self._current = ("", "", 0.0)  # the kind, the title and the time of the fault in hand

    def run(self, count: int) -> None:
        for number, kind in enumerate(plan(random.Random(self._seed), count), 1):
            # Afresh, so that what one fault draws does not depend on how an earlier one went.
            self._random.seed(f"{self._seed}/{number}")
            in_split = number % SPLIT_EVERY == 1
            if in_split:
                self._begin_split()
            elif self._chaos.load.copied_tables:
                table = self._random.choice(self._chaos.load.copied_tables)
                self._chaos.request_copy(table, truncates=self._random.random() < 0.5)
                self._let_pass(0, 1.5)
            owner = self._chaos.owner()
            title = f"fault {number}: {kind}, {owner.transport}" + ", in a split" * in_split
            print(f"{time.strftime('%X')} {title}, {owner.daemon.log_path.name}", flush=True)
            self.struck[owner.transport] += 1
            self._current = (kind, title, time.time())
            getattr(self, kind)(owner)
            self._recover()

    def kill_daemon(self, owner: Seat) -> None:
        self._chaos.replace(owner)

    def kill_successor_too(self, owner: Seat) -> None:
        """The second kill lands in the claim, or soon after it."""
        self._chaos.replace(owner)
        self._let_pass(0.1, 0.8)
        for seat in self._chaos.seats:
            self._chaos.replace(seat)

    def pause_daemon(self, owner: Seat) -> None:
        """Shorter than any timeout."""
        owner.daemon.freeze()
        self._let_pass(0.1, 1.5)
        owner.daemon.thaw()

    def freeze_daemon(self, owner: Seat) -> None:
        """It wakes up believing that it still owns the pipeline."""
        owner.daemon.freeze()
        self._await_takeover(owner)
        owner.daemon.thaw()

    def cut_postgres(self, owner: Seat) -> None:
        owner.line.cut(refuse=True)
        self._let_pass(0, 0.6)
        owner.line.resume()

    def stall_postgres(self, owner: Seat) -> None:
        """The owner can still reach Kafka while the spare takes over."""
        owner.line.stall()
        self._await_takeover(owner)
        owner.line.resume()

    def crash_postgres(self, _: Seat) -> None:
        self._postgres.crash()
        self._start_postgres()

    def cut_kafka(self, _: Seat) -> None:
        proxies = self._some_kafka_proxies()
        for proxy in proxies:
            proxy.cut(refuse=True)
        self._let_pass(0, 1)
        for proxy in proxies:
            proxy.resume()

    def stall_kafka(self, _: Seat) -> None:
        """Some stalls outlast the transaction timeout, and then deliver what they held."""
        proxies = self._some_kafka_proxies()
        for proxy in proxies:
            proxy.stall()
        self._let_pass(0.2, 4.5)
        for proxy in proxies:
            proxy.resume()

    def slow_link(self, owner: Seat) -> None:
        """Publishing must go on over it, and half of the time a successor must start over it."""
        links = list(self._proxies)
        if self._random.random() < 0.5:
            links += [seat.line for seat in self._chaos.seats]
        round_trip = self._random.uniform(0.02, 0.08)
        for link in links:
            link.delay(round_trip)
        self._let_pass(0.2, 1)
        if self._random.random() < 0.5:
            self._chaos.replace(owner)
        self._chaos.await_progress(f"a round trip of {round_trip * 1000:.0f} ms began")
        for link in links:
            link.delay(0)

    def delay_commit(self, owner: Seat) -> None:
        """A commit request outlives its connection, and arrives inside a later transaction.

        With no transactions it is a batch of records, which arrives after a successor's.
        """
        chaos = self._chaos
        chaos.hold_at(None)
        for proxy in self._proxies:
            proxy.catch_commit()
        chaos.wait(lambda: any(proxy.caught for proxy in self._proxies), "a commit request")
        for proxy in self._proxies:
            proxy.catch_commit(False)
        if chaos.pipeline.is_at_least_once:
            chaos.replace(owner)
        self._recover()

        def written() -> int:
            return sum(chaos.pipeline.kafka.end_offsets(chaos.pipeline.topic("bulk")).values())

        before = written()
        chaos.hold_at(chaos.load.next_mark())
        chaos.load.write_large()
        chaos.wait(lambda: written() > before + 20, "rows in an open Kafka transaction")
        for proxy in self._proxies:
            proxy.deliver_caught()

    def kill_broker(self, _: Seat) -> None:
        """Later faults overlap its return."""
        self._chaos.await_all_in_sync()
        node = self._random.choice(self._brokers)
        node.process.require_running()
        node.kill()
        node.launch()

    def rolling_restart(self, _: Seat) -> None:
        """As in an upgrade. Publishing must go on while each broker is away."""
        for node in self._shuffled(self._brokers):
            self._chaos.await_all_in_sync()
            node.stop()
            self._recover()
            node.launch()

    def kill_all_brokers(self, _: Seat) -> None:
        """PostgreSQL stays up, so its slot is ahead of what the brokers last saved."""
        self._in_any_order([node.kill for node in self._brokers], longest_gap=0.8)
        self._return_brokers()

    def power_cut(self, _: Seat) -> None:
        """Each machine goes in its own time, so what it last saved is older than what it said."""
        chaos = self._chaos
        (controller,) = set(chaos.kafka.all_nodes) - set(self._brokers)
        kills = [partial(chaos.kill, seat) for seat in chaos.seats]
        kills += [node.kill for node in chaos.kafka.all_nodes]
        self._in_any_order([*kills, partial(_kill_postgres, self._postgres)], longest_gap=0.6)
        starts = [partial(chaos.spawn, seat) for seat in chaos.seats]
        self._in_any_order([*starts, controller.launch, self._start_postgres], longest_gap=0.3)
        self._return_brokers()

    def _return_brokers(self) -> None:
        """The daemons meet a cluster of which only a part is back.

        Kafka elects nobody until the last replicas in sync have all been seen again. So half of the
        time the early brokers fail once more, which leaves the late ones to lead with no follower.
        """
        order = self._shuffled(self._brokers)
        count = self._random.randint(1, len(order) - 1)
        early, late = order[:count], order[count:]
        self._start_brokers(early)
        if self._random.random() < 0.5:
            for node in early:
                node.kill()
            self._start_brokers(late)
            late = early
        self._let_pass(0.5, 2.5)
        self._in_any_order([node.launch for node in late], longest_gap=1)

    def _start_brokers(self, nodes: list[KafkaNode]) -> None:
        for node in nodes:
            node.launch()
        self._chaos.wait(lambda: all(node.ready for node in nodes), "some brokers to return")

    def _start_postgres(self) -> None:
        self._chaos.load.kill()
        self._postgres.start()
        self._chaos.load.start()

    def _recover(self) -> None:
        kind, title, struck = self._current
        self._chaos.hold_at(None)
        ready = self._chaos.await_servers()
        self._chaos.await_progress(title)
        self._chaos.recoveries.add(kind, title, struck, ready)

    def _await_takeover(self, owner: Seat) -> None:
        """The servers are ready throughout, so this is a recovery too."""
        chaos = self._chaos
        kind, title, struck = self._current
        chaos.wait(lambda: chaos.find_owner() not in (owner, None), "the spare to take over")
        chaos.recoveries.add(kind, title, struck, ready=struck)

    def _begin_split(self) -> None:
        """Leave a transaction published in part, with more of it on the way."""
        chaos = self._chaos
        chaos.hold_at(chaos.load.next_mark())
        chaos.load.write_large()
        chaos.wait(lambda: chaos.state.position().split.commit_lsn, "a transaction to be split")
        if self._random.random() < 0.5:
            chaos.hold_at(None)

    def _let_pass(self, least: float, most: float) -> None:
        until = time.monotonic() + self._random.uniform(least, most)
        self._chaos.wait(lambda: time.monotonic() >= until, "the fault to end")

    def _in_any_order(self, steps: list[Callable[[], None]], longest_gap: float) -> None:
        first, *others = self._random.sample(steps, len(steps))
        first()
        for step in others:
            self._let_pass(0, longest_gap)
            step()

    def _shuffled(self, nodes: list[KafkaNode]) -> list[KafkaNode]:
        return self._random.sample(nodes, len(nodes))

    def _some_kafka_proxies(self) -> list[KafkaProxy]:
        return self._random.sample(self._proxies, self._random.randint(1, len(self._proxies)))


def _kill_postgres(server: Postgres) -> None:
    """SIGKILL for the postmaster and its children. Frozen, it can neither fork nor reap them."""
    postmaster = server.process
    postmaster.freeze()
    children = children_of(postmaster.pid)
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    # A new postmaster refuses to start while any of them still has the shared memory.
    wait_until(
        lambda: all(stat_of(pid)[0] == "Z" for pid in children), "PostgreSQL's processes to end"
    )
    postmaster.kill()
