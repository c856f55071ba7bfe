"""Every change arrives once and in order through a mix of faults. `make chaos` runs it long."""

import os
import re
import shlex
import shutil

import pytest

from harness.audit import Witness, audit
from harness.chaos import CLUSTER, SETTINGS, TRANSPORTS, Chaos
from harness.chaos_faults import WEIGHTS, Faults
from harness.chaos_load import TABLES, Load
from harness.fold import drop_repeats
from harness.kafka_gaps import PRODUCE, Gaps
from harness.paths import BUILD
from support.copying import assert_keyless_mirrors

SEED = int(os.environ.get("WALFERRY_TEST_SEED", "1"))
FAULTS = int(os.environ.get("WALFERRY_TEST_FAULTS", len(WEIGHTS)))
EXTRA_SETTINGS = shlex.split(os.environ.get("WALFERRY_TEST_CHAOS_SET", ""))
TIME_LIMIT = 600 + 15 * FAULTS
# `make test` shares the machine with other tests, so it sets no limit and only reports the times.
JUDGED_LIMIT = os.environ.get("WALFERRY_TEST_RECOVERY_LIMIT")
RECOVERY_LIMIT = float(JUDGED_LIMIT or 10)
DELIVERIES = os.environ.get("WALFERRY_TEST_DELIVERY", "exactly_once at_least_once").split()

# A copy of the larger table takes a few seconds, so that most faults strike one.
COPY_SETTINGS = {"snapshot.chunk_size": "1kB", "snapshot.max_rate": "4kB"}


def extra_settings():
    for item in EXTRA_SETTINGS:
        name, equals, value = item.partition("=")
        if not equals or name in ("source.transport", "source.dsn", "sink.delivery"):
            pytest.fail(
                f"CHAOS_SET holds {item!r}; write section.key=value, with spaces between "
                "settings, and leave the transport, the DSN and the delivery to the suite"
            )
        yield name, value


def keep_evidence(kafka):
    """A seed does not fix the timing, so only the brokers' files can explain a wrong record."""
    kafka.kill()
    folder = BUILD / "chaos" / f"seed-{SEED}"
    shutil.rmtree(folder, ignore_errors=True)
    # These two indexes are large while they are open, and can be rebuilt from the log.
    indexes = shutil.ignore_patterns("*.index", "*.timeindex")
    for node in kafka.all_nodes:
        shutil.copytree(node.folder, folder / node.folder.name, ignore=indexes)
    print(f"the brokers' files are in {folder}")


@pytest.mark.timeout(TIME_LIMIT)
@pytest.mark.usefixtures("private_binary")
@pytest.mark.parametrize("delivery", DELIVERIES)
def test_faults_lose_repeat_and_reorder_nothing(
    new_postgres, new_kafka, new_pipeline, cleanup, record_property, delivery
):
    """With no transactions, that holds once repeats are dropped, and copies run throughout."""
    repeats = delivery == "at_least_once"
    settings = SETTINGS | (COPY_SETTINGS if repeats else {}) | dict(extra_settings())
    db = new_postgres().create_database()
    kafka = new_kafka(**CLUSTER)
    for node in kafka.nodes if repeats else []:
        node.proxy.gaps = Gaps.TRANSACTIONS | Gaps.COORDINATOR
        node.proxy.commit_key = PRODUCE
    load = Load(db, SEED, TIME_LIMIT, with_copies=repeats)
    cleanup.callback(load.kill)
    pipeline = new_pipeline(db, kafka)
    pipeline.settings |= settings | {"sink.delivery": delivery}
    # `init` tries once, and new brokers can keep it idle for longer than the faults' short timeout.
    pipeline.command("init", "--set", "source.timeout=60s")
    witness = Witness(db)
    load.start()

    chaos = Chaos(pipeline, kafka, load, RECOVERY_LIMIT, cleanup)
    for table in load.copied_tables:
        chaos.request_copy(table, truncates=False)
    faults = Faults(chaos, SEED)
    faults.run(FAULTS)
    chaos.finish()

    records = pipeline.kafka.read(*map(pipeline.topic, TABLES))
    kept = drop_repeats(records) if repeats else records
    dropped = sum(not r.is_tombstone for r in records) - sum(not r.is_tombstone for r in kept)
    changes = [c for c in witness.changes() if c.table.removeprefix("public.") in TABLES]
    result = audit(changes, kept)
    copies = sum(len(re.findall(r"copied \d+ rows", daemon.log)) for daemon in pipeline.daemons)
    record_property(
        "summary",
        f"{chaos.recoveries}\nseed {SEED}: {FAULTS} faults {dict(faults.struck)}, "
        f"{len(chaos.state.splits)} split transactions, {copies} copies, "
        f"{dropped} repeats dropped\n{result}",
    )
    if any(result.faults().values()):
        keep_evidence(kafka)
    result.assert_clean()
    alarms = [re.findall(r"warning: topic .*", daemon.log) for daemon in pipeline.daemons]
    assert not any(alarms), "nobody has changed a topic"
    assert chaos.state.splits
    assert set(faults.struck) == set(TRANSPORTS)
    for table in TABLES:
        pipeline.assert_mirrors(table)
    if repeats:
        pipeline.assert_mirrors("stock")
        assert_keyless_mirrors(pipeline, "tally")
    if JUDGED_LIMIT:
        assert not chaos.recoveries.too_long, f"recoveries took over {RECOVERY_LIMIT:g} s"
