import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.tables import actions, land, rows_of


def comments(lake, table):
    fields = DeltaTable(lake.table(table).uri).schema().fields
    return {it.name: it.metadata["comment"] for it in fields if "comment" in it.metadata}


def pipeline(text, factor=1):
    options = {"descriptions": {"N": text} if text else {}}
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}), **options)
    rows = lh.silver(raw, name="rows", write=lh.Upsert("id"), **options)(
        lambda raw: raw.select("id", "n")
    )
    return lh.gold(rows, name="total", **options)(
        lambda rows: rows.select(pl.col("n").sum() * factor)
    )


TABLES = ("bronze.raw", "silver.rows", "gold.total")


@pytest.fixture
def built(lake, tmp_path):
    land(tmp_path, "1.csv", "id,n\n1,5\n")
    lake.refresh(pipeline("Cups."))
    return lake


def test_descriptions_are_the_columns_comments_from_the_first_commit(built):
    assert [comments(built, it) for it in TABLES] == [{"n": "Cups."}] * 3
    built.refresh(pipeline("Cups."))
    assert [built.table(it).version for it in TABLES] == [0, 0, 0]


def test_a_new_description_writes_no_rows_and_the_tables_go_on_incrementally(built, tmp_path):
    reworded = pipeline("It's «mugs».")
    assert {it.mode for it in built.refresh(reworded).values()} == {"skip"}
    for table in TABLES:
        assert comments(built, table) == {"n": "It's «mugs»."}
        assert not actions(built.table(table), "add")
    land(tmp_path, "2.csv", "id,n\n1,6\n2,1\n")
    reports = built.refresh(reworded, strategy="incremental")
    assert {it.mode for it in reports.values()} == {"incremental"}
    assert rows_of(built, "gold.total") == [(7,)]


def test_comments_survive_a_rebuild_with_another_type(built):
    assert built.refresh(pipeline("Cups.", 0.5))["gold.total"].mode == "rebuild"
    assert comments(built, "gold.total") == {"n": "Cups."}


def test_a_dropped_description_goes_and_a_comment_from_sql_stays(built):
    built.sql("ALTER TABLE silver.rows ALTER COLUMN id COMMENT 'The key.'")
    built.refresh(pipeline(None))
    assert [comments(built, it) for it in TABLES] == [{}, {"id": "The key."}, {}]


def test_a_column_that_comes_later_is_warned_of_until_it_comes(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv"), descriptions={"late": "Added in May."})
    land(tmp_path, "1.csv", "id\n1\n")
    assert 'names "late"' in lake.refresh(raw)["bronze.raw"].warnings[0]
    land(tmp_path, "2.csv", "id\n2\n")
    land(tmp_path, "3.csv", "id,late\n3,x\n")
    assert not lake.refresh(raw)["bronze.raw"].warnings
    assert comments(lake, "bronze.raw") == {"late": "Added in May."}


def test_a_dotted_name_describes_a_field_of_a_struct(lake):
    lake.create("crm.people", pl.DataFrame({"home": [{"city": "Oslo"}]}))
    described = {"home.city": "Where they live."}
    people = lh.gold(lh.external("crm.people"), name="t", descriptions=described)(lambda it: it)
    lake.refresh(people)
    [home] = DeltaTable(lake.table("gold.t").uri).schema().fields
    assert home.type.fields[0].metadata == {"comment": "Where they live."}


@pytest.mark.parametrize("wrong", ["text", {"a": 1}, {"a": "x", "A": "y"}])
def test_wrong_descriptions_are_refused(wrong):
    with pytest.raises(lh.LakehouseError, match=r"bronze\.raw: descriptions"):
        lh.bronze("raw", lh.Files("*.csv"), descriptions=wrong)
