"""Where things are, and scratch folders for the servers."""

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


def daemon_binary() -> Path:
    return Path(os.environ.get("WALFERRY_BIN") or BUILD / "walferry").resolve()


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
