from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.transaction.transaction import Transaction
from tests.tables import actions, bag, by_delta_rs, files_under, rows_of

FEED = "TBLPROPERTIES (delta.enableChangeDataFeed = true)"
UPSERT = (
    "MERGE INTO t USING ({}) s ON t.id = s.id "
    "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
)


@pytest.fixture
def table(lake):
    lake.sql(f"CREATE TABLE t (id BIGINT, n BIGINT) {FEED}; INSERT INTO t VALUES (1, 0), (2, 0)")
    return lake.table("t")


@pytest.fixture
def meanwhile(lake, monkeypatch):
    """Run a statement between the next write's reading and its commit."""
    commit = Transaction.commit

    def arrange(statement):
        def interleaved(*arguments):
            monkeypatch.setattr(Transaction, "commit", commit)
            lake.sql(statement)
            return commit(*arguments)

        monkeypatch.setattr(Transaction, "commit", interleaved)

    return arrange


def feed(table):
    return bag(table.changes(table.version).drop("_commit_version", "_commit_timestamp"))


@pytest.mark.parametrize("value", ["DATE '2025-01-01'", "'007'", "3.9", "3.9D", "true", "1e30"])
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t VALUES (3, 1), (4, {})",
        "INSERT OVERWRITE t SELECT 3, {}",
        "UPDATE t SET n = {}",
        UPSERT.format("SELECT 1 AS id, {} AS n"),
        UPSERT.format("SELECT 3 AS id, {} AS n"),
    ],
)
def test_value_that_does_not_fit_is_an_error_that_names_the_column(lake, table, statement, value):
    before = files_under(table.uri)
    with pytest.raises(lh.LakehouseError, match=r'default\.t: column "n"'):
        lake.sql(statement.format(value))
    assert files_under(table.uri) == before


@pytest.mark.parametrize(
    ("kind", "written", "stored", "refused"),
    [
        ("DECIMAL(10, 2)", "22.00", Decimal(22), "22.005"),
        ("DECIMAL(10, 2)", "22", Decimal(22), "123456789"),
        ("TINYINT", "3.0", 3, "128"),
        ("DOUBLE", "0.1", 0.1, "0.12345678901234567890123"),
        ("FLOAT", "0.5", 0.5, "16777217"),
        ("STRING", "'1'", "1", "1"),
        ("VARCHAR(2)", "'añ'", "añ", "'abc'"),
        ("DATE", "'2026-01-22'", date(2026, 1, 22), "'2026-01-22 10:00:00'"),
        ("DATE", "'2026-1-2'", date(2026, 1, 2), "'2026-02-30'"),
        ("DATE", "NULL", None, "TIMESTAMP '2026-01-22'"),
        ("TIMESTAMP", "'2026-01-22 10:00:00+01:00'", datetime(2026, 1, 22, 9, tzinfo=UTC), "'x'"),
        ("TIMESTAMP", "DATE '2026-01-22'", datetime(2026, 1, 22, tzinfo=UTC), "0"),
        ("TIMESTAMP_NTZ", "'2026-01-22T10:00'", datetime(2026, 1, 22, 10), "'2026-1-1 1:1:1Z'"),
        ("TIMESTAMP_NTZ", "'2026-01-22'", datetime(2026, 1, 22), "'2026-1-1 1:1:1.0000001'"),
        ("ARRAY<DOUBLE>", "array(0.1, NULL)", [0.1, None], "array('1')"),
        ("ARRAY<INT>", "array()", [], "array(1.5)"),
        ("MAP<STRING, DATE>", "map('a', '2026-01-22')", {"a": date(2026, 1, 22)}, "map('a', 1)"),
        ("STRUCT<a: INT, b: INT>", "struct(1, 2)", {"a": 1, "b": 2}, "struct(1, 2.5)"),
        ("STRUCT<a: INT, b: INT>", "struct(2 AS B)", {"a": None, "b": 2}, "struct('1' AS a)"),
    ],
)
def test_value_is_stored_exactly_or_not_at_all(lake, kind, written, stored, refused):
    lake.sql(f"CREATE TABLE t (id INT, v {kind}); INSERT INTO t VALUES (1, {written})")
    lake.sql(UPSERT.format(f"SELECT 2 AS id, {written} AS v"))
    with pytest.raises(lh.LakehouseError, match='column "v'):
        lake.sql(f"INSERT INTO t VALUES (3, {refused})")
    assert rows_of(lake, "t") == [(1, stored), (2, stored)]


