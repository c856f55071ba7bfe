"""What the contenders cost PostgreSQL."""

import os
from contextlib import suppress
from pathlib import Path

from harness import Postgres, wait_until
from harness.process import cpu_time


def server_cpu(server: Postgres) -> float:
    """Of client backends and walsenders, with those that have ended, as the copy's does."""
    stat = Path(f"/proc/{server.process.pid}/stat")

    def ended() -> float:
        user, system = stat.read_text().rpartition(")")[2].split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def total() -> list[float] | None:
        before = ended()
        query = "SELECT pid FROM pg_stat_activity WHERE client_port IS NOT NULL"
        with server.admin.connect() as connection, suppress(OSError):
            alive = sum(cpu_time(pid) for (pid,) in connection.execute(query))
            return [before + alive] if ended() == before else None
        return None

    return wait_until(total, "a moment in which no backend ends")[0]
