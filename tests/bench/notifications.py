"""What relaying notifications costs the server, and how soon they arrive."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psycopg
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from harness import Database, Installation, Kafka, Pipeline, Postgres
from harness.installation import as_server_user, clean_environment
from harness.process import run
from harness.wait import TIMEOUT

from .markdown import print_table, spread, verdict
from .rounds import interleave, progress

INSTRUCTION_TARGET = 1  # per cent added
STANDBY_TARGET = 3  # times native delivery, on PostgreSQL 16 and later
KAFKA_TARGET = 2  # times a bare Kafka transaction

CHANNEL = "relayed"
PRELOAD = {"shared_preload_libraries": "walferry", "walferry.notify_channels": CHANNEL}
_SELECT = "SELECT abalance FROM pgbench_accounts WHERE aid = {};\n"  # that of pgbench -S
_PAUSE = 0.05  # so that each notification is alone, and Kafka has finished the one before

Table = list[dict[str, str]]


def _instructions(server: Postgres, settings: dict[str, str], queries: int) -> int:
    counts = server.folder / "callgrind.out"
    flags = [f"--{name}={value}" for name, value in settings.items()]
    valgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={counts}"]
    output = run(
        [*valgrind, server.program("postgres"), "--single", "-D", server.data, *flags, "postgres"],
        input="".join(_SELECT.format(1 + n * 37 % 100_000) for n in range(queries)),
        cwd=server.folder,
        env=clean_environment(),
        **as_server_user(),
    )
    assert output.count('abalance = "0"') == queries, "single-user mode skipped a query"
    return int(re.findall(r"^summary: (\d+)", counts.read_text(), re.M)[0])


def _instructions_per_query(server: Postgres, settings: dict[str, str]) -> float:
    """The difference of two runs leaves out start-up and the filling of caches."""
    few, many = 200, 1200
    totals = [_instructions(server, settings, queries) for queries in (few, many)]
    return (totals[1] - totals[0]) / (many - few)


def count_instructions(installation: Installation, folder: Path) -> Table:
    """In single-user mode, which has no protocol to dilute the share."""
    progress("  counting instructions")
    with Postgres.create(installation, folder / "postgres-single") as server:
        server.admin.pgbench("-i", "-q")
        server.admin.sql("CREATE EXTENSION walferry")
        server.stop()
        _instructions(server, {}, 1)  # writes the relation cache's file, which later runs read
        stock = _instructions_per_query(server, {})
        rows = []
        for channels in ("", CHANNEL):
            count = _instructions_per_query(
                server, {**PRELOAD, "walferry.notify_channels": channels}
            )
            added = 100 * (count / stock - 1)
            rows.append(
                {
                    "relayed channels": "one" if channels else "none",
                    "not loaded": f"{stock:,.0f}",
                    "preloaded": f"{count:,.0f}",
                    "added": f"{added:.2f}%",
                    f"under {INSTRUCTION_TARGET}%": verdict(added < INSTRUCTION_TARGET),
                }
            )
    return rows


def _rate(db: Database, statement: str, clients: int, transactions: int) -> float:
    script = db.server.folder / "notify.sql"
    script.write_text(statement)
    report = db.pgbench("-n", "-f", script, "-c", str(clients), "-t", str(transactions))
    return float(re.findall(r"tps = ([\d.]+)", report)[0]) / 1000


def relay_cost(db: Database, transactions: int, runs: int) -> Table:
    statements = ["NOTIFY other", f"NOTIFY {CHANNEL}", f"SELECT walferry.notify('{CHANNEL}', '')"]
    rows = [{"transaction": statement} for statement in statements]
    for clients in (1, 4):
        contenders = {s: partial(_rate, db, s, clients, transactions) for s in statements}
        for row, rates in zip(rows, interleave(contenders, runs).values(), strict=True):
            row[f"clients: {clients}"] = spread(rates)
    return rows


def _delays(contenders: dict[str, Callable[[], Any]], samples: int) -> list[float]:
    """Each one's median in milliseconds. They take turns, and the first tenth only warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(samples + samples // 10 + 1):
        for name, deliver in contenders.items():
            time.sleep(_PAUSE)
            started = time.perf_counter()
            deliver()
            times[name].append(1000 * (time.perf_counter() - started))
    return [median(values[-samples:]) for values in times.values()]


