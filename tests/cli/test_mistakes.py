"""What a newcomer gets wrong, and is told."""

from pathlib import Path

import pytest

from lakehouse_assets.shop.delivery import deliver


def edit(old, new):
    text = Path("pipeline.py").read_text()
    assert old in text
    Path("pipeline.py").write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("order/*.csv", "landing/ has 'customers/', 'orders/'."),
        ("orders/*.CSV", "orders/ has '001.csv'."),
    ],
)
def test_pattern_that_takes_nothing_says_what_is_there(lakehouse, project, pattern, said):
    edit("orders/*.csv", pattern)
    assert said in lakehouse("plan").stdout


def test_shop_does_not_run_in_a_project_of_ones_own(lakehouse, project, monkeypatch):
    monkeypatch.chdir(project / ".lakehouse")
    assert f"Run this in {project}" in lakehouse("run", status=1).stderr
    monkeypatch.chdir(project)
    Path("pipeline.py").rename("lake.py")
    assert "Pass -f lake.py" in lakehouse("run", status=1).stderr
    assert not Path(".lakehouse/tables").exists()


@pytest.mark.slow
def test_shop_that_is_built_needs_no_landed_files_beside_a_project(lakehouse, project):
    Path("pipeline.py").rename("lake.py")
    deliver("delivered", scale=0.02)
    lakehouse("run", "--root", "shop", "--landing", "delivered")
    assert "gold.daily_revenue" in lakehouse("verify", "--root", "shop").stdout


def test_forgotten_return_is_named(lakehouse, project):
    edit("return (", "(")
    assert "gold.revenue: its function returned nothing" in lakehouse("run", status=1).stderr


def test_unknown_command_lists_the_commands(lakehouse):
    assert "init, run, plan" in lakehouse("refresh", status=2).stderr


def test_renamed_column_and_renamed_table_are_named(lakehouse, project):
    lakehouse("run")
    Path(".lakehouse/landing/customers/002.csv").write_text("customer_id,name,area\n9,Al,west\n")
    assert 'lacks "region" and brings "area"' in lakehouse("run", status=1).stderr
    Path(".lakehouse/landing/customers/002.csv").unlink()
    edit('"raw_customers"', '"raw_people"')
    said = "was bronze.raw_customers, and is now bronze.raw_people"
    assert said in lakehouse("run", status=1).stderr


def test_time_beyond_pythons_years_is_printed(lakehouse, project):
    row = "9,1,1.00,0001-01-01T00:00:00+05:00,i"
    Path(".lakehouse/landing/orders/002.csv").write_text(
        f"order_id,customer_id,amount,updated_at,op\n{row}\n"
    )
    lakehouse("run")
    shown = lakehouse("sql", "SELECT updated_at FROM silver.orders WHERE order_id = 9").stdout
    assert "0000-12-31 19:00:00" in shown


def test_changed_keys_are_named(lakehouse, project):
    lakehouse("run")
    edit('keys=["customer_id"]', 'keys=["name"]')
    assert "changed: keys from ['customer_id'] to ['name']." in lakehouse("run", status=1).stderr


def test_bronze_column_is_retyped_as_the_manual_says(lakehouse, project):
    lakehouse("run")
    edit("pl.Decimal(10, 2)", "pl.Float64")
    assert "--reset silver.orders" in lakehouse("run", status=1).stderr
    lakehouse("run", "--reset", "orders")
    assert "double" in lakehouse("sql", "DESCRIBE gold.revenue").stdout.lower()
