"""Real PostgreSQL, Kafka and walferry processes for the tests, the demo and the benchmarks."""

from .daemon import Daemon, json_lines, run_walferry
from .database import Database
from .fold import check_order, fold
from .installation import Installation
from .kafka import Kafka
from .pipeline import Pipeline
from .postgres import Postgres
from .protos import event_pb2, state_pb2, stream_pb2
from .proxy import Proxy
from .records import Record
from .topics import Topics
from .values import Mark, to_python, to_row
from .wait import wait_until

__all__ = [
    "Daemon",
    "Database",
    "Installation",
    "Kafka",
    "Mark",
    "Pipeline",
    "Postgres",
    "Proxy",
    "Record",
    "Topics",
    "check_order",
    "event_pb2",
    "fold",
    "json_lines",
    "run_walferry",
    "state_pb2",
    "stream_pb2",
    "to_python",
    "to_row",
    "wait_until",
]
