"""dbt itself compiles and builds the project in `jaffle`, over the jaffle shop's data."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lakehouse_assets as lh

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
PYTHON = ROOT / "build/dbt/bin/python"
TABLES = [
    "main.raw_customers",
    "main.payment_methods",
    "main_staging.stg_customers",
    "main_staging.orders",
    "main.orders",
    "main.customers",
    "main.daily_fees",
]
BUILD = """
import sys, duckdb
from dbt.cli.main import dbtRunner

def execute(*statements):
    with duckdb.connect("warehouse.duckdb") as warehouse:
        warehouse.execute(";".join(statements))

execute(
    "CREATE SCHEMA IF NOT EXISTS raw",
    "CREATE OR REPLACE TABLE raw.raw_orders AS FROM '../landing/raw_orders*.csv'",
)
command, *tables = sys.argv[1:]
assert dbtRunner().invoke([*command.split(), "--no-version-check"]).success
execute(*(
    f"COPY (SELECT * FROM {it}) TO '{it}.parquet'; COPY (DESCRIBE {it}) TO '{it}.csv'"
    for it in tables
))
"""


@pytest.fixture
def dbt(corpus, tmp_path):
    if not PYTHON.exists():
        pytest.skip("dbt is not in build/. Run `make parts`.")
    project, data = tmp_path / "jaffle", corpus / "jaffle_shop"
    shutil.copytree(Path(__file__).parent / "jaffle", project)
    shutil.copyfile(data / "raw_customers.csv", project / "seeds/raw_customers.csv")
    (tmp_path / "landing").mkdir()
    for name in ("raw_orders.csv", "raw_payments.csv"):
        shutil.copyfile(data / name, tmp_path / "landing" / name)

    def run(command):
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        done = subprocess.run(
            [PYTHON, "-c", BUILD, command, *TABLES],
            cwd=project,
            env=environment | {"DO_NOT_TRACK": "1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def assert_tables_are_dbts(lake, project):
    for name in TABLES:
        theirs = pl.read_parquet(project / f"{name}.parquet")
        # Parquet has no HUGEINT, and nor has Delta.
        types = pl.read_csv(project / f"{name}.csv").filter(column_type="HUGEINT")
        theirs = theirs.cast(dict.fromkeys(types["column_name"], pl.Decimal(38, 0)))
        assert theirs.height > 0
        ours = lake.table(name).scan().collect()
        assert_frame_equal(ours, theirs, check_row_order=False, rel_tol=1e-12)


def test_a_project_gives_dbts_tables_and_follows_new_orders(dbt, lake, tmp_path, monkeypatch):
    project = tmp_path / "jaffle"
    monkeypatch.chdir(tmp_path)
    guide = (ROOT / "docs/guides" / "sql-models.md").read_text()
    (example,) = (it for it in re.findall("(?s)```python\n(.*?)```", guide) if "dbt_models" in it)

    def declared():
        exec(example, names := {"lh": lh, "pl": pl})
        return names["project"]

    dbt("build")
    models = declared()
    assert sorted(it.name for it in models) == sorted(TABLES)
    reports = lake.refresh(models)
    results = json.loads((project / "target/run_results.json").read_text())["results"]
    tests = [it for it in results if it["unique_id"].startswith("test.")]
    checks = [it for name in TABLES for it in reports[name].checks.values()]
    assert len(checks) == len(tests) == 5
    assert sum(it.passed for it in checks) == sum(it["status"] == "pass" for it in tests) < 5
    assert reports["main.customers"].checks["unique_customers_customer_id"].action == "fail"
    assert_tables_are_dbts(lake, project)
    assert models["main.customers"].description == "What each customer has bought."
    described = lake.sql("DESCRIBE main.customers").row(0)
    assert described == ("customer_id", "int", "The shop's own number.")

    (tmp_path / "landing/raw_orders_2.csv").write_text(
        "id,user_id,order_date,status\n100,1,2018-04-10,placed\n101,101,2018-04-11,placed\n"
    )
    (tmp_path / "landing/raw_payments_2.csv").write_text(
        "id,order_id,payment_method,amount\n114,100,coupon,250\n115,101,gift_card,1999\n"
    )
    with (project / "seeds/raw_customers.csv").open("a") as seed:
        seed.write("101,Ada,L.\n")
    dbt("build")
    reports = lake.refresh(models, strategy="incremental")
    assert_tables_are_dbts(lake, project)
    assert {name: (reports[name].mode, reports[name].rows_added) for name in TABLES[2:]} == {
        "main_staging.stg_customers": ("incremental", 1),
        "main_staging.orders": ("incremental", 2),
        "main.orders": ("incremental", 2),
        "main.customers": ("incremental", 2),
        "main.daily_fees": ("incremental", 2),
    }

    # That second build was an incremental run of dbt's.
    with pytest.raises(
        lh.LakehouseError, match=r"daily_fees\.sql .*\{\{ this \}\}.*--full-refresh"
    ):
        declared()
    dbt("compile --full-refresh")
    assert {it.mode for it in lake.refresh(declared()).values()} == {"skip"}
