"""[keys]: another Kafka key than the table's own."""

import pytest

from support import doctor
from support.migrating import assert_right, either_plugin, ops, restart, run, start, verify

ORDERS = """CREATE TABLE orders (id int PRIMARY KEY, code text NOT NULL UNIQUE, customer int);
            INSERT INTO orders VALUES (1, 'a', 7), (2, 'b', 7);"""
FULL = "ALTER TABLE orders REPLICA IDENTITY FULL;"


def keys(pipeline, table="orders"):
    return [(r.op, r.row_key) for r in pipeline.records(table) if r.value and r.row_key]


@either_plugin
def test_a_changed_key_is_a_delete_and_an_insert(pipeline, db, plugin):
    db.psql(ORDERS + FULL)
    start(pipeline, plugin, keys__orders="code", sink__partitions=1)
    run(
        pipeline,
        """UPDATE orders SET id = 5 WHERE id = 1; UPDATE orders SET code = 'c' WHERE id = 2;
                     ALTER TABLE orders RENAME code TO label; DELETE FROM orders WHERE id = 5""",
    )
    assert keys(pipeline)[:5] == [
        ("read", {"code": "a"}),
        ("read", {"code": "b"}),
        ("update", {"code": "a"}),
        ("delete", {"code": "b"}),
        ("insert", {"code": "c"}),
    ]
    assert_right(pipeline, "orders")
    assert verify(pipeline)["orders"]["equal"]


@either_plugin
def test_a_keyless_table_gets_a_key(pipeline, db, plugin):
    db.psql("""CREATE TABLE pair (a int NOT NULL, b int NOT NULL, v text, UNIQUE (a, b));
               ALTER TABLE pair REPLICA IDENTITY FULL; INSERT INTO pair VALUES (1, 2, 'x')""")
    start(pipeline, plugin, keys__pair="b, a")
    run(pipeline, "UPDATE pair SET v = 'y'; DELETE FROM pair")
    assert [list(key.items()) for _, key in keys(pipeline, "pair")] == [[("b", 2), ("a", 1)]] * 3
    assert ops(pipeline, "pair")[-1] == "delete"
    assert pipeline.records("pair")[-1].is_tombstone


def test_part_of_the_key_keeps_a_customers_rows_together(pipeline, db):
    db.psql("CREATE TABLE orders (customer int, id int, PRIMARY KEY (customer, id))")
    start(pipeline, keys__orders="customer", sink__partitions=4)
    run(pipeline, "INSERT INTO orders SELECT g % 5, g FROM generate_series(1, 100) g")
    inserts = [record for record in pipeline.records("orders") if record.op == "insert"]
    assert len({(record.after["customer"], record.partition) for record in inserts}) == 5
    assert len({record.partition for record in inserts}) > 1
    run(pipeline, "DELETE FROM orders WHERE id = 1")
    assert verify(pipeline)["orders"]["equal"]


def test_a_new_choice_moves_the_rows(pipeline, db):
    db.psql(ORDERS + FULL)
    restart(pipeline, start(pipeline), keys__orders="code")
    assert keys(pipeline)[-1] == ("read", {"code": "b"})
    assert_right(pipeline, "orders")


@pytest.mark.parametrize(
    ("setup", "settings", "finding", "words"),
    [
        ("", {"keys.orders": "code"}, "key-unusable", "REPLICA IDENTITY FULL"),
        (FULL, {"keys.orders": "cod"}, "key-unusable", "does not have"),
        (FULL, {"keys.orders": "code", "mask.null": "code"}, "key-unusable", "can only be hashed"),
        (
            FULL,
            {"keys.orders": "customer", "topics.cleanup.policy": "compact"},
            "key-repeats",
            "would keep only one of them",
        ),
    ],
)
def test_a_key_that_would_lose_rows_is_refused(pipeline, db, setup, settings, finding, words):
    db.psql(ORDERS + setup)
    pipeline.settings |= settings
    assert words in pipeline.command("run", expect=2).stderr
    doctor.find(pipeline, finding, "error")


def test_a_repeating_key_stops_before_an_existing_compacted_topic(pipeline, db):
    db.psql(ORDERS + FULL)
    pipeline.kafka.create(pipeline.topic("orders"), config={"cleanup.policy": "compact"})
    pipeline.settings |= {"keys.orders": "customer", "snapshot.mode": "initial"}
    assert "would keep only one of them" in pipeline.command("run", expect=2).stderr
    assert pipeline.kafka.read(pipeline.topic("orders"), settle=False) == []


def test_only_inserts_need_no_old_values(pipeline, db):
    db.psql(ORDERS)
    start(pipeline, keys__orders="customer", source__operations="insert")
    run(pipeline, "INSERT INTO orders VALUES (3, 'c', 8)")
    assert keys(pipeline)[-1] == ("insert", {"customer": 8})