def test_values_of_mixed_types_are_not_rounded_to_one(lake, table):
    lake.sql("INSERT OVERWRITE t VALUES (9007199254740993, NULL), (1e0, 2.0), (3, 4)")
    assert table.scan().collect().rows() == [(9007199254740993, None), (1, 2), (3, 4)]


def test_column_keeps_its_time_zone(lake):
    noon = datetime(2026, 1, 22, 12, tzinfo=ZoneInfo("Asia/Tokyo"))
    table = lake.create("t", pl.DataFrame({"id": [noon], "n": [0]}))
    lake.sql(UPSERT.format("SELECT TIMESTAMP '2026-01-22 03:00:00' AS id, 1 AS n"))
    lake.sql("UPDATE t SET id = id + INTERVAL 1 HOUR WHERE hour(id) = 3")
    assert table.scan().collect().equals(pl.DataFrame({"id": [noon.replace(hour=13)], "n": [1]}))


def test_insert_takes_columns_by_place_by_list_or_by_name(lake, table):
    lake.sql("INSERT OVERWRITE TABLE t (n, ID) VALUES (1, 10)")
    lake.sql("INSERT INTO t (id) (SELECT 11)")
    lake.sql("WITH c AS (SELECT 3 AS N, 12 AS id) INSERT INTO t BY NAME SELECT * FROM c")
    assert lake.sql("INSERT INTO t SELECT id + 10, n FROM t WHERE n > 0").row(0) == (2, 2, 5)
    assert rows_of(lake, "t") == [(10, 1), (11, None), (12, 3), (20, 1), (22, 3)]
    for rest, cause in {
        "VALUES (1)": "have 1 column",
        "VALUES (1, 2, 3)": "have 3 column",
        "VALUES (1, 2), (3)": "This row has 1",
        "(id, ID) VALUES (1, 2)": "twice",
    }.items():
        with pytest.raises(lh.LakehouseError, match=cause):
            lake.sql(f"INSERT INTO t {rest}")


@pytest.mark.parametrize("properties", ["", FEED])
def test_overwrite_replaces_only_what_it_names(lake, properties):
    lake.sql(f"CREATE TABLE t (p STRING, id INT) PARTITIONED BY (p) {properties}")
    lake.sql("INSERT INTO t VALUES ('a', 1), ('b', 2), ('b', 3), (NULL, 4)")
    lake.sql("INSERT OVERWRITE t PARTITION (p = 'a') VALUES (5)")
    lake.sql("INSERT INTO t REPLACE WHERE id % 2 = 0 VALUES ('b', 2), ('c', 6)")
    assert bag(by_delta_rs(lake.table("t"))) == bag([("a", 5), ("b", 2), ("b", 3), ("c", 6)])
    if properties:
        assert feed(lake.table("t")) == bag([(None, 4, "delete"), ("c", 6, "insert")])
    with pytest.raises(lh.LakehouseError, match="lies outside"):
        lake.sql("INSERT INTO t REPLACE WHERE p = 'a' VALUES ('a', 1), (NULL, 1)")
    assert lake.sql("TRUNCATE TABLE t").row(0) == (4, 4)


def test_update_reads_old_values_and_reaches_into_structs(lake):
    lake.sql("CREATE TABLE t AS SELECT 1 AS a, 2 AS b, struct(1 AS x, struct(1 AS z) AS y) AS s")
    lake.sql("UPDATE t AS u SET u.a = b, B = a, s.x = a + 10, u.s.y.z = 7")
    assert rows_of(lake, "t") == [(2, 1, {"x": 11, "y": {"z": 7}})]
    with pytest.raises(lh.LakehouseError, match="twice"):
        lake.sql("UPDATE t SET s.x = 1, s = NULL")


def test_expression_is_evaluated_only_on_the_rows_that_it_is_for(lake, table):
    lake.sql("UPDATE t SET n = 10 div (id - 1) WHERE id + 0 <> 1")
    lake.sql(
        "MERGE INTO t USING (VALUES (1, 'x'), (2, '5')) s(id, v) ON t.id = s.id "
        "WHEN MATCHED AND v = 'x' THEN DELETE WHEN MATCHED THEN UPDATE SET n = n + CAST(v AS INT)"
    )
    assert rows_of(lake, "t") == [(2, 15)]


