"""Every change arrives once and in order through a mix of faults. `make chaos` runs it long."""

import os
import shlex

import pytest

from harness.audit import Witness
from harness.chaos import SETTINGS, TRANSPORTS, WEIGHTS, Chaos
from harness.chaos_load import TABLES, Load

SEED = int(os.environ.get("WALFERRY_TEST_SEED", "1"))
FAULTS = int(os.environ.get("WALFERRY_TEST_FAULTS", len(WEIGHTS)))
EXTRA_SETTINGS = shlex.split(os.environ.get("WALFERRY_TEST_CHAOS_SET", ""))
TIME_LIMIT = 300 + 15 * FAULTS


def extra_settings():
    for item in EXTRA_SETTINGS:
        name, equals, value = item.partition("=")
        if not equals or name in ("source.transport", "source.dsn"):
            pytest.fail(
                f"CHAOS_SET holds {item!r}; write section.key=value, with spaces between "
                "settings, and leave the transport and the DSN to the suite"
            )
        yield name, value


@pytest.mark.timeout(TIME_LIMIT)
@pytest.mark.usefixtures("private_binary")
def test_faults_lose_repeat_and_reorder_nothing(new_postgres, new_kafka, new_pipeline, cleanup):
    settings = SETTINGS | dict(extra_settings())
    db = new_postgres().create_database()
    kafka = new_kafka(nodes=3, proxied=True)
    load = Load(db, SEED, TIME_LIMIT)
    cleanup.callback(load.kill)
    pipeline = new_pipeline(db, kafka)
    pipeline.settings |= settings
    # `init` tries once, and new brokers can keep it idle for longer than the faults' short timeout.
    pipeline.command("init", "--set", "source.timeout=60s")
    witness = Witness(db)
    load.start()

    chaos = Chaos(pipeline, kafka, load, SEED, cleanup)
    chaos.run(FAULTS)
    chaos.finish()

    result = witness.audit(pipeline.kafka.read(*map(pipeline.topic, TABLES)))
    print(
        f"seed {SEED}: {FAULTS} faults {dict(chaos.struck)}, {len(chaos.state.splits)} split "
        f"transactions, longest recovery {chaos.longest_recovery:.1f} s\n{result}"
    )
    result.assert_clean()
    assert chaos.state.splits
    assert set(chaos.struck) == set(TRANSPORTS)
    for table in TABLES:
        pipeline.assert_mirrors(table)
