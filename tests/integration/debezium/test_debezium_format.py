"""Our records against those of a real Debezium, for the same changes."""

import pytest

from harness.debezium import through_json_converter
from support.debezium_cases import create_tables, make_changes
from support.debezium_comparing import IN_ROWS, envelope_differences

pytestmark = pytest.mark.slow

IN_WRAPPERS = {
    f"{table}/schema/fields/{image}/fields/mood[]/items/optional: True but Debezium has False"
    for table in ("nullable", "required")
    for image in ("before", "after")
}


@pytest.mark.parametrize("wrapper", [True, False])
def test_records_equal_debeziums(both, db, wrapper):
    create_tables(db)
    theirs = {"skipped.operations": "none", "provide.transaction.metadata": str(wrapper)}
    settings = {"source.message_prefixes": "box", "sink.transactions": "on" if wrapper else "off"}
    ours, theirs = both(make_changes, theirs, settings, wrapper)

    assert envelope_differences(ours, theirs) == IN_ROWS | (IN_WRAPPERS if wrapper else set())
    documents = [part for records in ours.values() for r in records for part in (r.key, r.value)]
    again = through_json_converter(documents, wrapper)
    assert len(again) == len(documents)
    if wrapper:  # without a schema, the converter keeps no order of members
        assert again[::2] == documents[::2]
