import shutil

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.erasure.searching import traces
from tests.tables import land

pytestmark = pytest.mark.slow

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}))
ANN = pl.col("name") == "ann-secret"


@lh.silver(RAW, write=lh.Append())
def people(raw):
    return raw.select("id", "name")


@pytest.fixture
def sink(lake, tmp_path, target):
    land(tmp_path, "1.csv", "id,name\n1,ann-secret\n2,bob\n")
    lake.refresh(sink := target.sink(people, batch_size=2))
    shutil.rmtree(tmp_path / "landing")
    return sink


def with_waiting_batches(lake, tmp_path, target, sink):
    land(tmp_path, "2.csv", "id,name\n3,ann-secret\n4,cy\n5,ann-secret\n6,di\n")
    target.fails = "before"
    with pytest.raises(lh.RefreshError):
        lake.refresh(sink)
    shutil.rmtree(tmp_path / "landing")


def test_the_deletes_reach_the_sink_and_nothing_stays(lake, tmp_path, target, sink):
    lake.branch("trial")
    lake.erase(sink, where=ANN)
    assert target.last.rows() == [(1, "ann-secret", "delete")]
    assert not traces(tmp_path, "ann-secret")
    assert lake.refresh(sink)["sink.out"].mode == "skip"


def test_a_sink_that_is_down_keeps_the_rows_only_until_it_is_told(lake, tmp_path, target, sink):
    with_waiting_batches(lake, tmp_path, target, sink)
    with pytest.raises(
        lh.LakehouseError, match=r"(?s)has not been told.*sink\.out.*target is down"
    ):
        lake.erase(sink, where=ANN)
    assert all("/sink/out/" in it for it in traces(tmp_path, "ann-secret"))
    target.fails = None
    lake.refresh(sink)
    assert target.equals(lake.table(people))
    assert 5 not in pl.concat(target.batches.values())["id"]
    assert not traces(tmp_path, "ann-secret")


def test_force_gives_up_only_the_erased_rows(lake, tmp_path, target, sink):
    with_waiting_batches(lake, tmp_path, target, sink)
    erasure = lake.erase(sink, where=ANN, force=True)
    assert any("sink.out was not told" in it for it in erasure.warnings)
    assert not traces(tmp_path, "ann-secret")
    target.fails, target.batches = None, {}
    lake.refresh(sink)
    assert pl.concat(target.batches.values()).rows() == [(4, "cy", "insert"), (6, "di", "insert")]


def test_a_sink_that_was_not_passed_follows_at_its_next_refresh(lake, tmp_path, target, sink):
    with pytest.raises(lh.LakehouseError, match=r"sink\.out has not read"):
        lake.erase(people, where=ANN)
    lake.erase(people, where=ANN, force=True)
    lake.refresh(sink)
    assert target.equals(lake.table(people))
    assert not traces(tmp_path, "ann-secret")
