"""A header that was renamed does not reach the tables below as null."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.bronze.retyping import Deliveries, raw

slow = pytest.mark.slow
OLD, NEW = "id,region\n1,east\n", "id,area\n1,west\n"


@pytest.fixture
def at(lake, tmp_path):
    return Deliveries(lake, tmp_path / "landing")


def silver(*columns, schema=None):
    declare = lh.silver(raw(schema), name="t", write=lh.Upsert(["id"]))
    return declare(lambda rows: rows.select("id", *columns))


@pytest.mark.parametrize("schema", [None, pytest.param({"region": pl.String}, marks=slow)])
def test_table_stops_until_it_reads_both_columns(at, schema):
    at.load(silver("region", schema=schema), OLD)
    message = at.refusal(silver("region", schema=schema), NEW)
    assert all(it in message for it in ("silver.t", "2.csv", 'pl.coalesce("region", "area")'))
    assert at.rows("silver.t", "region") == [("east",)]
    at.load(silver(pl.coalesce("region", "area"), schema=schema))
    assert at.rows("silver.t", "region") == [("west",)]


@slow
def test_declaring_the_new_column_says_that_it_is_another(at):
    assert '{"area": pl.String}' in at.refusal(silver("region"), OLD, NEW)
    at.load(silver("region", schema={"area": pl.String}))
    assert at.rows("silver.t", "region") == [(None,)]


@slow
def test_view_and_parquet_are_held_to_the_same(at):
    view = lh.gold(raw(), name="total")(lambda rows: rows.select(pl.sum("amount")))
    files = pl.DataFrame({"amount": [1]}), pl.DataFrame({"amt": [2]})
    assert 'lacks "amount" and brings "amt"' in at.refusal(view, *files)


@slow
@pytest.mark.parametrize(
    ("columns", "files", "ending"),
    [
        ([], [OLD, NEW], "csv"),
        (["area"], [OLD, NEW], "csv"),
        (["region"], [OLD, "id,region,area\n2,,west\n"], "csv"),
        (["region"], [OLD, "id,area\n2,\n"], "csv"),
        (["region"], [OLD, "id\n2\n", "id,area\n3,west\n"], "csv"),
        (["region"], ['{"id":1,"region":"east"}', '{"id":2,"area":"west"}'], "jsonl"),
        ([pl.coalesce("region", "area")], [OLD, NEW, OLD, "id,area,zip\n1,a,5\n"], "csv"),
    ],
)
def test_what_is_no_rename_or_is_not_read_stops_nothing(at, columns, files, ending):
    assert at.load(silver(*columns), *files, ending=ending).mode == "rebuild"


@slow
def test_second_rename_stops_the_table_again(at):
    table = silver(pl.coalesce("region", "area"))
    at.load(table, OLD, NEW)
    assert 'lacks "area" and brings "zone"' in at.refusal(table, "id,zone\n1,north\n")


@slow
def test_each_of_two_renamed_columns_must_be_read(at):
    table = silver(pl.coalesce("a", "x"), "b")
    assert 'brings "y"' in at.refusal(table, "id,a,b\n1,1,1\n", "id,x,y\n1,2,2\n")
