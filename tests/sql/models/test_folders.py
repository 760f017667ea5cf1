import json
import re
import sys
import types
from pathlib import Path

import dagster as dg
import polars as pl
import pytest
from click.testing import CliRunner

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from tests.tables import land, rows_of

HEADER = "order_id,revision,region,amount\n"
ORDERS = HEADER + "1,1,north,5.00\n2,1,north,7.00\n3,1,south,2.00\n"
REVENUE = "SELECT region, sum(amount) AS amount\nFROM orders\nGROUP BY region\n"


@pytest.fixture(autouse=True)
def _landed(tmp_path):
    land(tmp_path, "orders/1.csv", ORDERS)


def modes(reports):
    return {name: it.mode for name, it in reports.items()}


@pytest.mark.slow
def test_models_and_functions_read_each_other_incrementally(lake, tmp_path, folder, orders):
    files = {
        "staging/large.sql": "SELECT * FROM silver.orders WHERE amount > 3",
        "gold/revenue.sql": "SELECT region, sum(twice) AS twice FROM doubled GROUP BY ALL",
    }

    @lh.silver(lh.external("staging.large"))
    def doubled(large):
        return large.select("region", twice=pl.col("amount") * 2)

    models = lh.sql_models(folder(files), orders, doubled)

    @lh.gold(models["gold.revenue"])
    def total(revenue):
        return revenue.select(pl.col("twice").sum())

    assert modes(lake.plan(models, total)) == modes(lake.refresh(models, total))
    land(tmp_path, "orders/2.csv", HEADER + "1,2,south,6.00\n")
    reports = lake.refresh(total, strategy="incremental")
    assert set(modes(reports).values()) == {"incremental"}
    assert rows_of(lake, "gold.revenue") == [("north", 14), ("south", 12)]
    assert rows_of(lake, total) == [(26,)]
    assert "2 row(s) equal" in lake.verify(models)["gold.revenue"]


def test_comments_and_spacing_rebuild_nothing_and_logic_does(lake, folder, orders):
    def loaded(text):
        models = lh.sql_models(folder({"gold/revenue.sql": text}), orders)
        specs = lh.build_definitions(models).resolve_all_asset_specs()
        (spec,) = (it for it in specs if it.key == dg.AssetKey(["gold", "revenue"]))
        return lake.refresh(models)["gold.revenue"].mode, spec.code_version

    _, version = loaded(REVENUE)
    spaced = "-- All.\n/* Really. */ SELECT region ,sum( amount ) AS amount -- net\n FROM  orders"
    assert loaded(spaced + " GROUP\n  BY region;") == ("skip", version)
    mode, other = loaded(REVENUE.replace("sum", "max"))
    assert (mode, other == version) == ("rebuild", False)
    assert rows_of(lake, "gold.revenue") == [("north", 7), ("south", 2)]


NOTED = "-- Sales,\n-- in €.\nSELECT region, 'a\nb;' AS note FROM orders WHERE order_id = 3\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gold/noted.sql", NOTED.encode("utf-8-sig")),
        ("gold/noted.sql", NOTED.replace("\n", "\r\n").encode("utf-16")),
        ("gold/noted.sql", NOTED.replace("\n", "\r") + ";\r\r-- The end."),
        ("Gold/NOTED.SQL", NOTED.replace("FROM orders", "FROM Main.SILVER.`Orders`")),
        ("gold/noted.sql", "/*\n * Sales,\n * in €.\n */" + NOTED[NOTED.index("SELECT") :]),
    ],
    ids=["bom", "utf-16", "semicolon", "upper case", "block comment"],
)
def test_a_file_as_people_save_it_gives_the_same_model(folder, orders, name, content):
    strays = ["README.md", "gold/._noted.sql", "gold/noted.sql~", "_old/x/y.sql", "gold/.#a.sql"]
    (model,) = lh.sql_models(folder({name: content, **dict.fromkeys(strays, b"\xff")}), orders)
    assert (model.name, model.inputs) == ("gold.noted", (orders,))
    assert model.description == "Sales,\nin €."
    rows = pl.DataFrame({"order_id": [3], "region": ["south"]})
    assert model(rows).collect().rows() == [("south", "a\nb;")]


def test_a_bare_name_is_a_with_query_then_another_table(folder, orders):
    files = {
        "gold/orders.sql": "WITH orders AS (SELECT * FROM orders) SELECT * FROM orders",
        "marts/own.sql": "WITH own AS (SELECT 1 AS n) SELECT n FROM own, bronze.raw_orders",
    }
    models = lh.sql_models(folder(files), orders)
    assert models["GOLD.Orders"].inputs == (orders,)
    assert models["own"].inputs == orders.inputs
    assert (len(models), "marts.own" in models, "marts.none" in models) == (2, True, False)
    with pytest.raises(KeyError, match=r"no model .*gold\.orders, marts\.own"):
        models["gold.order"]


