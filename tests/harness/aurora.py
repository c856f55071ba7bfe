"""A stock PostgreSQL that is made to restrict its users as Amazon RDS and Aurora do.

From Amazon's user guides for the two services:

- Nobody is a superuser. The first user has CREATEDB and CREATEROLE, and is a member of
  rds_superuser, which has pg_monitor, pg_signal_backend and rds_replication. So ALTER SYSTEM fails,
  and nobody can read a file of the server or grant that.
- The right to use slots comes with rds_replication, and not as an attribute. A stock server goes by
  the attribute, so members get it here, and pg_roles hides it.
- Settings are changed in a parameter group, where rds.logical_replication decides wal_level.
- Only the service's own plugins exist.

Only reported by users, of Aurora:

- The functions in REFUSED fail with 0A000. The reports of pg_walfile_name() are the fewest.
- pg_current_wal_lsn() fails while wal_level is not logical. Its two siblings are taken to do so
  too, and the code of that error is a guess.

The database rdsadmin is there as well. Aurora's storage, failovers and logins are not imitated.
"""

from __future__ import annotations

import secrets

from .database import Database
from .postgres import Postgres, Settings

MASTER = "master"

# A server takes these when it is created.
SETTINGS: Settings = {"output_plugin_libraries": None}

REFUSED = {
    "pg_last_wal_receive_lsn()": "pg_lsn",
    "pg_last_wal_replay_lsn()": "pg_lsn",
    "pg_last_xact_replay_timestamp()": "timestamptz",
    "pg_walfile_name(pg_lsn)": "text",
    "pg_stat_get_wal_receiver()": "int",
}

_ROLES = f"""
CREATE ROLE rds_replication;
CREATE ROLE rds_superuser;
GRANT pg_monitor, pg_signal_backend, rds_replication TO rds_superuser WITH ADMIN OPTION;
CREATE ROLE {MASTER} LOGIN CREATEDB CREATEROLE IN ROLE rds_superuser;
CREATE DATABASE rdsadmin;
"""

_FOLLOW_MEMBERSHIP = """
DO $$ DECLARE r record; BEGIN
    FOR r IN SELECT rolname, pg_has_role(oid, 'rds_replication', 'MEMBER') AS is_member
             FROM pg_authid WHERE rolcanlogin AND NOT rolsuper LOOP
        EXECUTE format('ALTER ROLE %I %sREPLICATION', r.rolname,
                       CASE WHEN NOT r.is_member THEN 'NO' END);
    END LOOP;
END $$
"""

_VIEWS = """
SET allow_system_table_mods = on;
ALTER VIEW pg_roles RENAME TO stock_roles;
CREATE VIEW pg_catalog.pg_roles AS
    SELECT oid, rolname, rolsuper, rolinherit, rolcreaterole, rolcreatedb, rolcanlogin,
           rolreplication AND rolsuper AS rolreplication, rolbypassrls FROM stock_roles;
ALTER VIEW pg_stat_wal_receiver RENAME TO stock_stat_wal_receiver;
CREATE VIEW pg_catalog.pg_stat_wal_receiver AS SELECT pg_stat_get_wal_receiver() AS received_tli;
GRANT SELECT ON pg_roles, pg_stat_wal_receiver TO PUBLIC;
"""


def replace_function(db: Database, signature: str, returns: str, body: str) -> None:
    """The server finds a built-in function's code by its OID, so the original is only renamed."""
    name = signature.partition("(")[0]
    db.sql(f"""ALTER FUNCTION pg_catalog.{signature} RENAME TO stock_{name};
               CREATE FUNCTION pg_catalog.{signature} RETURNS {returns} LANGUAGE plpgsql
               AS $$ BEGIN {body} END $$""")


def refuse_function(db: Database, signature: str, returns: str) -> None:
    words = f"Function {signature.partition('(')[0]}() is currently not supported for Aurora"
    replace_function(
        db, signature, returns, f"RAISE feature_not_supported USING MESSAGE = '{words}';"
    )


def _restrict(db: Database) -> None:
    for signature, returns in REFUSED.items():
        refuse_function(db, signature, returns)
    for name in ("pg_current_wal_lsn", "pg_current_wal_flush_lsn", "pg_current_wal_insert_lsn"):
        body = f"""IF current_setting('wal_level') <> 'logical' THEN
                       RAISE object_not_in_prerequisite_state
                       USING MESSAGE = 'wal_level must be set to ''logical''';
                   END IF;
                   RETURN stock_{name}();"""
        replace_function(db, f"{name}()", "pg_lsn", body)
    db.sql(_VIEWS)


class Aurora:
    """Takes a server with SETTINGS and no plugin. Only `new_database` gives restricted ones."""

    def __init__(self, server: Postgres) -> None:
        self.server = server
        server.admin.psql(_ROLES)
        server.admin.sql(_FOLLOW_MEMBERSHIP)

    def new_database(self) -> Database:
        db = self.server.create_database()
        db.sql(f"ALTER DATABASE {db.name} OWNER TO {MASTER}; GRANT ALL ON SCHEMA public TO PUBLIC")
        _restrict(db)
        return db

    def new_user(self, db: Database) -> str:
        """A login that may create a publication, and that the first user may grant things to."""
        user = f"u{secrets.token_hex(4)}"
        self.run_as_master(
            db, f"CREATE ROLE {user} LOGIN; GRANT CREATE ON DATABASE {db.name} TO {user}"
        )
        return user

    def run_as_master(self, db: Database, statements: str) -> None:
        with db.connect(user=MASTER) as connection:
            connection.execute(statements)
        self.server.admin.sql(_FOLLOW_MEMBERSHIP)

    def set_parameter(self, name: str, value: str) -> None:
        assert name != "wal_level", "a parameter group has no wal_level"
        if name == "rds.logical_replication":
            name, value = "wal_level", {"0": "replica", "1": "logical"}[value]
        self.server.configure({name: value})
