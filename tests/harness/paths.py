"""Where things are, locks on what parallel runs share, and scratch folders for the servers."""

import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
KAFKA_LIBS = BUILD / "kafka" / "libs"
MAKE_LOCK = BUILD / "install-plugin.lock"  # Parallel runs share one build folder.


def daemon_binary() -> Path:
    return Path(os.environ.get("WALFERRY_BIN") or BUILD / "walferry").resolve()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock on a file and hold it. The file and its folder are made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, kept afterwards only if WALFERRY_TEST_KEEP is set.

    It is not under build/: the server's user may be unable to enter the checkout, and the path
    of a Unix socket must be short.
    """
    folder = Path(tempfile.mkdtemp(prefix="walferry-"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        if os.environ.get("WALFERRY_TEST_KEEP"):
            print(f"kept {folder}", file=sys.stderr)
        else:
            shutil.rmtree(folder, ignore_errors=True)
