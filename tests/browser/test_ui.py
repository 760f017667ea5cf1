import sys
from decimal import Decimal
from pathlib import Path

import pytest
from playwright.sync_api import expect

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from lakehouse_assets.errors import TableNotFoundError
from lakehouse_assets.shop import gold
from lakehouse_assets.shop.delivery import deliver
from tests.assets.deployment import rows
from tests.shop.answers import assert_gold_equals_duckdb

pytestmark = pytest.mark.browser

CHECKOUT = Path(__file__).parents[2]


def version(lake, table):
    try:
        return lake.table(table).version
    except TableNotFoundError:
        return None


def test_under_make_ui_the_shop_is_shown_materialised_and_kept_current(
    page, serve, eventually, tmp_path
):
    landing = tmp_path / ".lakehouse/landing"
    lake = lh.Lakehouse(tmp_path / ".lakehouse/tables", landing)
    # The real target, in a scratch folder, with the environment that runs these tests.
    make = ["make", "-f", CHECKOUT / "Makefile", f"VENV={sys.prefix}", "READY=", "PORT={port}"]
    address = serve(*make, "ui")

    def gold_is_current():
        return {report.mode for report in lake.plan(gold).values()} == {"skip"}

    page.goto(f"{address}/asset-groups")
    for layer in ("landing", "bronze", "silver", "gold"):
        expect(page.get_by_text(layer, exact=True).first).to_be_visible()
    page.keyboard.press("Alt+e")  # Expands the groups.
    for table in ("raw_orders", "orders_quarantine", "sales", "daily_revenue"):
        expect(page.get_by_text(table, exact=True).first).to_be_visible()
    eventually(gold_is_current)
    page.screenshot(path=tmp_path / "lineage.png")

    with page.expect_response(lambda it: "op=LaunchPipelineExecution" in it.url) as launch:
        page.get_by_role("button", name="Materialize all").click()
    run = launch.value.json()["data"]["launchPipelineExecution"]["run"]
    page.goto(f"{address}/runs/{run['id']}")
    expect(page.get_by_text("Success", exact=True).first).to_be_visible()
    page.screenshot(path=tmp_path / "run.png")

    before = version(lake, "gold.daily_revenue")
    deliver(landing)
    eventually(gold_is_current)
    assert version(lake, "gold.daily_revenue") > before
    assert_gold_equals_duckdb(lake, landing)

    page.goto(f"{address}/assets/gold/daily_revenue")
    expect(page.get_by_text("rows_added").first).to_be_visible()
    for shown in ("silver.sales.amount", "change row(s) in silver.sales", "Open gold.py"):
        expect(page.get_by_text(shown).first).to_be_visible()
    page.screenshot(path=tmp_path / "asset.png")

    page.goto(f"{address}/assets/gold/best_sellers")
    for shown in ("GROUP BY category, product", "silver.sales.amount", "Open best_sellers.sql"):
        expect(page.get_by_text(shown).first).to_be_visible()
    page.screenshot(path=tmp_path / "model.png")

    page.goto(f"{address}/assets/silver/orders?view=checks&checkDetail=quantity_is_positive")
    for shown in ("has_an_id", "lakehouse_health", "go to the quarantine table", "to_see_rows"):
        expect(page.get_by_text(shown).first).to_be_visible()
    page.screenshot(path=tmp_path / "rule.png")

    page.goto(f"{address}/assets/gold/daily_revenue?view=checks&checkDetail=lakehouse_verify")
    with page.expect_response(lambda it: "op=LaunchPipelineExecution" in it.url) as launch:
        page.get_by_text("Execute", exact=True).click()
    run = launch.value.json()["data"]["launchPipelineExecution"]["run"]
    page.goto(f"{address}/runs/{run['id']}")
    expect(page.get_by_text("Success", exact=True).first).to_be_visible()
    page.goto(f"{address}/assets/gold/daily_revenue?view=checks&checkDetail=lakehouse_verify")
    expect(page.get_by_text("differing_rows").first).to_be_visible()
    page.screenshot(path=tmp_path / "verify.png")


def test_dev_serves_a_new_project(page, serve, eventually, tmp_path):
    main(["init", str(tmp_path), "--landing", ".lakehouse/landing"], standalone_mode=False)
    markup = "<b>x</b>**y**"
    traced = "@lh.gold(revenue)\ndef odd(rows):\n"
    traced += "    return rows.with_columns(pl.lit(M).alias(M + '`'))\n"
    traced += "@lh.gold(odd)\ndef odder(rows):\n    return rows.select(cell=M + '`')\n"
    with (tmp_path / "pipeline.py").open("a") as pipeline:
        pipeline.write(
            f"M = {markup!r}\n{traced}defs = lh.build_definitions(odder, show_values=True)\n"
        )
    address = serve(sys.executable, "-m", "lakehouse_assets.cli", "dev", "--port", "{port}")
    lake = lh.Lakehouse(tmp_path / ".lakehouse/tables")

    eventually(lambda: version(lake, "gold.odder") is not None)

    assert rows(lake, "gold.revenue")[0] == ("north", 2, Decimal("37.25"))
    page.goto(f"{address}/assets/gold/revenue")
    expect(page.get_by_text("Orders and revenue for each region.").first).to_be_visible()
    page.goto(f"{address}/assets/gold/odder")
    expect(page.get_by_text(f"gold.odd.{markup}`", exact=True)).to_be_visible()
    page.goto(f"{address}/assets/gold/odder?view=events")
    expect(page.get_by_text(markup, exact=True).first).to_be_visible()
