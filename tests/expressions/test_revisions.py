"""A change in what a function of `expressions/rowwise` gives must reach the views that used it."""

import hashlib
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from lakehouse_assets.expressions.rowwise import calling, texts
from lakehouse_assets.refresh.view.step import ViewStep
from lakehouse_assets.storage.caching import SharedCache
from tests.tables import rows_of

REVIEWED = {
    "hashes": "c05d0f85cc8b",
    "json_paths": "45e43e53f262",
    "json_schemas": "a4b7e0a3ee32",
    "json_text": "8f5ce6f6e84e",
    "patterns": "d257bd22eea9",
    "texts": "6700f9e47745",
}


def test_each_edit_was_checked_for_other_results():
    """If an edit changes any result, count up those functions in `calling.REVISIONS`.

    Either way, then put the file's new digest in `REVIEWED`.
    """
    paths = Path(calling.__file__).parent.glob("[!_]*.py")
    now = {it.stem: hashlib.sha256(it.read_text("utf-8").encode()).hexdigest()[:12] for it in paths}
    del now["calling"]
    assert now == REVIEWED


def test_new_revision_rebuilds_only_the_views_that_call_the_function(lake, monkeypatch):
    def refreshed():
        views = [
            lh.gold(lh.external("default.t"), name=name)(
                lambda t, name=name: lh.query(f"SELECT {name}(s) AS s FROM t", t=t)
            )
            for name in ("url_encode", "url_decode")
        ]
        return [it.mode for it in lake.refresh(views).values()]

    lake.create("t", pl.DataFrame({"s": ["a b"]}))
    refreshed()
    monkeypatch.setattr(ViewStep, "_readings", SharedCache(1 << 20))  # As in a new process.
    monkeypatch.setitem(calling._MAKERS, "url_encode", lambda: str.upper)
    monkeypatch.setitem(calling.REVISIONS, texts.url_encode, 1)
    assert refreshed() == ["rebuild", "skip"]
    assert rows_of(lake, "gold.url_encode") == [("A B",)]
