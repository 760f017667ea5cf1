"""Looking among many loaded files makes no object for each, and overlooks none of them."""

import os

import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.files.found import FoundFiles

raw = lh.bronze("raw", lh.Files("**/*.csv"))


@pytest.fixture
def landed(tmp_path):
    paths = [tmp_path / f"in/{number % 3}/é{number}.csv" for number in range(12)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"id\n{number:02}\n")
    lake = lh.Lakehouse(tmp_path / "lake", tmp_path / "in")
    lake.refresh(raw)
    return lake, paths


def rewrite_unseen(path, text):
    """With the size and the times that the file and its folder had."""
    times = {it: (it.stat().st_atime_ns, it.stat().st_mtime_ns) for it in (path, path.parent)}
    changed = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == changed:
        path.write_text(text)
    for each, was in times.items():
        os.utime(each, ns=was)


@pytest.mark.parametrize("are_touched", [False, True])
def test_an_idle_look_is_on_columns_and_a_rewrite_in_place_shows(landed, monkeypatch, are_touched):
    lake, paths = landed
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.files.survey._MANY_TOUCHED", 5)
    for path in paths if are_touched else ():
        rewrite_unseen(path, path.read_text())
    assert lake.refresh(raw)[raw.name].mode == "skip"
    with monkeypatch.context() as patch:
        patch.delattr(FoundFiles, "_file")
        assert [lake.refresh(raw)[raw.name].mode for _ in range(2)] == ["skip"] * 2
    rewrite_unseen(paths[4], "id\n99\n")
    assert lake.refresh(raw)[raw.name].rows_added == 1
    assert lake.table(raw).scan().collect()["id"].n_unique() == 13
