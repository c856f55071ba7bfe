"""Random writes, migrations, copies and kills never let a hidden value out."""

import random

import pytest

from support.hiding import has_secret, hashed, leaks, use_mask_key
from support.migrating import either_plugin, start
from support.random_migrations import attempt
from support.random_secrets import (
    COPIES,
    RENAMES,
    RULES,
    SETUP,
    a_migration,
    a_write,
    concurrent_writes,
)

SEEDS = [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 21))]
ROUNDS = [RENAMES, COPIES] * 2
STEPS = 8

# Each seed has one of these, and every one of them has copies that stop half way.
SHAPES = [
    {},
    {"sink.format": "debezium", "sink.transactions": "on"},
    {"sink.format": "json", "source.refetch_unchanged": "on"},
    {"sink.format": "debezium", "sink.flatten": "on", "sink.flat_deletes": "mark"},
]
COMMON = {"sink.schema_changes": "on", "snapshot.chunk_size": "1kB", "log.level": "debug"}


def migrate(connection, chance, kind):
    """Prints what it does, which pytest shows with a failure."""
    while True:
        statements = [a_migration(chance, kind) for _ in range(chance.choice([1, 1, 1, 2, 3]))]
        for _ in range(chance.randrange(4)):
            statements.insert(chance.randrange(len(statements) + 1), a_write(chance))
        if attempt(connection, "; ".join(["BEGIN", *statements, "COMMIT"])):
            print("COMMIT")
            return
        print("ROLLBACK")


def migrate_among_kills(pipeline, daemon, connection, chance, kind):
    for _ in range(STEPS):
        fate = chance.choices(["busy", "copying", "killed", "dead"], [4, 1, 1, 1])[0]
        print(f"-- the daemon is {fate}")
        daemon.require_running()
        if fate == "copying":
            assert pipeline.spawn("snapshot", "public.*").wait() == 0
        elif fate == "dead":
            daemon.kill()
            migrate(connection, chance, kind)
        migrate(connection, chance, kind)
        if fate in ("killed", "dead"):
            daemon.kill()
            daemon = pipeline.start()
    return daemon


@either_plugin
@pytest.mark.parametrize("seed", SEEDS)
def test_no_secret_is_written_anywhere(pipeline, db, scratch, plugin, seed):
    db.psql(SETUP)
    use_mask_key(pipeline, scratch)
    pipeline.settings |= RULES | COMMON | SHAPES[(seed - 1) % len(SHAPES)]
    daemon = start(pipeline, plugin)
    chance = random.Random(seed)
    with db.connect() as connection:
        connection.add_notice_handler(lambda notice: print(notice.message_primary))
        for kind in ROUNDS:
            with concurrent_writes(db, seed):
                daemon = migrate_among_kills(pipeline, daemon, connection, chance, kind)
            pipeline.wait()
            print("-- the daemon has caught up")

    # The report on a damaged topic has keys to show, and the repair has keys to ask for.
    damaged = next(r for r in reversed(pipeline.kafka.read(pipeline.topic("anchor"))) if r.key)
    producer = pipeline.kafka.producer()
    producer.produce(damaged.topic, None, damaged.key, partition=damaged.partition)
    producer.flush()
    for arguments in (["verify"], ["verify", "--json"], ["verify", "--repair"]):
        assert pipeline.spawn(*arguments).wait() in (0, 1)
    assert "anchor" in pipeline.daemons[-3].output
    pipeline.wait()
    for command in ("status", "doctor", "position"):
        pipeline.spawn(command, "--json").wait()

    assert leaks(pipeline) == []
    anchors = b"".join(record.key or b"" for record in pipeline.kafka.read(damaged.topic))
    for (key,) in db.sql("SELECT email FROM anchor"):
        assert has_secret(key)
        assert hashed(key).encode() in anchors


def test_the_search_finds_a_secret_that_has_no_rule(pipeline, db):
    db.psql(SETUP)
    start(pipeline)
    assert {place.split()[0] for place in leaks(pipeline)} >= {pipeline.topic("anchor")}
