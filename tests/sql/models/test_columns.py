import polars as pl
import polars.selectors as cs
import pytest

import lakehouse_assets as lh
from tests.tables import land, rows_of


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT region,\n  amont FROM orders", r'"amont".*mean "amount".*line 2, column 3'),
        ("SELECT o.nope FROM orders o JOIN raw_orders r ON o.order_id = r.other", '"o.nope"'),
        ("WITH a AS (SELECT coupon FROM raw_orders) SELECT copon FROM a", '"copon"'),
        ("SELECT amount FROM staged", r'"amount" in staged'),
        ("SELECT nope(amount) FROM orders", r"nope\(\)"),
    ],
)
def test_an_unknown_name_is_reported_before_any_table_exists(folder, orders, text, message):
    files = {"gold/a.sql": text, "silver/staged.sql": "SELECT order_id, coupon FROM raw_orders"}
    with pytest.raises(lh.LakehouseError, match=rf"(?s)a\.sql: .*{message}"):
        lh.sql_models(folder(files), orders)


@pytest.mark.parametrize(
    "function",
    [
        lambda raw: raw.with_columns(one=1),
        lambda raw: raw.select(cs.starts_with("x_")),
        lambda raw: raw.select(it for it in raw.collect_schema() if "code" in it),
        lambda raw: raw.select("code").rename(lambda name: f"x_{name}"),
        lambda raw: raw.select(cs.string().name.prefix("x_")),
        lambda raw: raw.collect().select("x_code"),
    ],
)
@pytest.mark.slow
def test_a_column_that_only_the_files_bring_is_not_refused(lake, tmp_path, folder, function):
    land(tmp_path, "1.csv", "id,code,x_code\n1,a,a\n")
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}))
    passed = lh.silver(raw, name="passed")(function)
    models = lh.sql_models(folder({"gold/a.sql": "SELECT upper(X_CODE) AS c FROM passed"}), passed)
    lake.refresh(models)
    assert rows_of(lake, "gold.a") == [("A",)]


def test_a_field_of_an_undeclared_struct_is_not_refused(lake, folder):
    lake.create("crm.people", pl.DataFrame({"home": [{"city": "Oslo"}]}))
    files = {"gold/a.sql": "SELECT home.city, p.home.city AS again FROM people p"}
    lake.refresh(lh.sql_models(folder(files), lh.external("crm.people")))
    assert rows_of(lake, "gold.a") == [("Oslo", "Oslo")]


def test_a_stored_table_settles_its_columns(lake, tmp_path, folder):
    def load(text):
        models = lh.sql_models(folder({"gold/a.sql": text}), lh.external("crm.people"))
        lh.build_definitions(models, storage=lh.Storage(root=tmp_path / "lake"))
        return models

    wrong, place = "SELECT id,\n  nmae FROM people", r'(?s)a\.sql: .*"nmae".*line 2, column 3'
    models = load(wrong)
    lake.create("crm.people", pl.DataFrame({"id": [1], "name": ["Ann"]}))
    with pytest.raises(lh.RefreshError, match=place):
        lake.refresh(models)
    lake.refresh(load("SELECT name FROM people"))
    with pytest.raises(lh.LakehouseError, match=place):
        load(wrong)

    # Its owner takes the column away: that model fails, and the definitions still load.
    lake.sql("CREATE OR REPLACE TABLE crm.people AS SELECT 1 AS id")
    models = load("SELECT name FROM people")
    with pytest.raises(lh.RefreshError, match='no column "name"'):
        lake.refresh(models)


def test_a_struct_of_all_columns_may_have_more_fields(folder):
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}))
    files = {"gold/a.sql": "SELECT struct(*) AS s FROM raw", "gold/b.sql": "SELECT s.name FROM a"}
    assert "gold.b" in lh.sql_models(folder(files), raw)
