"""Asking Dagster, as its UI does, which tables are stale. It needs the fixture `deployed`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cloudpickle

LOCATION = """
import pickle
import dagster as dg
import lakehouse_assets as lh
datasets, assets = pickle.loads({!r})
defs = dg.Definitions.merge(lh.build_definitions(*datasets), dg.Definitions(assets))
"""


def write_location(home, datasets, assets):
    (home / "location.py").write_text(LOCATION.format(cloudpickle.dumps((datasets, assets))))


def stale(deployment):
    home = Path(deployment.instance.root_directory)
    location, answer = home / "location.py", home / "answer.json"
    query = "{ assetNodes { assetKey { path } staleStatus } }"
    command = Path(sys.executable).with_name("dagster-graphql")
    subprocess.check_call(
        [command, "-f", location, "-t", query, "-o", answer],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"DAGSTER_HOME": str(home)},
    )
    nodes = json.loads(answer.read_text())["data"]["assetNodes"]
    assert nodes
    found = {".".join(it["assetKey"]["path"]): it["staleStatus"] for it in nodes}
    return {name: status for name, status in found.items() if status != "FRESH"}
