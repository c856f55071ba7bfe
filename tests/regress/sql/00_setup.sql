-- For the other scripts: peek() prints each entry of the slot "regress" as a line, and changes()
-- also consumes them.
-- Values are printed by kind; the Python tests check their exact bytes.
CREATE SCHEMA wire;

-- The fields of a message, in order. Fixed-width numbers are left as bytes.
CREATE FUNCTION wire.fields(message bytea, OUT field int, OUT number numeric, OUT bytes bytea)
RETURNS SETOF record LANGUAGE plpgsql STRICT AS $$
DECLARE
	at int := 0;
	tag int;
	weight numeric;
BEGIN
	WHILE at < length(message) LOOP
		IF tag % 8 IN (1, 5) THEN
			number := CASE tag % 8 WHEN 1 THEN 8 ELSE 4 END;
		ELSE
			number := 0;
			weight := 1;
			LOOP
				number := number + weight * (get_byte(message, at) & 127);
				weight := weight * 128;
				at := at + 1;
				EXIT WHEN get_byte(message, at - 1) < 128;
			END LOOP;
		END IF;
		IF tag IS NULL THEN
			tag := number;
			CONTINUE;
		END IF;
		field := tag / 8;
		bytes := CASE WHEN tag % 8 <> 0 THEN substr(message, at + 1, number::int) END;
		at := at + coalesce(length(bytes), 0);
		tag := NULL;
		RETURN NEXT;
	END LOOP;
END $$;

CREATE FUNCTION wire.number(message bytea, wanted int) RETURNS numeric
RETURN (SELECT number FROM wire.fields(message) WHERE field = wanted);

CREATE FUNCTION wire.bytes(message bytea, wanted int) RETURNS bytea
RETURN (SELECT bytes FROM wire.fields(message) WHERE field = wanted);

CREATE FUNCTION wire.string(message bytea, wanted int) RETURNS text
RETURN convert_from(wire.bytes(message, wanted), 'UTF8');

-- A packed list of varints, read by putting a tag before each.
CREATE FUNCTION wire.numbers(packed bytea) RETURNS SETOF numeric
BEGIN ATOMIC
	SELECT number FROM wire.fields(decode(regexp_replace(encode(packed, 'hex'),
		'(?:[89a-f].)*[0-7].', '08\&', 'g'), 'hex'));
END;

CREATE FUNCTION wire.value(value bytea) RETURNS text
RETURN coalesce((SELECT CASE
		WHEN field = 1 THEN 'null'
		WHEN field = 2 THEN 'unchanged'
		WHEN field = 16 THEN 'omitted'
		WHEN field = 4 THEN (CASE number % 2 WHEN 0 THEN number ELSE -number - 1 END / 2)::int8::text
		WHEN length(bytes) > 60 THEN format('%s bytes', length(bytes))
		WHEN field IN (7, 8, 11, 15) THEN quote_literal(convert_from(bytes, 'UTF8'))
		ELSE format('kind %s', field)
	END FROM wire.fields(value)), 'absent');

CREATE FUNCTION wire.row(message bytea) RETURNS text STRICT
RETURN (SELECT format('(%s)', string_agg(wire.value(bytes), ', ')) FROM wire.fields(message));

CREATE FUNCTION wire.table_name(description bytea) RETURNS text
RETURN wire.string(description, 2) || '.' || wire.string(description, 3) ||
	coalesce(' leaf ' || wire.string(description, 4) || '.' || wire.string(description, 5), '');

CREATE FUNCTION wire.table_shape(description bytea) RETURNS text
RETURN format('(%s) key (%s) identity %s',
	(SELECT string_agg(concat_ws(' ', wire.string(bytes, 1), wire.string(bytes, 2),
			CASE wire.number(bytes, 3) WHEN 1 THEN 'not null' END,
			CASE wire.number(bytes, 4) WHEN 1 THEN 'generated' END), ', ')
		FROM wire.fields(description) WHERE field = 6),
	(SELECT string_agg(n::text, ', ') FROM wire.numbers(wire.bytes(description, 7)) n),
	(ARRAY['default', 'index', 'full', 'nothing'])[wire.number(description, 8)]);

-- `known` maps the ids of described tables to their names. An unknown id is printed as "?".
CREATE FUNCTION wire.entry(field int, number numeric, bytes bytea, known jsonb) RETURNS text
RETURN CASE
	WHEN field IN (2, 3, 4) THEN concat_ws(' ', (ARRAY['insert', 'update', 'delete'])[field - 1],
		coalesce(known ->> wire.number(bytes, 1)::text, '?'),
		'before ' || wire.row(wire.bytes(bytes, 2)), 'after ' || wire.row(wire.bytes(bytes, 3)),
		CASE wire.number(bytes, 4) WHEN 1 THEN 'oversize' END)
	WHEN field = 5 THEN 'truncate ' || (SELECT string_agg(coalesce(known ->> id::text, '?'), ', ')
		FROM wire.numbers(wire.bytes(bytes, 1)) id)
	WHEN field = 8 THEN 'rewrite ' || coalesce(known ->> number::text, '?')
	WHEN field = 10 THEN format('message %L %s %s', wire.string(bytes, 1), wire.bytes(bytes, 2),
		CASE wire.number(bytes, 3) WHEN 1 THEN 'transactional' ELSE 'immediate' END)
	WHEN field = 11 THEN 'rejected: ' || convert_from(bytes, 'UTF8')
	ELSE format('kind %s', field)
END;

-- When a table is forgotten and described anew depends on the server's invalidations, so a
-- description is printed only if it differs from that table's last.
CREATE FUNCTION peek(VARIADIC options text[] DEFAULT '{}') RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
	part record;
	kind record;
	id text;
	line text;
	known jsonb := '{}';
	printed jsonb := '{}';
BEGIN
	FOR part IN SELECT f.* FROM
		pg_logical_slot_peek_binary_changes('regress', NULL, NULL, VARIADIC options), wire.fields(data) f
	LOOP
		SELECT * INTO kind FROM wire.fields(part.bytes) WHERE field > 1;
		IF part.field = 1 THEN
			RETURN NEXT concat_ws(' from ', 'begin', wire.string(part.bytes, 4));
		ELSIF part.field = 3 THEN
			RETURN NEXT format('commit of %s', wire.number(part.bytes, 1));
		ELSIF kind.field = 7 THEN
			known := known - kind.number::text;
		ELSIF kind.field = 6 THEN
			id := wire.number(kind.bytes, 1);
			line := format('table %s %s', wire.table_name(kind.bytes), wire.table_shape(kind.bytes));
			known := known || jsonb_build_object(id, wire.table_name(kind.bytes));
			CONTINUE WHEN printed ->> id = line;
			printed := printed || jsonb_build_object(id, line);
			RETURN NEXT line;
		ELSE
			RETURN NEXT format('%s: %s', coalesce(wire.number(part.bytes, 1), 0),
				wire.entry(kind.field, kind.number, kind.bytes, known));
		END IF;
	END LOOP;
END $$;

CREATE PROCEDURE skip_changes() LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_logical_slot_get_binary_changes('regress', NULL, NULL);
END $$;

CREATE FUNCTION changes(VARIADIC options text[] DEFAULT '{}') RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
	RETURN QUERY SELECT peek(VARIADIC options);
	CALL skip_changes();
END $$;

SELECT slot_name FROM pg_create_logical_replication_slot('regress', 'walferry');