def test_row_that_would_not_change_is_left_alone(lake, table):
    for statement in [
        "UPDATE t SET n = 0",
        "DELETE FROM t WHERE NULL",
        "INSERT INTO t SELECT * FROM t WHERE false",
        "INSERT OVERWRITE t SELECT * FROM t",
        UPSERT.format("SELECT * FROM t"),
        UPSERT.format("SELECT * FROM t WHERE false"),
    ]:
        assert lake.sql(statement)["version"].item() == 1
    found = lake.sql(UPSERT.format("SELECT * FROM VALUES (1, 0), (2, 5), (3, 6) v(id, n)"))
    assert found.row(0) == (2, 1, 0, 1, 2)
    changes = [(2, 0, "update_preimage"), (2, 5, "update_postimage"), (3, 6, "insert")]
    assert feed(table) == bag(changes)


def test_key_of_another_type_matches_only_an_equal_one(lake):
    lake.sql("CREATE TABLE t (id TINYINT, n INT); INSERT INTO t VALUES (1, 0), (2, 0), (NULL, 0)")
    lake.sql(
        "MERGE INTO t USING (VALUES (1.0, 1), (2.4, 2), (300, 3)) s(id, n) ON t.id <=> s.id "
        "WHEN MATCHED THEN UPDATE SET n = s.n"
    )
    assert rows_of(lake, "t") == [(1, 1), (2, 0), (None, 0)]


def test_two_source_rows_for_one_target_row_are_an_error(lake, table):
    merge = "MERGE INTO t USING (VALUES (2, 5), (2, 6)) s(id, n) ON t.id = s.id WHEN MATCHED"
    with pytest.raises(
        lh.LakehouseError, match="several source rows would change the row with id=2"
    ):
        lake.sql(f"{merge} THEN UPDATE SET *")
    lake.sql(f"{merge} AND s.n = 6 THEN UPDATE SET *")
    assert rows_of(lake, "t") == [(1, 0), (2, 6)]
    assert lake.sql(f"{merge} THEN DELETE")["num_deleted_rows"].item() == 1


@pytest.mark.parametrize(
    ("clauses", "cause"),
    [
        ("WHEN MATCHED THEN DELETE WHEN MATCHED THEN UPDATE SET *", "can never apply"),
        ("WHEN NOT MATCHED THEN INSERT (id) VALUES (t.id)", 'no column "t.id"'),
        ("WHEN NOT MATCHED BY SOURCE AND s.id = 1 THEN DELETE", 'no column "s.id"'),
        ("WHEN MATCHED THEN UPDATE SET *", 'needs the column "n"'),
        ("WHEN MATCHED THEN UPDATE SET n = id", "ambiguous"),
        ("WHEN MATCHED THEN UPDATE SET n = max(s.id)", "aggregate"),
        ("WHEN MATCHED THEN UPDATE SET n = row_number() OVER (ORDER BY s.id)", "window"),
        ("WHEN NOT MATCHED THEN INSERT (id, n) VALUES (1)", "2 column"),
    ],
)
def test_wrong_merge_is_refused_whatever_the_rows(lake, table, clauses, cause):
    with pytest.raises(lh.LakehouseError, match=cause):
        lake.sql(f"MERGE INTO t USING (SELECT 9 AS id) s ON t.id = s.id {clauses}")


def test_schema_evolves_only_when_asked(lake, table):
    merge = UPSERT.format("SELECT 1 AS ID, 5 AS n, 'x' AS coupon")
    lake.sql(merge)
    assert rows_of(lake, "t") == [(1, 5), (2, 0)]
    lake.sql(merge.replace("MERGE", "MERGE WITH SCHEMA EVOLUTION"))
    lake.sql("INSERT WITH SCHEMA EVOLUTION INTO t (id, s) VALUES (3, struct(1 AS a))")
    lake.sql(
        "MERGE WITH SCHEMA EVOLUTION INTO t USING (SELECT 3 AS id) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET t.s.b = 'new'"
    )
    expected = [(1, 5, "x", None), (2, 0, None, None), (3, None, None, {"a": 1, "b": "new"})]
    assert bag(by_delta_rs(table)) == bag(expected)
    assert table.version == 5


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET n = -1 WHERE id = 7",
        "DELETE FROM t WHERE id + 1 = 8",
        UPSERT.format("SELECT 7 AS id, -1 AS n"),
        (
            "MERGE INTO t USING (SELECT id FROM range(1000) WHERE id <> 7) s ON t.id = s.id "
            "WHEN NOT MATCHED BY SOURCE THEN UPDATE SET n = -1"
        ),
    ],
)
def test_with_deletion_vectors_no_untouched_row_is_rewritten(lake, statement):
    lake.sql(
        "CREATE TABLE t TBLPROPERTIES (delta.enableDeletionVectors = true) "
        f"AS SELECT id, id AS n FROM range(1000); {statement}"
    )
    table = lake.table("t")
    (first,) = actions(table, "add", 0)
    added = {add["path"]: add for add in actions(table, "add")}
    assert added.pop(first["path"])["deletionVector"]["cardinality"] == 1
    written = [row for path in added for row in pl.read_parquet(f"{table.uri}/{path}").rows()]
    assert written == ([] if "DELETE" in statement else [(7, -1)])


