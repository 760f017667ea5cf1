"""Columns that a streaming table's input gains, under wildcards and selectors."""

import uuid

import polars as pl
import polars.selectors as cs
import pytest

import lakehouse_assets as lh
from tests.tables import bag, land, rows_of

SOURCE = lh.external("s.a")
FIRST = pl.DataFrame({"id": [1], "a": [5], "s": [{"x": 1}]})
WIDER = pl.DataFrame({"id": [2], "a": [6], "s": [{"x": 2}], "b": [7]})
DEEPER = pl.DataFrame({"id": [2], "a": [6], "s": [{"x": 2, "y": 3}]})
ANY_NULL = pl.any_horizontal(pl.all().is_null())
slow = pytest.mark.slow


def table(function=lambda rows: rows, write=None, name="t", source=SOURCE, **options):
    return lh.silver(source, name=name, write=write or lh.Append(), **options)(function)


def widened(lake, declared, later):
    source = lake.create(SOURCE.name, FIRST)
    lake.refresh(declared)
    source.append(later, merge_schema=True)
    return source


@pytest.mark.parametrize(
    ("options", "later"),
    [
        pytest.param({"function": lambda t: t.drop_nulls().select("id")}, WIDER, id="filter"),
        *(
            pytest.param(options, later, id=name, marks=slow)
            for name, options, later in [
                ("fill", {"function": lambda t: t.fill_null(0)}, WIDER),
                ("unpivot", {"function": lambda t: t.drop("s").unpivot(index="id")}, WIDER),
                ("list", {"function": lambda t: t.select(n=pl.concat_list(cs.integer()))}, WIDER),
                (
                    "python",
                    {"function": lambda t: t.select(n=pl.col("a") + len(t.collect_schema()))},
                    WIDER,
                ),
                ("delete_when", {"write": lh.Upsert("id", delete_when=ANY_NULL)}, WIDER),
                ("drop rule", {"expect": lh.drop("full", ~ANY_NULL)}, WIDER),
                ("quarantine", {"expect": lh.quarantine("full", ~ANY_NULL)}, WIDER),
                ("unnest", {"function": lambda t: t.unnest("s").drop_nulls()}, DEEPER),
                (
                    "json",
                    {"function": lambda t: t.select(pl.col("s").struct.json_encode())},
                    DEEPER,
                ),
            ]
        ),
    ],
)
def test_table_stops_if_its_rows_would_now_come_out_otherwise(lake, options, later):
    declared = table(**options)
    widened(lake, declared, later)
    with pytest.raises(
        lh.RefreshError, match=r'silver\.t: the columns of s\.a .*"(b|s\.y)".*reset'
    ):
        lake.refresh(declared)
    lake.refresh(declared, at_once := table(name="u", **options), reset=[declared])
    assert rows_of(lake, declared) == rows_of(lake, at_once)


@slow
@pytest.mark.parametrize(
    ("options", "later"),
    [
        ({}, WIDER),
        ({"write": lh.Scd2("id", sequence_by="a")}, DEEPER),
        ({"function": lambda t: t.with_columns(cs.integer() * 2)}, WIDER),
        ({"function": lambda t: t.select(n=pl.sum_horizontal(cs.integer()))}, WIDER),
        (
            {"function": lambda t: t.unnest("s").remove(pl.all_horizontal(pl.all().is_null()))},
            DEEPER,
        ),
        ({"expect": lh.warn("full", ~ANY_NULL)}, WIDER),
        ({"source": lh.changes(SOURCE), "function": lambda t: t.drop("^_.*$")}, WIDER),
    ],
)
def test_table_carries_on_if_they_would_not(lake, options, later):
    declared = table(**options)
    widened(lake, declared, later)
    reports = lake.refresh(declared, at_once := table(name="u", **options))
    assert reports["silver.t"].mode == "incremental"
    assert not any("function" in warning for warning in reports["silver.t"].warnings)
    assert bag(lake.table(declared).scan()) == bag(lake.table(at_once).scan())


@slow
def test_value_that_differs_at_each_call_is_no_reason_to_stop(lake):
    token = pl.col("id").map_elements(lambda _: uuid.uuid4().hex, pl.String)
    declared = table(lambda rows: rows.with_columns(token=token))
    widened(lake, declared, WIDER)
    assert lake.refresh(declared)["silver.t"].rows == 2


@slow
def test_naming_the_columns_lets_it_carry_on(lake):
    widened(lake, table(lambda rows: rows.drop_nulls()), WIDER)
    lake.refresh(table(lambda rows: rows.drop_nulls(["id", "a"])))
    assert [row[0] for row in rows_of(lake, "silver.t")] == [1, 2]


@slow
def test_one_old_row_among_many_is_found(lake):
    declared = table(lambda rows: rows.filter(pl.sum_horizontal(pl.all().is_null()) < 2))
    source = lake.create(SOURCE.name, pl.DataFrame({"a": [*range(3000), None]}))
    lake.refresh(declared)
    lake.sql("ALTER TABLE s.a ADD COLUMN b INT")
    with pytest.raises(lh.RefreshError, match="a wildcard or a selector"):
        lake.refresh(declared)
    assert source.scan().collect().height == lake.table(declared).scan().collect().height


@slow
def test_rows_that_bronze_no_longer_holds_are_allowed_for(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv"))
    declared = table(lambda rows: rows.drop("_rescued").drop_nulls().select("id"), source=raw)
    land(tmp_path, "1.csv", "id,a\n1,x\n")
    lake.refresh(declared)
    lake.table(raw).delete(pl.lit(True))
    land(tmp_path, "2.csv", "id,a,b\n2,x,y\n")
    with pytest.raises(lh.RefreshError, match="a wildcard or a selector"):
        lake.refresh(declared)


@slow
def test_column_that_comes_with_no_row_is_handed_on_once(lake):
    lake.create(SOURCE.name, FIRST)
    lake.refresh(table())
    lake.sql("ALTER TABLE s.a ADD COLUMN b INT")
    assert [lake.refresh(table())["silver.t"].mode for _ in range(2)] == ["incremental", "skip"]
    assert rows_of(lake, "silver.t") == [(1, 5, {"x": 1}, None)]
