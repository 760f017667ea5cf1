"""Dagster's own commands load the shop."""

import json
import shutil
import site
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

pytestmark = pytest.mark.server

CHECKOUT = Path(__file__).parents[2]
ADDRESS = ("--host", "127.0.0.1", "--port", "{port}")


@pytest.fixture
def quietly(tmp_path):
    """A command's start, for an instance with telemetry off."""
    (tmp_path / "home").mkdir()
    (tmp_path / "home/dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    return ["env", f"DAGSTER_HOME={tmp_path / 'home'}", "DAGSTER_DISABLE_TELEMETRY=1"]


def assets_at(address):
    query = json.dumps({"query": "{ assetNodes { assetKey { path } } }"}).encode()
    request = urllib.request.Request(
        f"{address}/graphql", query, {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return [node["assetKey"]["path"] for node in json.load(answer)["data"]["assetNodes"]]


def test_dagster_dev_loads_the_workspace(serve, quietly):
    workspace = ("-w", CHECKOUT / "workspace.yaml")
    address = serve(*quietly, sys.executable, "-m", "dagster", "dev", *workspace, *ADDRESS)
    assert ["gold", "daily_revenue"] in assets_at(address)


def test_dg_dev_loads_the_project(serve, quietly, tmp_path):
    # dg pins the release of Dagster that it was made for, so it gets a layer over our packages.
    layer = tmp_path / ".venv"
    subprocess.run([sys.executable, "-m", "venv", layer], check=True)
    [packages] = layer.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    wanted = ["dagster-dg-cli==1.13.27", "dagster-webserver==1.13.27"]
    subprocess.run([layer / "bin/python", "-m", "pip", "install", "--quiet", *wanted], check=True)
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    shutil.copytree(CHECKOUT / "lakehouse_assets", tmp_path / "lakehouse_assets")

    address = serve(*quietly, f"VIRTUAL_ENV={layer}", layer / "bin/dg", "dev", *ADDRESS)

    assert ["gold", "daily_revenue"] in assets_at(address)