def test_rules_of_the_table_hold_for_every_statement(lake):
    lake.sql("CREATE TABLE t (id INT NOT NULL, n INT, CONSTRAINT small CHECK (n < 10))")
    lake.sql("INSERT INTO t VALUES (1, 1)")
    for statement, cause in {
        "INSERT INTO t (n) VALUES (1)": "NOT NULL",
        "UPDATE t SET id = NULL": "NOT NULL",
        "UPDATE t SET n = 10": 'constraint "small"',
        UPSERT.format("SELECT 2 AS id, 10 AS n"): 'constraint "small"',
        "ALTER TABLE t SET TBLPROPERTIES (delta.appendOnly = true); DELETE FROM t": "append-only",
    }.items():
        with pytest.raises(lh.LakehouseError, match=cause):
            lake.sql(statement)
    assert rows_of(lake, "t") == [(1, 1)]


@pytest.mark.parametrize(
    ("ours", "theirs", "rows"),
    [
        ("INSERT INTO t VALUES (3, 0)", "DELETE FROM t", [(3, 0)]),
        ("DELETE FROM t WHERE id = 1", "UPDATE t SET n = 5 WHERE id = 2", [(2, 5)]),
        ("DELETE FROM t WHERE id % 2 = 1", "UPDATE t SET n = 5 WHERE id = 2", [(2, 5)]),
        (UPSERT.format("SELECT 1 id, 7 n"), "DELETE FROM t WHERE id = 2", [(1, 7)]),
        ("UPDATE t SET n = 7", "OPTIMIZE t ZORDER BY (id)", [(1, 7), (2, 7)]),
        ("DELETE FROM t WHERE id = 1", "ALTER TABLE t ADD COLUMN x INT", [(2, 0, None)]),
        ("DELETE FROM t WHERE id = 1", "UPDATE t SET n = 5 WHERE id = 1", None),
        ("UPDATE t SET n = 1 WHERE id % 2 = 1", "INSERT INTO t VALUES (3, 0)", None),
        (UPSERT.format("SELECT 3 id, 7 n"), "INSERT INTO t VALUES (3, 0)", None),
        ("INSERT INTO t SELECT max(id) + 1, 0 FROM t", "INSERT INTO t VALUES (3, 0)", None),
        ("DELETE FROM t WHERE id = 2 AND 2 = (SELECT count(*) FROM t)", "TRUNCATE TABLE t", None),
        (UPSERT.format("SELECT 1 id, count(*) n FROM t"), "INSERT INTO t VALUES (9, 0)", None),
        ("INSERT OVERWRITE t VALUES (5, 5)", "INSERT INTO t VALUES (3, 0)", None),
    ],
)
def test_statement_conflicts_only_with_a_change_to_its_rows(
    lake, table, meanwhile, ours, theirs, rows
):
    meanwhile(theirs)
    if rows is None:
        with pytest.raises(lh.ConflictError, match="version 2"):
            lake.sql(ours)
        assert table.version == 2
    else:
        assert lake.sql(ours)["version"].item() == 3
        assert rows_of(lake, "t") == rows


def test_new_constraint_is_checked_against_rows_that_arrive_meanwhile(lake, table, meanwhile):
    meanwhile("INSERT INTO t VALUES (-1, 0)")
    with pytest.raises(lh.LakehouseError, match="breaks the constraint"):
        lake.sql("ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0)")


def test_merge_over_many_parts_matches_each_source_row_once(lake, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.delta.scan.scanning._BYTES_AT_ONCE", 1)
    monkeypatch.setattr("lakehouse_assets.sql.dml.merge_matching._LEAST_ROWS_AT_ONCE", 1)
    lake.sql("CREATE TABLE t PARTITIONED BY (n) AS SELECT id, id div 10 AS n FROM range(30)")
    source = "SELECT * FROM VALUES (5, -1), (25, -1), (99, -1) v(id, n)"
    lake.sql(UPSERT.format(source) + " WHEN NOT MATCHED BY SOURCE AND id <> 15 THEN DELETE")
    assert bag(lake.table("t").scan()) == bag([(5, -1), (15, 1), (25, -1), (99, -1)])
