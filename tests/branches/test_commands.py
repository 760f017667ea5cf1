"""--branch, and the storage resource's branch."""

import json

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from tests.assets.deployment import Deployment, materialised
from tests.branches.pipeline import deliver, outside_branches, row
from tests.cli.conftest import lakehouse, project  # noqa: F401
from tests.tables import rows_of

# ruff: noqa: F811


def test_every_command_takes_a_branch(lakehouse):
    for name in main.list_commands(None):
        assert "--branch NAME" in lakehouse(name, "--help").output
    assert "it is empty" in lakehouse("sql", "SELECT 1", "--branch", "", status=2).output


@pytest.mark.slow
def test_commands_on_a_branch_leave_the_original_alone(lakehouse, project, monkeypatch):
    lakehouse("run")
    root, on = project / ".lakehouse/tables", ("--branch", "feature/x")
    before = outside_branches(root)
    assert "Branch: feature/x (new)" in lakehouse("plan", *on).stderr
    reports = json.loads(lakehouse("run", *on, "--format", "json").stdout)
    assert {it["mode"] for it in reports} == {"skip"}
    gold = reports[-1]["table"]
    lakehouse("sql", f"DELETE FROM {gold}", *on)
    lakehouse("explore", "--out", "page.html", *on)
    assert '"fault"' not in (project / "page.html").read_text().split("<script")[1]
    count = ("sql", f"SELECT count(*) AS n FROM {gold}", "--format", "csv")
    assert lakehouse(*count).stdout != "n\n0\n"

    monkeypatch.setenv("LAKEHOUSE_BRANCH", "feature/x")
    assert lakehouse(*count).stdout == "n\n0\n"
    for command in (["run"], ["verify"], ["maintain", "--retain", "0 hours", "--force"]):
        assert "Branch: feature/x\n" in lakehouse(*command).stderr
    assert outside_branches(root) == before
    assert lakehouse("branches").stdout.split() == ["feature/x"]
    assert lakehouse("branches", "--drop", "feature/x").stdout == ""


@pytest.mark.slow
def test_a_branch_deployment_follows_its_own_tables(lake, built, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_BRANCH", "feature/x")
    storage = lh.Storage(
        root=tmp_path / "lake", landing=tmp_path / "landing", branch=dg.EnvVar("GIT_BRANCH")
    )
    deployment = Deployment(lh.build_definitions(built.all, storage=storage))
    before = outside_branches(tmp_path / "lake")
    assert lake.branches() == []
    assert deployment.settle() == []

    deliver(tmp_path, "3", [row(2, 3, 1000)])
    assert deployment.tick("lakehouse_landing")
    shown = materialised(deployment.launch())["gold.totals"]
    branch = lake.branch("feature/x")
    assert (shown["branch"], shown["mode"]) == ("feature/x", "incremental")
    assert shown["dagster/uri"] == branch.table(built.totals).uri
    assert rows_of(branch, built.totals)[0] == ("north", 1190, 1000)
    assert deployment.settle() == []
    assert outside_branches(tmp_path / "lake") == before

    lake.table(built.orders).delete(pl.col("id") == 2)
    assert deployment.settle() == []
