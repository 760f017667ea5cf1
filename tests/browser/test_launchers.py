"""Dagster's own commands load the shop."""

import json
import shutil
import site
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import lakehouse_assets as lh
from tests.projects.team import write_project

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


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    """dg pins the release of Dagster that it was made for, so it gets a layer over our packages."""
    folder = tmp_path_factory.mktemp("dg")
    subprocess.run([sys.executable, "-m", "venv", layer := folder / ".venv"], check=True)
    install = [layer / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
    # A wheel of ours, through whose entry point dg finds the component.
    for name in ("lakehouse_assets", "resources", "schedules"):
        shutil.copytree(CHECKOUT / name, folder / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder / "source")
    subprocess.run([*install, "--no-deps", folder / "source"], check=True)
    [packages] = layer.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    subprocess.run([*install, "dagster-dg-cli==1.13.27", "dagster-webserver==1.13.27"], check=True)
    return layer


def test_dg_scaffolds_checks_and_launches_the_component(layer, quietly, tmp_path):
    write_project(tmp_path)
    (tmp_path / ".venv").symlink_to(layer)

    def dg(*arguments):
        command = [*quietly, f"VIRTUAL_ENV={layer}", layer / "bin/dg", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        return done

    assert not dg("scaffold", "defs", "lakehouse_assets.LakehouseComponent", "tips").returncode
    for what in ("yaml", "defs"):
        assert not dg("check", what).returncode
    (tmp_path / ".lakehouse/landing/tips").mkdir(parents=True)
    (tmp_path / ".lakehouse/landing/tips/1.csv").write_text("cents\n5\n7\n")
    assert not dg("launch", "--job", "lakehouse_tips_refresh").returncode
    lake = lh.Lakehouse(tmp_path / ".lakehouse/tables")
    assert lake.table("gold.tips_deliveries").scan().collect()["rows"].to_list() == [2]

    with (tmp_path / "cafe/defs/tips/defs.yaml").open("a") as file:
        file.write("  sensros: false\n")
    # Of several components of one type, dg checks only the last that it finds.
    refused = dg("check", "yaml", "cafe/defs/tips")
    assert refused.returncode
    assert "sensros" in refused.stdout


def test_dg_dev_loads_the_project(serve, layer, quietly, tmp_path):
    (tmp_path / ".venv").symlink_to(layer)
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    shutil.copytree(CHECKOUT / "lakehouse_assets", tmp_path / "lakehouse_assets")

    address = serve(*quietly, f"VIRTUAL_ENV={layer}", layer / "bin/dg", "dev", *ADDRESS)

    assert ["gold", "daily_revenue"] in assets_at(address)
