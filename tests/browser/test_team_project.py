import json
import sys

import pytest
from playwright.sync_api import expect

from tests.projects.team import LINEAGE, write_project

pytestmark = pytest.mark.browser

GRAPH = """{
  assetNodes { assetKey { path } dependencyKeys { path } staleStatus }
  workspaceOrError { ... on Workspace { locationEntries { locationOrLoadError { __typename } } } }
}"""


def test_a_teams_project_loads_materialises_and_shows_one_lineage(page, serve, tmp_path):
    write_project(tmp_path)
    lakehouse = (sys.executable, "-m", "lakehouse_assets.cli")
    address = serve(*lakehouse, "dev", "-f", "cafe/definitions.py", "--port", "{port}")

    def open_lineage():
        page.goto(f"{address}/locations/definitions/asset-groups/sales")
        for asset in ("download", "raw_sales", "revenue", "visits", "best_city", "newsletter"):
            expect(page.get_by_text(asset, exact=True).last).to_be_visible()

    open_lineage()
    with page.expect_response(lambda it: "op=LaunchPipelineExecution" in it.url) as launch:
        page.get_by_role("button", name="Materialize all").click()
    run = launch.value.json()["data"]["launchPipelineExecution"]["run"]
    page.goto(f"{address}/runs/{run['id']}")
    expect(page.get_by_text("Success", exact=True).first).to_be_visible()
    page.screenshot(path=tmp_path / "run.png")
    assert (tmp_path / "newsletter.txt").read_text() == "Oslo"

    open_lineage()
    page.screenshot(path=tmp_path / "lineage.png")
    ask = "async body => (await fetch('/graphql', {method: 'POST', headers, body})).json()"
    ask = ask.replace("headers", "headers: {'Content-Type': 'application/json'}")
    shown = page.evaluate(ask, json.dumps({"query": GRAPH}))["data"]
    assert {
        ("/".join(parent["path"]), "/".join(it["assetKey"]["path"]))
        for it in shown["assetNodes"]
        for parent in it["dependencyKeys"]
    } == LINEAGE
    computed = (it for it in shown["assetNodes"] if it["assetKey"]["path"][0] != "landing")
    assert {it["staleStatus"] for it in computed} == {"FRESH"}
    [location] = shown["workspaceOrError"]["locationEntries"]
    assert location["locationOrLoadError"]["__typename"] == "RepositoryLocation"

    page.goto(f"{address}/assets/gold/revenue")
    for text in ("Takings, before tax.", "the board", "Int64"):
        expect(page.get_by_text(text).first).to_be_visible()
    page.screenshot(path=tmp_path / "asset.png")

    page.goto(f"{address}/jobs")
    for name in ("finance", "marketing", "rankings"):
        expect(page.get_by_text(f"lakehouse_{name}_compact", exact=True)).to_be_visible()
    page.screenshot(path=tmp_path / "jobs.png")
    assert "warning" not in (tmp_path / "server.log").read_text().lower()
