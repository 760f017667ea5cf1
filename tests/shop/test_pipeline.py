import json
import os
import shutil
import subprocess
import sys

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.shop import gold, models, silver
from lakehouse_assets.shop.delivery import deliver
from tests.shop.answers import (
    assert_gold_equals_duckdb,
    assert_models_equal_duckdb,
    assert_silver_equals_duckdb,
)


@pytest.mark.slow
def test_gold_equals_duckdb_day_after_day(lake, tmp_path):
    for days in (1, 1, 1, 5):
        deliver(tmp_path / "landing", days=days, scale=0.3)
        reports = lake.refresh(silver, gold, models, strategy="incremental")
        assert_gold_equals_duckdb(lake, tmp_path / "landing")
        assert_models_equal_duckdb(lake, tmp_path / "landing")

    assert_silver_equals_duckdb(lake, tmp_path / "landing")
    assert {report.mode for report in reports.values()} == {"incremental"}
    assert lake.table("gold.daily_revenue").scan().collect_schema()["revenue"] == pl.Decimal(38, 2)


@pytest.mark.slow
def test_the_demonstration_adds_a_day_and_outlives_its_instance(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("LAKEHOUSE_")}

    def python(module, *arguments):
        command = [sys.executable, "-m", f"lakehouse_assets.{module}", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    first = python("cli.demo", "run")
    assert "days 1 to 14" in first.stderr
    assert first.stdout.count("gold.daily_revenue") >= 2
    shutil.rmtree(tmp_path / ".lakehouse/dagster")

    assert "day 16" in python("cli.demo", "run").stderr

    lake = lh.Lakehouse(tmp_path / ".lakehouse/tables")
    assert_gold_equals_duckdb(lake, tmp_path / ".lakehouse/landing")
    landed = pl.read_csv(tmp_path / ".lakehouse/landing/orders/*.csv")
    assert lake.table("bronze.raw_orders").scan().collect().height == landed.height
    commits = set(tmp_path.glob(".lakehouse/tables/*/*/_delta_log/*"))
    reports = json.loads(python("cli", "run", "--format", "json").stdout)
    assert {report["mode"] for report in reports} == {"skip"}
    assert set(tmp_path.glob(".lakehouse/tables/*/*/_delta_log/*")) == commits
