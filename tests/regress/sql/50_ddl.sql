\pset format unaligned
\pset tuples_only on
-- Types are seen as they were at the time, even once they are gone.
CREATE SCHEMA kinds;
CREATE TYPE kinds.mood AS ENUM ('sad');
CREATE TYPE place AS (label text, floor int);
CREATE TABLE desk (m kinds.mood, p place);
CREATE TABLE desks (ms kinds.mood[]);
BEGIN;
INSERT INTO desk VALUES ('sad', ROW('a', 1));
INSERT INTO desks VALUES (NULL);
ALTER TYPE kinds.mood RENAME VALUE 'sad' TO 'blue';
ALTER TYPE place DROP ATTRIBUTE floor, ADD ATTRIBUTE lit bool;
UPDATE desk SET m = m;
ALTER TYPE kinds.mood RENAME TO feeling;
UPDATE desk SET p = NULL;
INSERT INTO desks VALUES (NULL);
ALTER SCHEMA kinds RENAME TO sorts;
UPDATE desk SET p = NULL;
COMMIT;
DROP TABLE desk, desks;
DROP TYPE sorts.feeling, place;
SELECT changes();

-- One entry for each rewrite that may change values; none for VACUUM FULL or CLUSTER.
CREATE TABLE trip (id int PRIMARY KEY, dist int);
INSERT INTO trip VALUES (1, 3), (2, 4);
CALL skip_changes();
VACUUM FULL trip;
CLUSTER trip USING trip_pkey;
BEGIN;
ALTER TABLE trip ALTER dist TYPE bigint USING dist * 1000;
ALTER TABLE trip ALTER id TYPE bigint;
INSERT INTO trip VALUES (3, 5000);
COMMIT;
SELECT peek('exclude_tables', 'trip');
SELECT changes();

-- The same with TOAST, for a partition, and for rows that were never logged.
CREATE TABLE film (id int, reel text) PARTITION BY RANGE (id);
CREATE TABLE film_all PARTITION OF film DEFAULT;
ALTER TABLE film ALTER reel SET STORAGE EXTERNAL;
INSERT INTO film VALUES (1, repeat('r', 10000));
CREATE UNLOGGED TABLE draft AS SELECT 1 AS id;
CALL skip_changes();
VACUUM FULL film;
ALTER TABLE film ADD chance float8 DEFAULT random();
UPDATE film SET chance = NULL;
ALTER TABLE draft SET LOGGED;
SELECT changes();

-- Materialized views are left out, however they are filled.
CREATE MATERIALIZED VIEW trip_copy AS SELECT * FROM trip;
CREATE UNIQUE INDEX ON trip_copy (id);
REFRESH MATERIALIZED VIEW trip_copy;
DELETE FROM trip WHERE id = 1;
REFRESH MATERIALIZED VIEW CONCURRENTLY trip_copy;
SELECT changes();

-- Upserts, and rows that share an LSN.
INSERT INTO trip VALUES (2, 0), (4, 0) ON CONFLICT (id) DO UPDATE SET dist = -1;
COPY trip FROM STDIN WITH (FORMAT csv);
5,1
6,
\.
SELECT changes();
