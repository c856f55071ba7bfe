\pset format unaligned
\pset tuples_only on
-- Rows have the root's names and column order, and the leaf's key and identity.
CREATE SCHEMA shop;
CREATE TABLE shop.sale (zone int NOT NULL, id int NOT NULL, note text) PARTITION BY LIST (zone);
CREATE TABLE sale_1 (note text, junk int, id int PRIMARY KEY, zone int NOT NULL);
ALTER TABLE sale_1 DROP junk;
CREATE TABLE sale_2 (LIKE shop.sale) PARTITION BY RANGE (id);
CREATE TABLE sale_2a PARTITION OF sale_2 DEFAULT;
ALTER TABLE sale_2a REPLICA IDENTITY FULL;
INSERT INTO sale_2a VALUES (2, 1, 'before attach');
ALTER TABLE shop.sale ATTACH PARTITION sale_1 FOR VALUES IN (1);
ALTER TABLE shop.sale ATTACH PARTITION sale_2 FOR VALUES IN (2);
INSERT INTO shop.sale VALUES (1, 7, 'moves');
UPDATE shop.sale SET zone = 2 WHERE id = 7;
SELECT peek();
SELECT peek('tables', 'sale_1, sale_2a');
SELECT changes('tables', 'shop.sale', 'exclude_columns', 'shop.sale.note');

-- The root is listed if it was truncated, else the leaves.
TRUNCATE shop.sale;
TRUNCATE sale_2;
TRUNCATE sale_1, sale_2a;
SELECT changes();

-- Renames of the root and of its schema do not touch the leaf, yet must reach it.
BEGIN;
INSERT INTO sale_2a VALUES (2, 1);
ALTER TABLE shop.sale RENAME TO sold;
INSERT INTO sale_2a VALUES (2, 2);
ALTER SCHEMA shop RENAME TO store;
INSERT INTO sale_2a VALUES (2, 3);
ALTER TABLE store.sold DETACH PARTITION sale_2;
INSERT INTO sale_2a VALUES (2, 4);
COMMIT;
INSERT INTO sale_1 VALUES ('attached', 5, 1);
ALTER TABLE store.sold DETACH PARTITION sale_1 CONCURRENTLY;
INSERT INTO sale_1 VALUES ('detached', 6, 1);
SELECT peek();
SELECT changes('tables', 'store.*');
