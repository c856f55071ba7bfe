\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
-- Every mistake is 22023, and names the option.
SELECT peek('proto_version', '1', 'max_row_bytes', '512MB', 'tables', '', 'operations', 'INSERT');
SELECT peek('colour', 'red');
\echo :SQLSTATE
SELECT peek('tables', 'a', 'tables', 'b');
\echo :SQLSTATE
SELECT peek('proto_version', '2');
\echo :SQLSTATE
SELECT peek('proto_version', '0');
SELECT peek('proto_version', 'one');
\echo :SQLSTATE
SELECT peek('tables', 'a.b.c');
SELECT peek('exclude_tables', '"open');
SELECT peek('exclude_columns', 'a..c');
SELECT peek('origins', 'a b');
SELECT peek('operations', 'insert, upsert');
SELECT peek('operations', 'insert update');
SELECT peek('operations', '');
SELECT peek('max_row_bytes', '0');
SELECT peek('max_row_bytes', '536870913');
SELECT peek('max_row_bytes', '99999999999999999999');
SELECT peek('publication', '');
SELECT peek('publication', 'shop', 'table_changes', 'on');
