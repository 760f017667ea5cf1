import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from tests.tables import actions, bag, by_delta_rs

PARIS = pl.Datetime("us", "Europe/Paris")
NOON = datetime(2026, 1, 1, 12, 0, 0, 123456)
TEXT_MAP = pl.Map(pl.String, pl.Int64)

STORED = [
    (pl.Series([255], dtype=pl.UInt8), pl.Int16),
    (pl.Series([2**32 - 1], dtype=pl.UInt32), pl.Int64),
    (pl.Series([2**63 - 1], dtype=pl.UInt64), pl.Int64),
    (pl.Series([10**30], dtype=pl.Int128), pl.Decimal(38, 0)),
    (pl.Series([1.5], dtype=pl.Float16), pl.Float32),
    (pl.Series([float("nan"), float("inf"), 1.0]), pl.Float64),
    (pl.Series([Decimal("1234567890123456789012.123456")], dtype=pl.Decimal(38, 6)), None),
    (pl.Series(["a"], dtype=pl.Categorical), pl.String),
    (pl.Series(["b"], dtype=pl.Enum(["a", "b"])), pl.String),
    (pl.Series(["é" * 200, "\U0010ffff" * 70]), None),
    (pl.Series([b"\x00\xff"]), None),
    (pl.Series([date(1, 1, 1), date(9999, 12, 31)]), None),
    (pl.Series([NOON, datetime(9999, 12, 31, 23, 59, 59, 999999)]), None),
    (pl.Series([NOON], dtype=pl.Datetime("ns")), pl.Datetime("us")),
    (pl.Series([NOON], dtype=pl.Datetime("ms", "UTC")), pl.Datetime("us", "UTC")),
    (pl.Series([NOON], dtype=PARIS), None),
    (pl.Series([[NOON]], dtype=pl.List(PARIS)), None),
    (pl.Series([{"at": NOON}], dtype=pl.Struct({"at": PARIS})), None),
    (pl.Series([[1, 2]], dtype=pl.Array(pl.UInt8, 2)), pl.List(pl.Int16)),
    (pl.Series([{"a": 1}, {}], dtype=TEXT_MAP), None),
]


@pytest.mark.parametrize(("values", "dtype"), STORED, ids=[str(each.dtype) for each, _ in STORED])
def test_value_is_stored_exactly_in_the_nearest_type(lake, values, dtype):
    rows = values.extend_constant(None, 1).to_frame("x").with_row_index("id")
    table = lake.create("t", rows, properties={"delta.enableDeletionVectors": "true"})
    stored = table.scan().sort("id").collect()
    assert stored.schema == {"id": pl.Int64, "x": dtype or values.dtype}
    assert bag(stored) == bag(rows)
    assert bag(by_delta_rs(table)) == bag(rows)
    assert table.upsert(rows, keys=["id"]) == 0
    if not values.dtype.is_nested():
        for row in stored.drop_nulls().iter_slices(1):
            assert table.scan().filter(x=pl.lit(row["x"]).first()).collect().height == 1


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (pl.Series([1, 2], dtype=pl.Datetime("ns")), r'dt\.truncate\("1us"\)'),
        (pl.Series([[1]], dtype=pl.List(pl.Datetime("ns"))), "truncate"),
        (pl.Series([2**63], dtype=pl.UInt64), r"Decimal\(20, 0\)"),
        (pl.Series([None]), "cast"),
        (pl.Series([time(1)]), "cast"),
        (pl.Series([timedelta(1)]), "total_microseconds"),
    ],
)
def test_type_that_delta_lacks_is_refused_with_the_cast_to_use(lake, values, advice):
    with pytest.raises(lh.LakehouseError, match=f'default.t: column "x".*{advice}'):
        lake.create("t", values.to_frame("x"))
    with pytest.raises(lh.LakehouseError, match="no Delta table"):
        lake.table("t")


WRITES = {
    "append": lambda table, rows: table.append(rows),
    "overwrite": lambda table, rows: table.overwrite(rows),
    "upsert": lambda table, rows: table.upsert(rows, keys=["id"]),
    "update": lambda table, rows: table.update(pl.lit(True), set={"x": pl.lit(rows["x"]).first()}),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (pl.Int64, date(2025, 1, 1)),
        (pl.Int64, "007"),
        (pl.Int64, 3.9),
        (pl.Int64, True),
        (pl.Float32, 1e300),
        (pl.Float64, 2**53 + 1),
        (pl.Decimal(10, 2), Decimal("1.005")),
        (pl.String, 7),
        (pl.Datetime("us", "UTC"), NOON),
        (pl.List(pl.Int8), [300]),
        (pl.Struct({"a": pl.Int64}), {"a": 1, "b": 2}),
    ],
    ids=str,
)
def test_value_that_does_not_fit_is_refused_on_every_path(lake, write, dtype, value):
    table = lake.create("t", pl.DataFrame({"id": [1], "x": [None]}, {"id": pl.Int64, "x": dtype}))
    with pytest.raises(lh.LakehouseError, match=r'default\.t: column "x'):
        write(table, pl.DataFrame({"id": [1], "x": [value]}))
    assert table.version == 0


