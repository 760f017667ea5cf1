"""A table belongs to the project that built it."""

import re
import runpy

import polars as pl
import pytest
from click.testing import CliRunner
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from tests.guards.pipeline import items, raw, revised, table
from tests.tables import files_under, land, rows_of

SOURCE = """
import lakehouse_assets as lh
raw = lh.bronze("raw", lh.Files("*.csv"))
"""


@pytest.fixture
def of(tmp_path):
    return lambda project: lh.Lakehouse(tmp_path / "lake", tmp_path / "landing", project=project)


def owner(lake, name):
    return DeltaTable(lake.table(name).uri).metadata().configuration.get("lakehouse.project")


def declared_in(folder, project=None, above=0):
    """The bronze table, as a file in that folder declares it."""
    folder.mkdir(parents=True, exist_ok=True)
    if project:
        [folder, *folder.parents][above].joinpath("pyproject.toml").write_text(
            f'[project]\nname = "{project}"'
        )
    (folder / "pipeline.py").write_text(SOURCE)
    return runpy.run_path(str(folder / "pipeline.py"))["raw"]


def test_another_projects_table_is_refused_until_a_forced_reset(of, deliver, refused):
    deliver([(1, 1), (2, 1)])
    of("a").refresh(items)
    theirs, lake = table("items", lh.external("bronze.raw"), None, revised), of("b")

    for options in {}, {"reset": theirs}, {"force": True}:
        assert 'the project "a" built it' in refused(lake.refresh, theirs, **options)
    assert "built it" in refused(lake.maintain, theirs, force=True)
    assert "built it" in refused(lake.erase, items, where=pl.col("id") == 1)
    assert lake.plan(theirs)["silver.items"].mode == "failed"

    lake.refresh(theirs, reset=theirs, force=True)
    assert (rows_of(lake, theirs), owner(lake, theirs)) == ([(1, 10)], "b")
    assert 'the project "b" built it' in refused(of("a").refresh, items)


def test_a_renamed_project_takes_its_tables_along_and_loses_nothing(of, deliver):
    deliver([(1, 1)])
    of("old").refresh(items)
    lake = of("new")
    lake.table(raw).delete(pl.lit(True))
    deliver([(2, 1)])

    for _ in (raw, items):
        with pytest.raises(lh.RefreshError) as caught:
            lake.refresh(items)
        lake.sql(re.search(r"ALTER TABLE .*?\)", str(caught.value))[0])

    assert lake.refresh(items)["silver.items"].mode == "incremental"
    assert rows_of(lake, items) == [(1, 1), (2, 1)]
    lake.table(items).restore(0)
    assert owner(lake, items) == "new"


def test_a_table_with_no_owner_is_adopted_by_its_next_commit(lake, tmp_path, deliver, refused):
    unnamed, named = declared_in(tmp_path / "loose"), declared_in(tmp_path / "a/src/x", "a", 2)
    deliver([(1, 1)], unnamed)
    before = files_under(tmp_path / "lake")

    lake.refresh(named)
    assert (files_under(tmp_path / "lake"), owner(lake, raw)) == (before, None)

    deliver([(2, 1)], named)
    assert owner(lake, raw) == "a"
    assert 'pass project="a"' in refused(lake.refresh, unnamed)
    lh.Lakehouse(tmp_path / "lake", tmp_path / "landing", project="a").refresh(unnamed)


def test_installed_code_is_the_project_of_its_wheel(lake, tmp_path, deliver):
    deliver([(1, 1)], declared_in(tmp_path / "checkout", "Team.A"))
    site = tmp_path / "host/.venv/site-packages"
    installed = declared_in(site / "team", "host", 3)
    (info := site / "team_a-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: team-a\nVersion: 1")
    (info / "RECORD").write_text("team/pipeline.py,,\n")

    assert deliver([(2, 1)], installed)["bronze.raw"].rows == 2


def test_an_unreadable_project_is_an_error(lake, tmp_path):
    dataset = declared_in(tmp_path / "a", 'un"closed')
    with pytest.raises(lh.RefreshError, match=r"pyproject\.toml cannot be read.*project="):
        lake.refresh(dataset)
    lh.Lakehouse(tmp_path / "lake", tmp_path / "landing", project="a").refresh(dataset)
    with pytest.raises(lh.LakehouseError, match="Give a name"):
        lh.Lakehouse(tmp_path, project="")


@pytest.mark.slow
def test_the_command_goes_by_the_project_in_the_definitions(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    land(tmp_path, "1.csv", "id\n1")
    lake.create("gold.t", pl.DataFrame({"theirs": [7]}))
    (tmp_path / "owned.py").write_text(
        f"{SOURCE}t = lh.gold(raw, name='t')(lambda rows: rows.select('id'))\n"
        "defs = lh.build_definitions(t, project='sales')"
    )

    def status(*arguments):
        places = ["-f", "owned.py", "--root", "lake", "--landing", "landing", "--reset", "t"]
        return CliRunner().invoke(main, [*arguments, *places]).exit_code

    assert [status("run"), status("plan"), status("plan", "--force")] == [1, 1, 0]
    assert status("run", "--force") == 0
    assert (rows_of(lake, "gold.t"), owner(lake, "gold.t")) == ([("1",)], "sales")
