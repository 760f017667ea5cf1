"""`lakehouse diff`, and the explorer's page of it."""

import json

import polars as pl
import pytest
from click.testing import CliRunner

from lakehouse_assets.cli.main import main
from tests.explorer.conftest import chromium, explore, visit  # noqa: F401

MARKUP = '"><img src=x onerror=alert(1)></td><script>alert(2)</script>'
PIPELINE = """
import polars as pl
import lakehouse_assets as lh

@lh.gold(lh.external("source.rows"), keys="id")
def prices(rows):
    return rows{}
"""
CHANGE = f".with_columns(pl.col('price').clip(0, 15), pl.col('id').alias({MARKUP!r}))"


@pytest.fixture
def run(lake, tmp_path, explore):  # noqa: F811
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output if status else result.stdout

    rows = {"id": range(1, 13), "price": [10.0, 20.0] * 6, "note": [MARKUP, "\x1b[2J", None] * 4}
    lake.create("source.rows", pl.DataFrame(rows))
    (tmp_path / "before.py").write_text(PIPELINE.format(""))
    (tmp_path / "pipeline.py").write_text(PIPELINE.format(CHANGE))
    invoke("run", "-f", "before.py")
    invoke("run", "--branch", "cheaper")
    lake.create("source.later", pl.DataFrame({"n": [1]}))
    return invoke


def test_rows_that_only_came_change_no_column(lake, run):
    lake.branch("cheaper").sql("INSERT INTO source.rows VALUES (13, 1.0, 'new')")
    lines = run("diff", "source.rows", "--branch", "cheaper").splitlines()
    assert lines[0] == "source.rows: 1 row(s) added, 0 removed"
    assert lines[1].split()[0] == "_difference"


def test_the_command_prints_counts_columns_and_a_sample(lake, run):
    lines = run("diff", "--branch", "cheaper").splitlines()
    assert lines[:3] == [
        "gold.prices: 12 row(s) added, 12 removed",
        f"  column {MARKUP}: added",
        "  column price: other values in 6 row(s)",
    ]
    assert [it.split()[:4] for it in lines[7:9]] == [
        ["removed", "2", "20.0", r"\x1b[2J"],
        ["added", "2", "15.0", r"\x1b[2J"],
    ]
    assert "  ... and 4 more" in lines
    assert "source.later: only in the original, 0 row(s) added, 1 removed" in lines
    assert lines[-1] == "source.rows: no difference"

    [record] = json.loads(run("diff", "prices", "--branch", "cheaper", "--format", "json"))
    assert (record["added"], record["sample"][0]["_difference"]) == (12, "removed")
    assert "--branch" in run("diff", status=1)
    for command in (["diff"], ["explore", "--diff"]):
        assert "cheaper" in run(*command, "--branch", "chepaer", status=1)
    assert lake.branches() == ["cheaper"]


@pytest.mark.browser
def test_the_page_shows_markup_as_text_and_fits_a_phone(run, visit):  # noqa: F811
    page = visit("--diff", "--branch", "cheaper", viewport={"width": 390, "height": 800})
    card = page.locator(".card").first
    assert card.locator("dt").all_inner_texts() == [MARKUP, "price"]
    assert card.locator("tbody tr").first.locator("td").last.inner_text() == MARKUP
    assert card.locator("tbody tr").nth(3).locator(".differs").all_inner_texts() == ["2", "15.0"]
    assert page.locator("img, script").count() == 0
    assert page.locator("html").bounding_box()["width"] == 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