def test_a_model_may_read_no_table(lake, folder):
    rates = "SELECT * FROM VALUES ('eur', 1), ('usd', {}) AS t(code, rate)"
    for rate, mode in ((2, "rebuild"), (2, "skip"), (3, "rebuild")):
        models = lh.sql_models(folder({"ref/rates.sql": rates.format(rate)}))
        assert modes(lake.plan(models)) == modes(lake.refresh(models)) == {"ref.rates": mode}
    lake.refresh(models, reset="ref.rates")
    assert rows_of(lake, "ref.rates") == [("eur", 1), ("usd", 3)]
    assert "equal" in lake.verify(models)["ref.rates"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"gold/a.sql": "SELECT *\nFROM ordres"},
            r'a\.sql: .*"ordres".*"orders".*line 2, column 6',
        ),
        ({"gold/a.sql": "SELECT * FROM gold.orders"}, r'"silver\.orders".*line 1, column 15'),
        ({"gold/a.sql": "SELECT 1 FROM a.silver.orders, b.silver.orders"}, "one catalog"),
        ({"gold/a.sql": "SELECT * FROM a"}, r"circle.*gold\.a -> gold\.a"),
        (
            {"gold/a.sql": "SELECT * FROM b", "gold/b.sql": "\nSELECT * FROM gold.a"},
            r"circle(?=.*a\.sql: At line 1, column 15)(?=.*b\.sql: At line 2, column 15)",
        ),
        (
            {"gold/orders.sql": "SELECT 1 AS n", "gold/a.sql": "SELECT * FROM orders"},
            r"could be gold\.orders or silver\.orders",
        ),
        ({"gold/a.sql": "SELECT region,\n FROM orders"}, r"a\.sql: Syntax error.*line 2"),
        ({"gold/a.sql": "SELECT 1; SELECT 2"}, r"a\.sql.*line 1"),
        ({"gold/a.sql": "-- To do."}, r"a\.sql"),
        ({"gold/a.sql": "DROP TABLE orders"}, r"a\.sql"),
        ({"gold/a.sql": "SELECT * FROM {{ ref('b') }}"}, r"a\.sql.*lh\.dbt_models"),
        ({"gold/a.sql": "SELECT 1\n-- é".encode("cp1252")}, r"a\.sql, line 2: it is not UTF-8"),
        ({"a.sql": "SELECT 1"}, r"a\.sql names no table"),
        ({"gold/a copy.sql": "SELECT 1"}, r"a copy\.sql names no table"),
        ({"gold/a.sql": "SELECT 1", "gold/A.sql": "SELECT 2"}, r"both gold\.a"),
        ({"silver/orders.sql": "SELECT 1"}, r"silver\.orders, and so is a dataset"),
        ({"README.md": ""}, "has no models"),
    ],
)
def test_a_wrong_folder_is_refused_as_it_loads(folder, orders, files, message):
    with pytest.raises(lh.LakehouseError, match=f"(?s){message}"):
        lh.sql_models(folder(files), orders)


def test_a_circle_through_a_function_is_refused(folder):
    back = lh.silver(lh.external("gold.a"), name="back")(lambda rows: rows)
    with pytest.raises(lh.LakehouseError, match=r"(?s)circle.*silver\.back.*a\.sql: At line 1"):
        lh.sql_models(folder({"gold/a.sql": "SELECT * FROM back"}), back)


def test_the_command_finds_the_models_beside_its_pipeline(tmp_path, folder, orders, monkeypatch):
    folder({"gold/revenue.sql": REVENUE})
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "declared", types.SimpleNamespace(orders=orders))
    (pipeline := tmp_path / "with_models.py").write_text(
        "import lakehouse_assets as lh, declared\nmodels = lh.sql_models('models', declared.orders)"
    )
    places = ["-f", pipeline, "--root", tmp_path / "lake", "--landing", tmp_path / "landing"]
    done = CliRunner().invoke(main, ["run", "revenue", "--format", "json", *map(str, places)])
    assert json.loads(done.stdout)[-1]["rows"] == 2


@pytest.mark.slow
def test_an_asset_has_its_sql_and_its_columns_lineage(tmp_path, folder, orders):
    text = "-- By region.\nSELECT region, sum(amount) AS amount -- ```\nFROM orders GROUP BY ALL"
    storage = lh.Storage(root=tmp_path / "lake", landing=tmp_path / "landing")
    models = lh.sql_models(folder({"marts/revenue.sql": text}), orders)
    defs, key = lh.build_definitions(models, storage=storage), dg.AssetKey(["marts", "revenue"])
    spec = defs.resolve_assets_def(key).get_asset_spec(key)
    assert spec.description == f"By region.\n\n````sql\n{text}\n````"
    assert (spec.group_name, spec.kinds) == ("marts", {"sql", "deltalake"})
    result = defs.resolve_job_def("lakehouse_refresh").execute_in_process()
    (made,) = result.asset_materializations_for_node("marts__revenue")
    lineage = made.metadata["dagster/column_lineage"].value.deps_by_column
    assert {k: [it.column_name for it in v] for k, v in lineage.items()} == {
        "region": ["region"],
        "amount": ["amount"],
    }


@pytest.mark.parametrize("page", ["README.md", "docs/guides/sql-models.md"])
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    """An example that starts with a comment of its path is a file. Others have their own tests."""
    monkeypatch.chdir(tmp_path)
    lake, module = lh.Lakehouse("lake", "landing"), types.ModuleType("example")
    text = (Path(__file__).parents[3] / page).read_text()
    for language, code in re.findall(r"```(python|sql)\n(.*?)```", text, re.DOTALL):
        if path := re.match(r"-- (models/\S+)\n", code):
            Path(path[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(path[1]).write_text(code[path.end() :])
        elif "dbt_models" not in code and "lh.Postgres" not in code:
            lake.sql(code) if language == "sql" else exec(code, vars(module))
    lake.refresh(module)
    assert rows_of(lake, "gold.revenue") == [("north", 12), ("south", 2)]
    assert rows_of(lake, "gold.largest_orders") == [("north", 2, 7), ("south", 3, 2)]
