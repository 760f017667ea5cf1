"""A stored condition lets in exactly the rows for which a query finds it true."""

import datetime as dt
import json
import random
import subprocess
import sys
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from tests.maintenance.looking import commit_by_hand
from tests.tables import actions, rows_of

NAN = float("nan")
NOON = dt.datetime(2026, 1, 31, 12, tzinfo=dt.UTC)
COLUMNS = {
    "n": (pl.Int32, [0, 1, -1, 2, 7, -7, 2**31 - 1, None]),
    "d": (pl.Float64, [1.005, 1.0, 2.5, -0.5, 0.0, 3.9, NAN, None]),
    "f": (pl.Float32, [0.1, 0.05, 1.0, NAN, None]),
    "m": (pl.Decimal(10, 2), [Decimal("0.10"), Decimal("1.00"), Decimal("-2.50"), None]),
    "s": (pl.String, ["", "a_b", "ab", " 7", "3.9", "ß", "it's", "2026-01-31", None]),
    "t": (pl.Datetime("us", "Asia/Seoul"), [NOON, NOON + dt.timedelta(hours=4), None]),
    "xs": (pl.List(pl.Int64), [[1, 2], [2, None], [], None]),
    "p": (pl.Struct({"a": pl.Int64}), [{"a": 1}, {"a": 0}, {"a": None}, None]),
}
CONDITIONS = [
    "round(d, 2) <= 1.00",
    "CAST(d AS INT) = 3 OR d < 1",
    "xs[0] = 1",
    "day(from_utc_timestamp(t, 'Asia/Seoul')) = 31",
    *(
        pytest.param(condition, marks=pytest.mark.slow)
        for condition in (
            "d > 2",
            "f <= 0.1",
            "7 / n > 3",
            "n + 1 > 1",
            "n div 2 = -3 OR n % 2 = 0",
            "n | 2 & 4 = 1",
            "m / 3 = 0.333333",
            "try_cast(s AS INT) = 7",
            "s > 5",
            "s LIKE '%\\_%' OR s = \"it's\"",
            "upper(s) = 'SS' OR concat(s, n) <> '0'",
            "s RLIKE '^a.?b$'",
            "greatest(n, d) >= 1",
            "date_format(t, 'HH') = '12'",
            "months_between(t, DATE '2025-12-31') = 1 AND n > 0",
            "size(filter(xs, x -> x > 1)) = 1",
            "n NOT IN (1, 2) AND p.a > 0",
            "typeof(n) = 'int' AND n <=> NULL",
        )
    ),
]


def outcome(work, *arguments):
    try:
        return work(*arguments)
    except lh.LakehouseError as error:
        return False if "breaks the constraint" in str(error) else "error"


@pytest.mark.parametrize("condition", CONDITIONS)
def test_constraint_takes_the_rows_that_a_query_selects(lake, condition):
    rng = random.Random(condition)
    rows = pl.DataFrame(
        pl.Series(name, rng.sample((values * 6)[:18], 18), dtype)
        for name, (dtype, values) in COLUMNS.items()
    )
    lake.create("given", rows.with_row_index("id"), partition_by=["id"])
    table = lake.create("checked", rows.schema)
    lake.sql(f"ALTER TABLE checked ADD CONSTRAINT rule CHECK ({condition})")

    def selected(number):
        return bool(lake.sql(f"SELECT {condition} FROM given WHERE id = {number}").item())

    expected = [outcome(selected, number) for number in range(rows.height)]
    assert [outcome(lambda n: table.append(rows[n]) > 0, n) for n in range(18)] == expected
    assert True in expected
    assert set(expected) != {True}


SMALL = {"delta.constraints.small": "round(d, 2) <= 1.00"}
FINE, LARGE = (pl.DataFrame({"id": [1], "d": [d]}) for d in (1.004, 1.005))


def refreshed(lake, **options):
    lake.create("source", LARGE)
    lake.refresh(lh.gold(lh.external("source"), name="g", properties=SMALL, **options)(lambda a: a))