def _comparison(path: str, base: str, delays: list[float], target: int | None) -> dict[str, str]:
    ratio = delays[0] / delays[1]
    return {
        "to": path,
        "ms": f"{delays[0]:.2f}",
        "against": base,
        "its ms": f"{delays[1]:.2f}",
        "ratio": f"{ratio:.2f}",
        "target": f"{target}: {verdict(ratio <= target)}" if target else "none before 16",
    }


def standby_delay(db: Database, folder: Path, samples: int) -> dict[str, str]:
    """Both notifications are relayed, so both wait for the primary's flush."""
    progress("  to a standby")
    with ExitStack() as stack:
        standby = db.server.standby(folder / "standby", {"walferry.standby_listen": "on"})
        copy = Database(stack.enter_context(standby), db.name)
        sender = stack.enter_context(db.connect())

        def deliver(listener: psycopg.Connection[Any], channel: str) -> None:
            sender.execute(f"NOTIFY {channel}")
            (_,) = listener.notifies(timeout=TIMEOUT, stop_after=1)

        contenders = {}
        for place, channel in ((copy, f"{CHANNEL}_far"), (db, f"{CHANNEL}_near")):
            listener = stack.enter_context(place.connect())
            listener.execute(f"LISTEN {channel}")
            contenders[channel] = partial(deliver, listener, channel)
        delays = _delays(contenders, samples)
    target = STANDBY_TARGET if db.server.major >= 16 else None
    return _comparison("a standby's listener", "the primary's listener", delays, target)


def _subscribe(brokers: str, topic: str) -> Consumer:
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "walferry-bench",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            "socket.nagle.disable": True,
        }
    )
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    return consumer


def _receive(consumer: Consumer) -> None:
    record = consumer.poll(TIMEOUT)
    assert record is not None, "a record never arrived"
    assert not record.error(), record.error()


def kafka_delay(db: Database, brokers: str, folder: Path, samples: int) -> dict[str, str]:
    """The bare transaction has one record, from a producer tuned for delay."""
    progress("  to Kafka")
    with ExitStack() as stack:
        pipeline = stack.enter_context(Pipeline(db, brokers, folder))
        topics = [f"{pipeline.prefix}-notify", f"{pipeline.prefix}-bare"]
        for topic in topics:
            pipeline.kafka.create(topic)
        relayed, bare = (stack.enter_context(closing(_subscribe(brokers, t))) for t in topics)
        pipeline.start()
        sender = stack.enter_context(db.connect())
        tuning = {"linger.ms": 0, "socket.nagle.disable": True, "retry.backoff.ms": 10}
        producer = pipeline.kafka.producer({"transactional.id": topics[1], **tuning})
        producer.init_transactions(TIMEOUT)

        def notify() -> None:
            sender.execute(f"NOTIFY {CHANNEL}")
            _receive(relayed)

        def transact() -> None:
            producer.begin_transaction()
            producer.produce(topics[1], b"", CHANNEL)
            producer.commit_transaction(TIMEOUT)
            _receive(bare)

        delays = _delays({"notify": notify, "bare": transact}, samples)
    return _comparison("a Kafka subscriber", "a bare Kafka transaction", delays, KAFKA_TARGET)


def report(installation: Installation, folder: Path, scale: float, runs: int) -> None:
    print_table("Instructions for a query of pgbench -S", count_instructions(installation, folder))
    # The cost of relaying is a flush, so this server really flushes.
    settings = {**PRELOAD, "walferry.notify_channels": f"{CHANNEL}*", "fsync": "on"}
    samples = max(1, round(300 * scale))
    with Postgres.create(installation, folder / "postgres-notify", settings) as server:
        db = server.create_database()
        db.sql("CREATE EXTENSION walferry")
        print_table(
            f"Thousands of notify-only transactions a second, median of {runs} (least to most)",
            relay_cost(db, max(1, round(3000 * scale)), runs),
        )
        rows = [standby_delay(db, folder, samples)]
        with Kafka(folder / "kafka-notify", full_jit=True) as kafka:
            rows.append(kafka_delay(db, kafka.brokers, folder, samples))
    print_table(f"From sending a lone notification to its arrival, median of {samples}", rows)
