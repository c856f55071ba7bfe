\pset format unaligned
\pset tuples_only on
-- The key is the identity index without its INCLUDE columns. What was not logged is absent.
CREATE TABLE bin (id int PRIMARY KEY, code text NOT NULL, zone int NOT NULL, note text);
CREATE UNIQUE INDEX bin_place ON bin (zone, code) INCLUDE (note);
ALTER TABLE bin REPLICA IDENTITY USING INDEX bin_place;
INSERT INTO bin VALUES (1, 'a', 10, 'n');
UPDATE bin SET id = 2;
UPDATE bin SET code = 'b';
-- Dropping that index leaves no key. Under FULL the primary key is the key.
DROP INDEX bin_place;
UPDATE bin SET note = NULL;
ALTER TABLE bin REPLICA IDENTITY FULL;
UPDATE bin SET zone = 11;
ALTER TABLE bin REPLICA IDENTITY NOTHING;
DELETE FROM bin;
SELECT changes();

-- A deferrable primary key is no key, whatever the identity.
CREATE TABLE seat (pos int PRIMARY KEY DEFERRABLE);
INSERT INTO seat VALUES (1);
UPDATE seat SET pos = 2;
ALTER TABLE seat REPLICA IDENTITY FULL;
DELETE FROM seat;
SELECT changes();

-- Unchanged TOAST is filled from the old row where that has it, which it does for a key.
CREATE TABLE page (id text PRIMARY KEY, hits int, body text);
ALTER TABLE page ALTER id SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;
INSERT INTO page VALUES (repeat('k', 2500), 0, repeat('b', 10000));
UPDATE page SET hits = 1;
ALTER TABLE page REPLICA IDENTITY FULL;
UPDATE page SET hits = 2;
UPDATE page SET body = NULL;
VACUUM page;
SELECT changes();

-- Dropped, generated and later-added columns; the old row predates the default.
CREATE TABLE tile (junk text, w int, area int GENERATED ALWAYS AS (w * w) STORED);
ALTER TABLE tile REPLICA IDENTITY FULL;
INSERT INTO tile VALUES ('j', 3);
ALTER TABLE tile DROP junk, ADD colour varchar(9) DEFAULT 'red';
UPDATE tile SET w = 4;
ALTER TABLE tile DROP area, DROP w, DROP colour;
DELETE FROM tile;
SELECT changes();
