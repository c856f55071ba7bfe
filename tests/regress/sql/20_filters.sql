\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
-- Ordinals and the commit's count are the same under every filter.
CREATE SCHEMA audit;
CREATE TABLE audit.log (line text);
CREATE TABLE users (id int PRIMARY KEY, name text, secret text);
BEGIN;
INSERT INTO users VALUES (1, 'ann', 'hush');
INSERT INTO audit.log VALUES ('joined');
SELECT FROM pg_logical_emit_message(true, 'out.box', '\x610062ff'::bytea);
SAVEPOINT undone;
INSERT INTO users VALUES (2, 'never', 'seen');
ROLLBACK TO undone;
UPDATE users SET name = 'anne';
DELETE FROM users;
TRUNCATE users, audit.log;
COMMIT;
SELECT peek();
SELECT peek('tables', 'audit.*', 'message_prefixes', 'out.*');
SELECT peek('exclude_tables', 'log', 'exclude_columns', 'users.sec*', 'operations', 'update, truncate');
SELECT peek('tables', 'nothing');
-- An allow-list keeps the key, and leaves other tables whole.
SELECT peek('include_columns', 'users.name', 'operations', 'insert');
-- A key column cannot be excluded, unless its table is.
SELECT peek('exclude_columns', 'id');
\echo :SQLSTATE
SELECT changes('exclude_columns', 'id', 'exclude_tables', 'users');

-- A publication counts as it was at each change, and must have been there.
INSERT INTO users VALUES (3, 'early', 'hush');
CREATE PUBLICATION regress_shop FOR TABLE users WITH (publish = 'insert');
SELECT peek('publication', 'regress_shop');
\echo :SQLSTATE
SELECT changes('tables', 'nothing');
INSERT INTO users VALUES (4, 'listed', 'hush');
INSERT INTO audit.log VALUES ('unlisted');
DELETE FROM users;
ALTER PUBLICATION regress_shop SET TABLE audit.log;
INSERT INTO users VALUES (5, 'unlisted', 'hush');
INSERT INTO audit.log VALUES ('listed');
DROP PUBLICATION regress_shop;
SELECT changes('publication', 'regress_shop');

-- Origins
SELECT FROM pg_replication_origin_create('regress_east');
INSERT INTO audit.log VALUES ('here');
SELECT FROM pg_replication_origin_session_setup('regress_east');
INSERT INTO audit.log VALUES ('there');
SELECT FROM pg_replication_origin_session_reset();
SELECT FROM pg_replication_origin_drop('regress_east');
SELECT peek('origins', 'local');
SELECT peek('origins', '*_east');
SELECT peek('origins', '*', 'exclude_origins', 'local');
SELECT changes('exclude_origins', 'regress_east');

-- Messages: none by default, never the reserved prefix, and no error over an endless one.
BEGIN;
SELECT FROM pg_logical_emit_message(false, 'beat', 'a');
SELECT FROM pg_logical_emit_message(true, 'undone', 'b');
ROLLBACK;
BEGIN;
SELECT FROM pg_logical_emit_message(true, 'walferry', 'c');
SELECT FROM pg_logical_emit_message(true, '', '');
SELECT FROM pg_logical_emit_message(true, repeat('x', 100000), 'd');
COMMIT;
SELECT peek();
SELECT changes('message_prefixes', '*, walferry');