WRITES = {
    "append": lambda lake: lake.table("t").append(LARGE),
    "overwrite": lambda lake: lake.table("t").overwrite(LARGE),
    "upsert": lambda lake: lake.table("t").upsert(LARGE, ["id"]),
    "update": lambda lake: lake.table("t").update(pl.lit(True), {"d": 1.005}),
    "create": lambda lake: lake.create("u", LARGE, properties=SMALL),
    "INSERT": lambda lake: lake.sql("INSERT INTO t VALUES (2, 1.005e0)"),
    "UPDATE": lambda lake: lake.sql("UPDATE t SET d = 1.005e0"),
    "MERGE": lambda lake: lake.sql(
        "MERGE INTO t USING (SELECT 1 id, 1.005e0 d) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET *"
    ),
    "ADD CONSTRAINT": lambda lake: lake.sql(
        "CREATE TABLE u AS SELECT 1.005e0 AS d; "
        "ALTER TABLE u ADD CONSTRAINT small CHECK (round(d, 2) <= 1.00)"
    ),
    "view": refreshed,
    "streaming": lambda lake: refreshed(lake, write=lh.Upsert(["id"])),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_every_write_rounds_a_double_as_spark_does(lake, write):
    lake.create("t", FINE, properties=SMALL)
    with pytest.raises(lh.LakehouseError, match='breaks the constraint "small"'):
        write(lake)
    assert rows_of(lake, "t") == FINE.rows()


def with_invariant(lake, condition):
    table = lake.create("t", FINE)
    (metadata,) = actions(table, "metaData")
    schema = json.loads(metadata["schemaString"])
    invariant = json.dumps({"expression": {"expression": condition}})
    schema["fields"][1]["metadata"]["delta.invariants"] = invariant
    commit_by_hand(table, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    return table


def test_invariant_has_the_same_meaning(lake):
    table = with_invariant(lake, "round(d, 2) <= 1.00")
    table.append(FINE)
    with pytest.raises(lh.LakehouseError, match="breaks the constraint"):
        table.append(LARGE)


def test_invariant_that_cannot_be_checked_goes_with_the_tables_definition(lake):
    table = with_invariant(lake, "sinh(d) > 0")
    with pytest.raises(lh.LakehouseError, match=r"sinh\(\) is not supported.*CREATE OR REPLACE"):
        table.append(LARGE)
    lake.sql("CREATE OR REPLACE TABLE t AS SELECT * FROM t")
    table.append(LARGE)
    assert rows_of(lake, "t") == FINE.rows() + LARGE.rows()


@pytest.mark.parametrize(
    "condition", ["ends_with(s, 'b')", "strpos(s, 'b') = 2", "array_length(xs) > 1", "s <> 'it''s'"]
)
def test_constraint_that_delta_rs_stored_holds(lake, tmp_path, condition):
    rows = pl.DataFrame({"s": ["ab", "it's"], "xs": [[1, 2], [1]]})
    write_deltalake(tmp_path / "t", rows[0])
    DeltaTable(tmp_path / "t").alter.add_constraint({"rule": condition})
    lake.table(tmp_path / "t").append(rows[0])
    with pytest.raises(lh.LakehouseError, match='breaks the constraint "rule"'):
        lake.table(tmp_path / "t").append(rows[1])


def test_constraint_that_cannot_be_checked_can_be_dropped_and_written_anew(lake):
    table = lake.create("t", FINE)
    DeltaTable(table.uri).alter.add_constraint({"rule": "CAST(d AS INT) > 0"})
    with pytest.raises(lh.LakehouseError, match=r'"rule".*cannot be checked.*DROP CONSTRAINT'):
        table.append(LARGE)
    lake.sql("ALTER TABLE t DROP CONSTRAINT rule")
    lake.sql("ALTER TABLE t ADD CONSTRAINT rule CHECK (CAST(d AS INT) > 0)")
    table.append(LARGE)
    assert rows_of(lake, "t") == FINE.rows() + LARGE.rows()


@pytest.mark.slow
def test_only_a_write_under_a_constraint_loads_the_sql_engine(tmp_path):
    script = f"""
import sys, polars as pl, lakehouse_assets as lh
lake, rows = lh.Lakehouse({str(tmp_path)!r}), pl.DataFrame({{"d": [1.0]}})
for name, properties in ("plain", {{}}), ("checked", {SMALL!r}):
    lake.create(name, rows, properties=properties).append(rows)
    print(*(it in sys.modules for it in ("duckdb", "sqlglot", "lakehouse_assets.sql")))
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.splitlines() == ["False False False", "True True False"]
