"""The shop on other releases of Polars 2, whose plans we may not be able to read."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SHOP = """
import sys
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from lakehouse_assets.shop import gold, silver
from lakehouse_assets.shop.delivery import deliver
from tests.shop.answers import assert_gold_equals_duckdb, assert_silver_equals_duckdb

folder = Path(sys.argv[1])
assert Path(pl.__file__).is_relative_to(folder)
lake = lh.Lakehouse(folder / "lake", folder / "landing")
for _ in range(3):
    deliver(folder / "landing", days=1, scale=0.3)
    reports = lake.refresh(silver, gold, strategy="incremental")
    assert_gold_equals_duckdb(lake, folder / "landing")
assert_silver_equals_duckdb(lake, folder / "landing")
assert reports["silver.orders"].mode == "incremental"
for report in reports.values():
    assert report.mode != "rebuild" or f"Polars {pl.__version__}" in report.reason, report.reason
assert {report.mode for report in lake.refresh(silver, gold).values()} == {"skip"}
"""


# The first is older than pyproject.toml allows, and has another plan format.
@pytest.mark.slow
@pytest.mark.parametrize("release", ["==2.0.0", "<3"], ids=["oldest", "newest"])
def test_the_shop_is_right_and_says_why_it_rebuilds(tmp_path, release):
    packages = tmp_path / "packages"
    install = ["-m", "pip", "install", "--quiet", "--target", packages, f"polars{release}"]
    environment = os.environ | {"PYTHONPATH": f"{packages}{os.pathsep}{Path(__file__).parents[2]}"}
    for arguments in (install, ["-c", SHOP, tmp_path]):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
