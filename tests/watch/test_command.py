"""`lakehouse run --watch`, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import lakehouse_assets as lh
from tests.tables import land

pytestmark = pytest.mark.slow

WITHOUT_DAGSTER = """
import sys
sys.modules["dagster"] = None
from lakehouse_assets.cli.main import main
main()
"""
STUCK = """
import time
import lakehouse_assets as lh

raw = lh.bronze("raw", lh.Files("*.csv"))

@lh.gold(raw)
def stuck(raw):
    print("in the function", flush=True)
    time.sleep(600)
"""


@contextmanager
def watching(folder, *arguments):
    command = [sys.executable, "-c", WITHOUT_DAGSTER, "run", "--watch", *arguments]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("LAKEHOUSE_")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_new_project_is_watched_without_dagster_until_ctrl_c(tmp_path):
    subprocess.run([sys.executable, "-m", "lakehouse_assets.cli", "init", tmp_path], check=True)
    with watching(tmp_path, "--format", "json") as process:
        records = map(json.loads, process.stdout)
        assert next(it for it in records if it["table"] == "gold.revenue")["mode"] == "rebuild"
        land(tmp_path / ".lakehouse", "customers/002.csv", "customer_id,name,region\n1,Al,Moon\n")
        next(it for it in records if it["table"] == "gold.revenue")
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read().splitlines()[-1]) == (0, "Stopped.")
    revenue = lh.Lakehouse(tmp_path / ".lakehouse/tables").table("gold.revenue").scan().collect()
    assert "Moon" in revenue["region"]


def test_options_that_only_dagster_uses_do_not_import_it(tmp_path):
    (tmp_path / "pipeline.py").write_text(
        "import lakehouse_assets as lh\n"
        "defs = lh.build_definitions(lh.bronze('raw', lh.Files('*.csv')), name='a', sensors=False)"
    )
    land(tmp_path / ".lakehouse", "1.csv", "id\n1\n")
    with watching(tmp_path) as process:
        assert "bronze.raw  incremental  +1 -0" in process.stdout.readline()


def test_sigterm_ends_it_in_the_middle_of_a_refresh(tmp_path):
    (tmp_path / "pipeline.py").write_text(STUCK)
    land(tmp_path / ".lakehouse", "1.csv", "id\n1\n")
    with watching(tmp_path) as process:
        assert "in the function\n" in process.stderr
        process.terminate()
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()
        [line] = process.stdout.read().splitlines()
    assert "bronze.raw  incremental  +1 -0" in line
