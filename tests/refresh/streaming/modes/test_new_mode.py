import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.model.writes import WRITES
from lakehouse_assets.refresh.streaming.modes.mode import KeyedMode
from lakehouse_assets.refresh.streaming.modes.registry import MODES


class InsertOnly(lh.Upsert):
    name = "insert_only"


class FirstRows(KeyedMode):
    """Keeps each key's first row."""

    def __init__(self, events):
        super().__init__(events)
        self.schema = events.schema
        rows = events.in_order(events.rows.select(*self.schema), ()).select(*self.schema)
        self._rows = rows.unique(self._keys, keep="first")

    def load(self, transaction):
        transaction.insert(self._rows)
        return {}

    def merge(self, transaction, stored, altered):
        held = scan(transaction.snapshot).collect()
        transaction.insert(self._rows.join(held, self._keys, "anti"))
        return {}


def test_a_new_mode_needs_only_its_class_and_its_declaration(lake, tmp_path, monkeypatch):
    monkeypatch.setitem(WRITES, InsertOnly.name, InsertOnly)
    monkeypatch.setitem(MODES, InsertOnly.name, FirstRows)
    (folder := tmp_path / "visits").mkdir()
    raw = lh.bronze("visits", lh.Files(folder, format="csv"))

    def declared(write):
        @lh.silver(raw, write=write)
        def first_visits(visits):
            return visits.select(pl.col("id").cast(pl.Int64), "page")

        return first_visits

    dataset = declared(InsertOnly("id"))
    for number, rows in enumerate(["1,home\n1,cart\n", "1,help\n2,cart\n"]):
        (folder / f"{number}.csv").write_text("id,page\n" + rows)
        report = lake.refresh(raw, dataset)[dataset.name]
    assert report.mode == "incremental"
    assert sorted(lake.table(dataset.name).scan().collect().rows()) == [(1, "home"), (2, "cart")]
    with pytest.raises(lh.RefreshError, match="mode from insert_only to upsert"):
        lake.refresh(declared(lh.Upsert("id")))
