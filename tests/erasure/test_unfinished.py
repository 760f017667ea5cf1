"""Whatever runs while an erasure is unfinished, each table ends as if that had come after it."""

import os
import shutil
from contextlib import suppress

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage.store import LocalStore
from tests.assets.deployment import deploy
from tests.erasure.searching import traces
from tests.tables import bag, by_delta_rs, land

pytestmark = pytest.mark.slow

GONE = "zz-gone"
THEIRS, OTHER = pl.col("who") == GONE, pl.col("who") == "zz-other"
RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
WRITE = lh.Upsert("id", sequence_by="seq", delete_when=pl.col("seq") == 9)
orders = lh.silver(RAW, name="orders", write=WRITE)(lambda raw: raw.select("id", "seq", "who"))
view = lh.gold(orders, name="view", keys="id")(lambda orders: orders.select("id", "who"))
mirror = lh.gold(view, name="mirror", write=lh.Upsert("id"))(lambda view: view)
FIRST = f"1,1,a\n2,1,{GONE}\n3,1,b\n3,2,{GONE}\n4,1,zz-other\n5,1,c"
LATER = "1,9,a\n6,1,d\n3,0,late"
STRIDE = 1 if "LAKEHOUSE_TEST_ROUNDS" in os.environ else 5


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    land(folder, "0.csv", f"id,seq,who\n{FIRST}\n")
    lh.Lakehouse(folder / "lake", folder / "landing").refresh(mirror)
    return folder


@pytest.fixture
def cut_short(lake, built, tmp_path, monkeypatch):
    """Whether the erasure had that many commits to make."""
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)

    def erase(commits):
        create, made = LocalStore.create, []

        def counted(store, path, data):
            create(store, path, data)
            made.extend([path] if path.startswith("_delta_log") else [])
            if len(made) == commits:
                raise Killed

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(LocalStore, "create", counted)
            lake.erase(mirror, where=THEIRS)
        return len(made) == commits

    return erase


def ids(lake, table):
    return sorted(by_delta_rs(lake.table(table))["id"])


def finish(lake, where):
    """Following the errors' advice. The mirror cannot take the later delete."""
    try:
        lake.erase(mirror, where=where)
    except lh.LakehouseError as error:
        if "--reset gold.mirror" not in str(error):
            raise
        lake.refresh(mirror, reset=mirror, force=True)
        lake.erase(mirror, where=where)


@pytest.mark.parametrize("commits", range(1, 22, STRIDE))
def test_no_table_ends_wrong_whatever_runs_in_between(lake, tmp_path, cut_short, commits):
    assert cut_short(commits)
    land(tmp_path, "1.csv", f"id,seq,who\n{LATER}\n")
    meanwhile = [
        lambda: lake.refresh(mirror),
        lambda: lake.erase(mirror, where=OTHER),
        lambda: lake.refresh(mirror, reset=[orders, view][commits % 2]),
        lambda: lake.maintain(mirror),
    ]
    had = {table: set(ids(lake, table)) for table in (orders, view, mirror)}
    for act in meanwhile:
        with suppress(lh.LakehouseError):
            act()
        for table, before in had.items():
            assert {2, 3} & set(ids(lake, table)) <= before

    finish(lake, THEIRS)
    finish(lake, OTHER)

    assert traces(tmp_path / "lake", "zz-") == []
    for reset in ((), [orders, view, mirror]):
        lake.refresh(mirror, reset=reset)
        for table in (orders, view, mirror):
            assert bag(by_delta_rs(lake.table(table)).select("id", "who")) == bag(
                [(5, "c"), (6, "d")]
            )


def test_refreshes_and_sensors_wait_until_it_is_run_again(lake, tmp_path, cut_short):
    assert cut_short(5)
    land(tmp_path, "1.csv", "id,seq,who\n6,1,d\n")
    version, dagster = lake.table(RAW).version, deploy(tmp_path, mirror)
    with pytest.raises(
        lh.RefreshError, match=r"bronze\.raw: it waits .* \(by who; .* run it again"
    ):
        lake.refresh(mirror)
    assert lake.plan(mirror)["bronze.raw"].mode == "failed"
    assert dagster.settle() == []
    assert not dagster.run().success
    assert lake.table(RAW).version == version

    lake.erase(mirror, where=THEIRS)

    land(tmp_path, "2.csv", "id,seq,who\n7,1,e\n")
    assert dagster.settle()
    assert ids(lake, mirror) == [1, 4, 5, 6, 7]


def test_another_erasure_is_refused_until_the_first_is_given_up(lake, cut_short):
    assert cut_short(9)  # The view has lost the rows, and the mirror has not.
    assert (ids(lake, view), ids(lake, mirror)) == ([1, 4, 5], [1, 2, 3, 4, 5])
    with pytest.raises(lh.LakehouseError, match=r"another erasure .* unfinished .* force=True"):
        lake.erase(mirror, where=OTHER)
    with pytest.raises(lh.LakehouseError, match=r"Nothing was erased[\s\S]*--reset gold\.mirror"):
        lake.erase(mirror, where=OTHER, force=True)
    lake.refresh(mirror, reset=mirror, force=True)
    lake.erase(mirror, where=OTHER)
    assert ids(lake, mirror) == [1, 5]
