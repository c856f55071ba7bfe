"""`make test-broker`: one broker for many test runs, until interrupted."""

import signal
from contextlib import suppress

from .kafka import Kafka
from .paths import scratch_folder


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), scratch_folder() as folder, Kafka(folder) as kafka:
        print(f"export WALFERRY_TEST_BROKERS={kafka.brokers}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
