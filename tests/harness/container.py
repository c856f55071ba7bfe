"""The unpacked image, run under bubblewrap as a container runtime would run it."""

import json
import os
import signal
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from .installation import as_server_user
from .process import Process, children_of, run
from .wait import TIMEOUT, wait_until


@dataclass(frozen=True)
class Image:
    root: Path
    config: dict[str, Any]  # as the OCI specification spells it: User, Env, Entrypoint and so on

    @classmethod
    def unpack(cls, archive: Path, folder: Path) -> Self:
        layout, root = folder / "layout", folder / "root"
        with tarfile.open(archive) as packed:
            packed.extractall(layout, filter="data")

        def blob(descriptor: dict[str, Any]) -> Any:
            return json.loads(
                (layout / "blobs" / descriptor["digest"].replace(":", "/")).read_text()
            )

        (entry,) = json.loads((layout / "index.json").read_text())["manifests"]
        tag = entry["annotations"]["org.opencontainers.image.ref.name"]
        run(["umoci", "raw", "unpack", "--rootless", "--image", f"{layout}:{tag}", root])
        return cls(root, blob(blob(entry)["config"])["config"])


@dataclass(frozen=True)
class Volume:
    source: Path
    path: str
    writable: bool = False


@dataclass
class Launch:
    """How to run an image. It gets a read-only root, no capability, and this machine's network."""

    image: Image
    variables: dict[str, str] = field(default_factory=dict)
    volumes: list[Volume] = field(default_factory=list)
    user: str | None = None
    entrypoint: Sequence[str] | None = None

    def argv(self, arguments: Sequence[str]) -> list[str | Path]:
        config = self.image.config
        user, group = (self.user or config["User"]).split(":")
        variables: Mapping[str, str] = dict(e.split("=", 1) for e in config["Env"]) | self.variables
        argv: list[str | Path] = ["bwrap", "--unshare-user", "--uid", user, "--gid", group]
        argv += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--clearenv"]
        argv += ["--ro-bind", self.image.root, "/", "--proc", "/proc", "--dev", "/dev"]
        argv += ["--chdir", config["WorkingDir"]]
        for volume in self.volumes:
            argv += ["--bind" if volume.writable else "--ro-bind", volume.source, volume.path]
        for name, value in variables.items():
            argv += ["--setenv", name, value]
        return [*argv, *(self.entrypoint or config["Entrypoint"]), *(arguments or config["Cmd"])]

    def run(self, *arguments: str) -> str:
        """Run a command to its end in a container of its own, and return its output."""
        return run(self.argv(arguments), timeout=2 * TIMEOUT, **as_server_user())


class Container(Process):
    """A container in the background. Its exit code is that of its process 1."""

    def __init__(
        self, launch: Launch, log_path: Path, arguments: Sequence[str] = (), **options: Any
    ) -> None:
        super().__init__(launch.argv(arguments), log_path, **as_server_user(), **options)

    @property
    def first_pid(self) -> int:
        """The number that the container's process 1 has on this machine."""

        def forked() -> list[int]:
            self.require_running()
            return children_of(self.pid)

        return wait_until(forked, "the container's first process")[0]

    def signal(self, number: signal.Signals) -> None:
        os.kill(self.first_pid, number)

    def stop(self) -> int:
        self.signal(signal.SIGTERM)
        return self.wait()
