"""Our Avro against that of a real Debezium, which registers its schemas in the same registry."""

import pytest

from support.debezium_cases import create_tables, make_changes
from support.debezium_comparing import IN_ROWS, envelope_differences

pytestmark = pytest.mark.slow


def subjects_with_other_versions(registry, prefix):
    """Where Debezium's schema has the same text as ours, the subject has only one version."""
    subjects = registry.subjects(prefix)
    assert subjects
    return {s.removeprefix(f"{prefix}.") for s in subjects if len(registry.versions(s)) > 1}


@pytest.mark.parametrize("our_plugin", [True, False])
def test_types_and_keys(both, db, registry, our_plugin):
    create_tables(db)
    theirs = {"skipped.operations": "none", "provide.transaction.metadata": str(our_plugin)}
    ours = {"source.message_prefixes": "box", "sink.transactions": "on" if our_plugin else "off"}
    records = both(make_changes, theirs, ours, our_plugin, registry)

    found = envelope_differences(*records)
    assert {line.split(": ")[0] for line in found - IN_ROWS} == {
        "nullable/schema/fields/before/type/Value/fields/mood__/type/1/items",
        "required/schema/fields/before/type/Value/fields/mood__/type/items",
    }
    assert found >= IN_ROWS
    enum_arrays = {"public.nullable-value", "public.required-value"}
    assert subjects_with_other_versions(registry, db.name) == enum_arrays
    sides = {f"{topic}-value" for topic in records[0]}
    sides |= {f"{topic}-key" for topic, own in records[0].items() if any(r.key for r in own)}
    assert set(registry.subjects(db.name)) == sides


NULLABLE_DEFAULTS = r"""
    a smallint DEFAULT 3, b real DEFAULT 0.1, c float8 DEFAULT 1e10, d numeric(6,2) DEFAULT -1.5,
    e text DEFAULT E'q"\\\t\x7f é😀', f bit(12) DEFAULT B'100000000001', g bool DEFAULT false,
    h numeric DEFAULT 2.50, i numeric NOT NULL DEFAULT 0, j uuid DEFAULT gen_random_uuid(),
    k timestamptz DEFAULT now(), l money, m point, n point"""


@pytest.mark.parametrize("mode", ["avro", "avro_unicode"])
def test_names_and_defaults(both, db, registry, mode):
    db.sql(f"""CREATE TABLE defaults (id bigserial PRIMARY KEY, {NULLABLE_DEFAULTS});
               CREATE SCHEMA "my-app";
               CREATE TABLE "my-app"."odd_é name" ("1x" int PRIMARY KEY, "a b" int, "é_x😀" int);
               CREATE TABLE k_open (id numeric DEFAULT 1 PRIMARY KEY)""")
    changes = """INSERT INTO defaults (m) VALUES ('(1,2)'); INSERT INTO k_open VALUES (1.5);
                 INSERT INTO "my-app"."odd_é name" VALUES (1, 2, 3)"""
    theirs = {f"{name}.name.adjustment.mode": mode for name in ("schema", "field")}
    ours = {"sink.schema_names": mode, "sink.field_names": mode}

    assert envelope_differences(*both(changes, theirs, ours, True, registry)) == set()
    assert subjects_with_other_versions(registry, db.name) == set()


def test_a_takeover_keeps_the_keys_under_a_prefix_that_is_no_avro_name(both, db, registry):
    """Debezium adjusts no schema's name by default, so its keys' ids stand for invalid names."""
    db.sql('CREATE TABLE "2020-a" (id serial PRIMARY KEY)')
    theirs = {"schema.name.adjustment.mode": "none"}
    changes = 'INSERT INTO "2020-a" SELECT generate_series(1, 9)'
    records = both(changes, theirs, {"sink.schema_names": "none"}, True, registry)
    assert envelope_differences(*records) == set()
