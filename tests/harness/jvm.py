"""How the harness starts Java."""

import tempfile
from pathlib import Path
from typing import Any

from .process import run

# A test's server does little work, so it starts faster without Java's optimising compiler.
QUICK_JVM = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]

_COMMON = [
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
]


def java_command(folder: Path, *arguments: str | Path) -> list[str | Path]:
    """Return the command line of a JVM that keeps its temporary files in `folder`, which exists.

    Kafka's codecs unpack native libraries there, and a JVM that is killed leaves them behind.
    """
    return ["java", f"-Djava.io.tmpdir={folder}", *_COMMON, *arguments]


def run_java(*arguments: str | Path, **options: Any) -> str:
    """Run a short program to its end and return its output. The options are those of `run`."""
    with tempfile.TemporaryDirectory() as folder:
        return run(java_command(Path(folder), *QUICK_JVM, *arguments), **options)
