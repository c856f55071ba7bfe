"""The image of `make image`: unpacked, and run as process 1 with a read-only root."""

import json
import os
import re
import signal
import ssl
from contextlib import suppress
from pathlib import Path

import pytest

from harness import Pipeline, wait_until
from harness.container import Image, Launch, Volume
from harness.installation import give_to_server_user
from harness.paths import ROOT
from harness.ports import HOST, reserve_port
from harness.process import children_of
from support import main_job
from support.documented import blocks

CONTAINERFILE = (ROOT / "consumer/packaging/Containerfile").read_text()
LIMIT = 40_000_000


def shell(image: Image, script: str) -> str:
    return Launch(image, entrypoint=["/bin/sh", "-ec"]).run(script)


def test_it_is_small_packed_and_unpacked(archive: Path, image: Image, record_property) -> None:
    packed = archive.stat().st_size
    unpacked = sum(path.lstat().st_size for path in image.root.rglob("*"))
    record_property("summary", f"image: {packed / 1e6:.1f} MB, {unpacked / 1e6:.1f} MB unpacked")
    assert packed < unpacked < LIMIT


def test_it_has_a_shell_and_a_user_who_is_not_root(image: Image) -> None:
    assert shell(image, "id -un; printf secret | base64") == "walferry\nc2VjcmV0\n"
    assert shell(image, "find / -xdev -type f -perm /6022") == ""


def test_it_has_the_public_authorities(image: Image) -> None:
    trust = ssl.create_default_context(cadata=shell(image, "cat /usr/lib/ssl/cert.pem"))
    assert trust.cert_store_stats()["x509_ca"] > 100


def test_it_lists_its_packages_for_scanners(image: Image) -> None:
    listed = {path.name for path in (image.root / "var/lib/dpkg/status.d").iterdir()}
    assert listed >= {"walferry", "busybox", "ca-certificates", "libpq5", "librdkafka1"}
    assert "debconf" not in listed, "it was fetched, but no file of it is in the image"
    assert listed == {path.parent.name for path in image.root.glob("usr/share/doc/*/copyright")}


def test_the_containerfile_has_the_same_settings_and_the_manuals_packages(image: Image) -> None:
    def last_stage(instruction: str) -> list[str]:
        return re.findall(rf"^{instruction} (.*)", CONTAINERFILE.split("\nFROM ")[-1], re.M)

    assert image.config == {
        "User": last_stage("USER")[0],
        "Env": last_stage("ENV"),
        "WorkingDir": last_stage("WORKDIR")[0],
        "Entrypoint": json.loads(last_stage("ENTRYPOINT")[0]),
        "Cmd": json.loads(last_stage("CMD")[0]),
    }
    ((_, building),) = blocks("docs/start/installing.md", "Building")
    headers = re.compile(r"\b(?:lib|zlib)\S+-dev\b")
    assert set(headers.findall(CONTAINERFILE)) == set(headers.findall(building))


def test_the_main_job(image: Image, pipeline: Pipeline, new_container, scratch: Path) -> None:
    main_job.create_tables(pipeline)
    launch = Launch(image, main_job.variables(pipeline))
    daemon = new_container(launch)
    daemon.wait_for_log("streaming from")
    main_job.check_publishing(pipeline, lambda: launch.run("wait"))

    with pytest.raises(RuntimeError, match="temporary file in /var/tmp: Read-only file system"):
        launch.run("verify")
    room = scratch / "room"
    room.mkdir()
    give_to_server_user(room)
    launch.volumes.append(Volume(room, "/var/tmp", writable=True))
    launch.run("verify")
    assert daemon.stop() == 0
    assert "warning" not in daemon.log


def test_any_user_and_host_names(image: Image, pipeline: Pipeline, new_container) -> None:
    """OpenShift runs an image as a user of its own choice, whom /etc/passwd does not know."""
    pipeline.db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    launch = Launch(image, main_job.variables(pipeline))
    launch.user = "1000770000:0"
    for name in ("WALFERRY_DSN", "WALFERRY_BROKERS"):
        launch.variables[name] = launch.variables[name].replace(HOST, "localhost")
    launch.variables["WALFERRY_KAFKA_BROKER_ADDRESS_FAMILY"] = "v4"  # as the broker listens
    new_container(launch).wait_for_log("streaming from")
    launch.run("wait")
    pipeline.assert_mirrors("t")


def test_a_stop_while_it_connects(image: Image, pipeline: Pipeline, new_container) -> None:
    pipeline.dsn = pipeline.db.dsn_with(port=reserve_port())
    daemon = new_container(Launch(image, main_job.variables(pipeline)))
    daemon.wait_for_log("Connection refused.*retrying")
    assert daemon.stop() == 0
    assert "without an answer" not in daemon.log


def test_a_stop_before_the_daemon_has_handlers(image: Image, new_container, cleanup) -> None:
    """A full pipe holds the daemon at its complaint about the settings, which it reads first."""
    unread, full = os.pipe2(os.O_NONBLOCK)
    for end in (unread, full):
        cleanup.callback(os.close, end)
    with suppress(BlockingIOError):
        while os.write(full, bytes(4096)):
            pass
    os.set_blocking(full, True)
    daemon = new_container(Launch(image, {"WALFERRY_SOURCE_TIMEOUT": "soon"}), stderr=full)

    def is_held() -> bool:
        pids = [daemon.first_pid, *children_of(daemon.first_pid)]
        return any("pipe_write" in Path(f"/proc/{pid}/wchan").read_text() for pid in pids)

    wait_until(is_held, "the daemon to write to the pipe")
    assert daemon.stop() == 128 + signal.SIGTERM


def test_process_1_waits_for_orphans_and_passes_signals_on(
    image: Image, pipeline: Pipeline, new_container
) -> None:
    launch = Launch(image, main_job.variables(pipeline))
    launch.entrypoint = ["/bin/sh", "-c", '(sleep 300 &); exec walferry "$0"']
    daemon = new_container(launch)
    daemon.wait_for_log("streaming from")
    children = children_of(daemon.first_pid)
    (orphan,) = (pid for pid in children if b"sleep" in Path(f"/proc/{pid}/cmdline").read_bytes())
    os.kill(orphan, signal.SIGKILL)
    wait_until(lambda: orphan not in children_of(daemon.first_pid), "the zombie to go")

    daemon.signal(signal.SIGHUP)
    daemon.wait_for_log("reloaded the settings")
    (worker,) = children_of(daemon.first_pid)
    os.kill(worker, signal.SIGKILL)
    assert daemon.wait() == 128 + signal.SIGKILL
