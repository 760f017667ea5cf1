"""A run of Dagster's default executor, whose step starts Spark in a process of its own."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import polars as pl
import pytest

from tests.tables import rows_of

PIPELINE = """
import polars as pl
import lakehouse_assets as lh

@lh.gold(lh.external("source.numbers"), engine="spark")
def totals(numbers):
    return numbers.group_by(rest=pl.col("n") % 2).agg(pl.col("n").sum())

java = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
spark = lh.Spark(master="local[1]", settings={"spark.driver.extraJavaOptions": java})
defs = lh.build_definitions(totals, storage=lh.Storage(root="lake"), spark=spark)
"""


@pytest.mark.server
def test_a_step_rebuilds_on_spark(lake, tmp_path):
    if not (find_spec("pyspark") and shutil.which("java")):
        pytest.skip("pyspark or Java is not installed")
    lake.create("source.numbers", pl.DataFrame({"n": [1, 2, 3]}))
    (tmp_path / "pipeline.py").write_text(PIPELINE)
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    job = ("job", "execute", "-f", "pipeline.py", "-j", "lakehouse_refresh")
    done = subprocess.run(
        [sys.executable, "-m", "dagster", *job],
        cwd=tmp_path,
        env=os.environ | {"DAGSTER_HOME": str(tmp_path), "SPARK_LOCAL_IP": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert "gold.totals: rebuild. This is its first build. It runs on Spark." in done.stderr
    assert rows_of(lake, "gold.totals") == [(0, 2), (1, 4)]
