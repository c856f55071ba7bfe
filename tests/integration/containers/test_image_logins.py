"""Passwords and tokens from commands, which in the image have only BusyBox."""

from contextlib import ExitStack
from pathlib import Path

from harness import Postgres, wait_until
from harness.certificates import Authority
from harness.container import Image, Launch, Volume
from harness.ports import HOST
from harness.process import children_of
from harness.secure_kafka import SecureKafka
from support import main_job
from support.secured import ACLS

PASSWORD = "hunter2"
TOKEN_START = "eyJhbGciOiJub25lIn0"  # {"alg":"none"}

# This prints a token that lasts four seconds, and leaves a child behind.
MINT = rf"""
claims=$(printf '{{"sub":"walferry","exp":%d}}' $(($(date +%s) + 4)) | base64 -w0 | tr /+ _-)
sleep 300 &
echo "{TOKEN_START}.${{claims%%=*}}."
"""


def test_commands_give_both_logins(
    image: Image,
    private_postgres: Postgres,
    new_pipeline,
    new_container,
    scratch: Path,
    cleanup: ExitStack,
) -> None:
    authority = Authority(scratch / "authority")
    kafka = cleanup.enter_context(SecureKafka(scratch / "kafka", authority, {"walferry": PASSWORD}))
    rules = "local all all trust\nhost all postgres all trust\nhost all all all scram-sha-256\n"
    (private_postgres.data / "pg_hba.conf").write_text(rules)
    private_postgres.reload()
    db = private_postgres.create_database()
    db.sql(f"""CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
               CREATE ROLE walferry LOGIN REPLICATION PASSWORD '{PASSWORD}-1'
               IN ROLE pg_read_all_data""")
    pipeline = new_pipeline(db, kafka)
    kafka.set_acls([acl.binding("walferry", pipeline.prefix) for acl in ACLS])
    files = scratch / "files"
    files.mkdir()
    (files / "password").write_text(f"{PASSWORD}-1\n")
    (files / "mint").write_text(MINT)
    variables = main_job.variables(pipeline) | {
        "WALFERRY_DSN": db.dsn_with(user="walferry", host=HOST),
        "WALFERRY_SOURCE_PASSWORD_COMMAND": "cat /etc/walferry/password",
        "WALFERRY_BROKERS": kafka.address("brief"),
        "WALFERRY_KAFKA_SECURITY_PROTOCOL": "sasl_plaintext",
        "WALFERRY_KAFKA_SASL_MECHANISM": "OAUTHBEARER",
        "WALFERRY_KAFKA_SASL_OAUTHBEARER_TOKEN_COMMAND": "sh /etc/walferry/mint",
        "WALFERRY_LOG_LEVEL": "debug",
    }
    launch = Launch(image, variables, [Volume(files, "/etc/walferry")])
    daemon = new_container(launch)
    daemon.wait_for_log("streaming from")
    daemon.wait_for_log("ran kafka.sasl.oauthbearer.token_command", count=4)

    db.sql(f"ALTER ROLE walferry PASSWORD '{PASSWORD}-2'")
    (files / "password").write_text(f"{PASSWORD}-2\n")
    starts = daemon.log.count("streaming from")
    db.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'walferry'")
    daemon.wait_for_log("streaming from", count=starts + 1)
    db.sql("INSERT INTO t VALUES (2)")
    launch.run("wait")
    pipeline.assert_mirrors("t")

    wait_until(lambda: len(children_of(daemon.first_pid)) == 1, "the commands' children to go")
    assert daemon.stop() == 0
    assert PASSWORD not in daemon.log
    assert TOKEN_START not in daemon.log