@pytest.mark.parametrize("columns", [["_change_type"], ["a", "A"], ["^a$"]])
def test_column_names_that_would_break_readers_are_refused(lake, columns):
    with pytest.raises(lh.LakehouseError, match="Rename"):
        lake.create("t", dict.fromkeys(columns, pl.Int64))


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_merge_schema_adds_columns_and_nested_fields(lake, tmp_path, mapping):
    first = pl.DataFrame({"id": [1], "who": [{"name": "a"}], "items": [[{"sku": 1}]]})
    schema = pa.Table.from_pylist(first.to_dicts()).schema
    DeltaTable.create(tmp_path / "t", schema, configuration={"delta.columnMapping.mode": mapping})
    table = lake.table(tmp_path / "t")
    table.append(first)
    wider = pl.DataFrame(
        {"at": [NOON], "id": [2], "who": [{"age": 3, "name": "b"}], "items": [[{"sku": 2, "n": 5}]]}
    )
    table.append(wider, merge_schema=True)
    table.append(first.with_columns(id=3))
    expected = [
        (1, {"name": "a", "age": None}, [{"sku": 1, "n": None}], None),
        (2, {"name": "b", "age": 3}, [{"sku": 2, "n": 5}], NOON),
        (3, {"name": "a", "age": None}, [{"sku": 1, "n": None}], None),
    ]
    assert bag(table.scan()) == bag(by_delta_rs(table)) == bag(expected)
    table.delete(pl.col("id") == 1)
    assert bag(table.scan()) == bag(by_delta_rs(table)) == bag(expected[1:])


@pytest.mark.parametrize(
    "value",
    [True, 7, Decimal("1.50"), date(2026, 1, 2), NOON, "a/b%2F+ é" * 40],
    ids=lambda v: str(v)[:9],
)
def test_partition_values_come_back_as_they_were(lake, value):
    rows = pl.DataFrame({"part": [value, None], "id": [1, 2]})
    table = lake.create("t", rows, partition_by=["part"])
    assert bag(table.scan()) == bag(by_delta_rs(table).select("part", "id")) == bag(rows)


def test_other_writers_statistics_never_hide_a_row(lake, tmp_path):
    big = Decimal("12345678901234567890.123")
    rows = pl.DataFrame({"x": [1.0, float("nan")], "at": [NOON, NOON], "d": [big, big]})
    write_deltalake(tmp_path / "t", rows)
    table = lake.table(tmp_path / "t")
    for where in (
        pl.col("x") > 5,
        pl.col("at") >= NOON,
        pl.col("d") == big,
        pl.col("x") == float("nan"),
    ):
        assert table.scan().filter(where).collect().height == rows.filter(where).height > 0


def test_our_statistics_hide_no_row_from_delta_rs(lake):
    table = lake.create("t", pl.DataFrame({"x": [1.0, float("nan")], "at": [NOON, NOON]}))
    bounds = json.loads(actions(table, "add")[0]["stats"])["maxValues"]
    assert bounds == {"at": "2026-01-01T12:00:00.123456"}


def test_not_null_holds_on_our_writes(lake, tmp_path):
    inner = pa.struct([pa.field("a", pa.int64(), nullable=False)])
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False), pa.field("s", inner)])
    write_deltalake(tmp_path / "t", pa.table({"id": [1], "s": [{"a": 1}]}, schema))
    table = lake.table(tmp_path / "t")
    with pytest.raises(lh.LakehouseError, match='"id" is NOT NULL'):
        table.update(pl.lit(True), set={"id": None})
    with pytest.raises(lh.LakehouseError, match=r'"s\.a" is NOT NULL'):
        table.append(pl.DataFrame({"id": [2], "s": [{"a": None}]}))
    table.append(pl.DataFrame({"id": [2]}))
    assert bag(by_delta_rs(table)) == bag([(1, {"a": 1}), (2, None)])


def test_check_constraints_hold_in_either_dialect(lake, tmp_path):
    rows = pl.DataFrame({"My Col": [1], "status": ["new"]})
    spark = {"delta.constraints.known": "`my col` / 2 < 2.6 AND STATUS IN (\"new\", 'paid')"}
    ours = lake.create("t", rows, properties=spark)
    write_deltalake(tmp_path / "t", rows)
    DeltaTable(tmp_path / "t").alter.add_constraint({"known": '"My Col" < 6'})
    for table in (ours, lake.table(tmp_path / "t")):
        table.append(rows.with_columns(pl.col("My Col") + 4))
        for value in (6, None):
            with pytest.raises(lh.LakehouseError, match='breaks the constraint "known"'):
                table.update(pl.lit(True), set={"My Col": value})
    with pytest.raises(lh.LakehouseError, match="cannot be checked"):
        lake.create("u", rows, properties={"delta.constraints.odd": "nothing > 0"})


def test_append_only_holds_on_our_writes(lake):
    rows = pl.DataFrame({"id": [1], "x": [1]})
    table = lake.create("t", rows, properties={"delta.appendOnly": "true"})
    table.upsert(rows.with_columns(id=2), keys=["id"])
    for name in ("overwrite", "upsert", "update"):
        with pytest.raises(lh.LakehouseError, match="append-only"):
            WRITES[name](table, rows.with_columns(x=5))
    assert table.version == 1


@pytest.mark.parametrize(
    ("given", "stored"), [("30 days", "interval 30 days"), ("INTERVAL 2 WEEKS", "interval 2 weeks")]
)
def test_retention_is_spelled_as_delta_rs_reads_it(lake, given, stored):
    table = lake.create("t", {"id": pl.Int64}, properties={"delta.logRetentionDuration": given})
    assert DeltaTable(table.uri).metadata().configuration["delta.logRetentionDuration"] == stored
    with pytest.raises(lh.LakehouseError, match="one amount and unit"):
        lake.create(
            "u", {"id": pl.Int64}, properties={"delta.logRetentionDuration": "1 day 12 hours"}
        )
