"""Google's own code for our .proto files, so that no test reads a record with our decoder."""

import importlib
import sys

from .paths import BUILD, ROOT, locked
from .process import run

PROTO = ROOT / "proto"
GENERATED = BUILD / "python"


def _generate() -> None:
    """Done on import, not by make, so that a bare pytest never sees stale code."""
    with locked(GENERATED / "lock"):
        for source in PROTO.rglob("*.proto"):
            module = GENERATED / source.relative_to(PROTO).with_name(f"{source.stem}_pb2.py")
            if not module.exists() or module.stat().st_mtime < source.stat().st_mtime:
                run(["protoc", f"-I{PROTO}", f"--python_out={GENERATED}", source])


_generate()
sys.path.insert(0, str(GENERATED))

event_pb2 = importlib.import_module("walferry.v1.event_pb2")
state_pb2 = importlib.import_module("walferry.v1.state_pb2")
stream_pb2 = importlib.import_module("walferry.v1.stream_pb2")
