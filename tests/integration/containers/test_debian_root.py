"""The packages and the Containerfile on a Debian that has nothing else, in a scratch root."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Installation, Pipeline, Postgres, wait_until
from harness.container import Image, Launch
from harness.installation import server_major
from harness.packages import build_packages, files_under
from harness.paths import ROOT, scratch_folder
from harness.ports import HOST
from harness.process import Process, run
from harness.systemd import read_unit
from support import main_job

pytestmark = [
    pytest.mark.timeout(1200),  # Much of the time goes to downloads.
    pytest.mark.skipif(os.geteuid() != 0, reason="packages' scripts need root to create users"),
    pytest.mark.skipif(not shutil.which("dpkg"), reason="this is not a Debian system"),
]


@pytest.fixture(scope="module")
def debian() -> Iterator[Path]:
    """The essential packages and apt, which gets this machine's sources."""
    with scratch_folder() as folder:
        root = folder / "root"
        run(
            [ROOT / "consumer/packaging/bootstrap.sh", root, "--variant=apt", "--skip=chroot/mount"]
        )
        yield root


class System:
    """A root to install in. Its mounts and processes end with each command."""

    def __init__(self, debian: Path, root: Path) -> None:
        self.root = root
        run(["cp", "-a", debian, root])
        # A package must not start a server, which would take this machine's port.
        policy = root / "usr/sbin/policy-rc.d"
        policy.write_text("#!/bin/sh\nexit 101\n")
        policy.chmod(0o755)

    def argv(self, *command: str | Path, user: str = "root") -> list[str | Path]:
        return [
            *["bwrap", "--unshare-pid", "--die-with-parent", "--clearenv", "--chdir", "/"],
            *["--bind", self.root, "/", "--proc", "/proc", "--dev", "/dev"],
            *["--perms", "1777", "--tmpfs", "/dev/shm"],
            *["--setenv", "PATH", "/usr/sbin:/usr/bin:/sbin:/bin"],
            *["--setenv", "DEBIAN_FRONTEND", "noninteractive"],
            *["setpriv", "--reuid", user, "--regid", user, "--init-groups", *command],
        ]

    def run(self, *command: str | Path, user: str = "root") -> str:
        return run(self.argv(*command, user=user))


def test_the_main_job_from_installed_packages(
    debian: Path, installation: Installation, new_pipeline, scratch: Path, cleanup: ExitStack
) -> None:
    system = System(debian, scratch / "root")
    packages = [f"/tmp/{package.name}" for package in build_packages(system.root / "tmp")]
    # Only what the packages declare is installed, so a missing dependency shows.
    system.run("apt-get", "update")
    for package in packages:
        needs = system.run("dpkg-deb", "--field", package, "Depends").strip()
        system.run("apt-get", "satisfy", "-y", "--no-install-recommends", needs)
    system.run("dpkg", "-i", *packages)
    assert system.run("dpkg", "--audit") == ""

    # The harness's object is only the client here, of the cluster that Debian's package made.
    server = Postgres(installation, scratch / "postgres", {})
    cluster = (str(server_major()), "main")
    settings = {"port": server.port, "wal_level": "logical", "listen_addresses": HOST}
    (sample,) = system.root.glob("usr/share/postgresql/*/postgresql.conf.sample")
    if "output_plugin_libraries" in sample.read_text():
        settings["output_plugin_libraries"] = "walferry"
    folder = system.root.joinpath("etc/postgresql", *cluster)
    (folder / "conf.d/test.conf").write_text("".join(f"{k} = '{v}'\n" for k, v in settings.items()))
    (folder / "pg_hba.conf").write_text(f"host all postgres {HOST}/32 trust\n")
    start = system.argv("pg_ctlcluster", "--foreground", *cluster, "start")
    server.process = Process(start, server.log_path)
    cleanup.callback(server.process.kill)
    wait_until(server.takes_queries, "PostgreSQL to start")

    pipeline: Pipeline = new_pipeline(server.create_database())
    main_job.create_tables(pipeline)
    (system.root / "etc/walferry/shop.ini").write_text(
        f"[source]\ndsn = {pipeline.dsn}\nslot = {pipeline.slot}\n"
        f"[sink]\nbrokers = {pipeline.brokers}\n"
    )
    unit = read_unit(system.root / "usr/lib/systemd/system/walferry@.service", "shop")
    service = system.argv(*unit["ExecStart"].split(), user=unit["User"])
    daemon = Process(service, scratch / "walferry.log")
    cleanup.callback(daemon.kill)
    daemon.wait_for_log("streaming from")
    wait = ("walferry", "wait", "--config", "/etc/walferry/shop.ini")
    main_job.check_publishing(pipeline, lambda: system.run(*wait, user="walferry"))
    assert "warning" not in daemon.log

    system.run("dpkg", "--purge", "walferry")
    assert not (system.root / "usr/bin/walferry").exists()
    assert (system.root / "etc/walferry/shop.ini").exists()


@pytest.mark.slow
def test_the_containerfile_builds_the_image_of_make(
    debian: Path, image: Image, pipeline: Pipeline, new_container, scratch: Path
) -> None:
    """buildah runs it in a chroot, on the scratch root in place of a registry's Debian."""
    storage = ["--root", scratch / "storage", "--runroot", scratch / "run", "--storage-driver=vfs"]

    def buildah(*arguments: str | Path) -> str:
        return run(["buildah", *storage, *arguments], timeout=1000, cwd=ROOT).strip()

    base = buildah("from", "scratch")
    buildah("add", base, debian, "/")
    buildah("commit", "--rm", base, "localhost/base")
    buildah(
        *["build", "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"],
        *["-f", "consumer/packaging/Containerfile", "-t", "walferry", "."],
    )
    buildah("push", "walferry", f"oci-archive:{scratch}/built.tar:walferry")
    built = Image.unpack(scratch / "built.tar", scratch)
    assert files_under(built.root) == files_under(image.root)
    assert built.config.items() >= image.config.items()

    main_job.create_tables(pipeline)
    launch = Launch(built, main_job.variables(pipeline))
    new_container(launch).wait_for_log("streaming from")
    main_job.check_publishing(pipeline, lambda: launch.run("wait"))
