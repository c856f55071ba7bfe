\echo Use "CREATE EXTENSION walferry" to load this file. \quit

-- The server adopts a schema that exists already. A role that can create functions in it could
-- overload walferry.notify, and so run its own code with the rights of whoever calls that.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_namespace n
        WHERE n.nspname = 'walferry' AND EXISTS (
            SELECT n.nspowner
            UNION SELECT grantee FROM aclexplode(n.nspacl) WHERE privilege_type = 'CREATE'
            EXCEPT SELECT oid FROM pg_roles WHERE rolsuper))
    THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'a role that is not a superuser can create objects in schema "walferry"',
            HINT = 'Drop or rename the schema. Or check its contents, give it to a superuser '
                   'and revoke CREATE on it, also in the default privileges for schemas.';
    END IF;
END
$$;

-- The library has the planner call this in place of pg_notify. Like pg_notify, it takes NULLs.
CREATE FUNCTION walferry.capture_pg_notify(channel pg_catalog.text, payload pg_catalog.text)
RETURNS pg_catalog.void
AS 'MODULE_PATHNAME', 'walferry_capture_pg_notify'
LANGUAGE C VOLATILE PARALLEL RESTRICTED SET search_path = pg_catalog, pg_temp;

CREATE FUNCTION walferry.notify(channel pg_catalog.text, payload pg_catalog.text)
RETURNS pg_catalog.void
AS 'MODULE_PATHNAME', 'walferry_notify_text'
LANGUAGE C VOLATILE PARALLEL RESTRICTED SET search_path = pg_catalog, pg_temp;

CREATE FUNCTION walferry.notify(channel pg_catalog.text, payload pg_catalog.bytea)
RETURNS pg_catalog.void
AS 'MODULE_PATHNAME', 'walferry_notify_bytea'
LANGUAGE C VOLATILE PARALLEL RESTRICTED SET search_path = pg_catalog, pg_temp;

COMMENT ON FUNCTION walferry.capture_pg_notify(pg_catalog.text, pg_catalog.text)
IS 'internal: stands in for pg_notify while channels are relayed';
COMMENT ON FUNCTION walferry.notify(pg_catalog.text, pg_catalog.text)
IS 'send a notification to the stream alone, when the transaction commits';
COMMENT ON FUNCTION walferry.notify(pg_catalog.text, pg_catalog.bytea)
IS 'send a binary notification to the stream alone, when the transaction commits';

GRANT USAGE ON SCHEMA walferry TO PUBLIC;

-- Whatever the default privileges say: it checks the caller's right to pg_notify itself.
GRANT EXECUTE ON FUNCTION walferry.capture_pg_notify(pg_catalog.text, pg_catalog.text) TO PUBLIC;
