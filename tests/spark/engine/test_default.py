"""A program that names no cluster, in a process of its own."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
CHECKS = """
import os, sys

def shout(text):
    return "".join(map(str.upper, text))

def shout_all(texts):
    return texts.str.to_uppercase()

@lh.gold(orders, engine="spark")
def loud(rows):
    region = pl.col("region")
    return rows.select(
        one=region.map_elements(shout, pl.String),
        all=region.map_batches(shout_all, pl.String, is_elementwise=True),
    )

reports = lake.refresh(revenue, loud)
assert "on Spark" in reports["gold.revenue"].reason
assert sorted(lake.table(revenue).scan().collect().rows()) == [("north", 12), ("south", 3)]
assert set(lake.table(loud).scan().collect().rows()) == {("NORTH",) * 2, ("SOUTH",) * 2}

idle = {"spark.master": "local-cluster[0,1,1024]", "spark.lakehouse.waitSeconds": 1}
try:
    lh.Lakehouse("lake", spark=idle).refresh(revenue, reset=revenue)
except lh.RefreshError as error:
    print(str(error).partition(". ")[0])
assert "dagster" not in sys.modules
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("No process is left.")
"""


@pytest.mark.server
def test_the_manuals_example_starts_spark_here_and_ends_it(tmp_path):
    if not (find_spec("pyspark") and shutil.which("java")):
        pytest.skip("pyspark or Java is not installed")
    page = (ROOT / "docs/guides/spark.md").read_text()
    local, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "program.py").write_text("\n".join([local, CHECKS, *others]))
    done = subprocess.run(
        [sys.executable, "program.py"],
        cwd=tmp_path,
        env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        "gold.revenue: local-cluster[0,1,1024] gave no executor within 1 s",
        "No process is left.",
    ]
