"""A sensor watches a large bucket through a few windows, and still finds every file."""

import time

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.storage import clock

pytestmark = pytest.mark.server

raw = lh.bronze("raw", lh.Files("**/*.csv", schema={"id": pl.Int64}))


class Zone:
    """Sixty loaded objects, in a store that is taken to list ten keys at a time."""

    def __init__(self, server, proxy):
        place, self._proxy = server.new_place(), proxy
        self.client = server.client(place)
        places = f"{place}/lake", f"{place}/in", proxy.front.options
        self.lake, self._runner = lh.Lakehouse(*places), Runner(*places)
        for number in range(0, 600, 10):
            self.put(number)
        self.lake.refresh(raw)

    def put(self, number, *more):
        lines = "".join(f"{it}\n" for it in ("id", number, *more))
        self.client.put(f"in/b/{number:04}.csv", lines.encode())

    def has_work(self):
        self._proxy.requests.clear()
        return self._runner.pending_work(raw) is not None

    def was_listed_whole(self):
        """A window near the first key has no start either, so the ledger's reading tells."""
        return any("/parts/" in it.path for it in self._proxy.requests)

    def ids(self):
        return sorted(self.lake.table(raw).scan().collect()["id"])


@pytest.fixture
def zone(server, proxy, monkeypatch):
    for module in ("ingest.files.windows", "refresh.bronze.files.watch"):
        monkeypatch.setattr(f"lakehouse_assets.{module}.PAGE_KEYS", 10)
    monkeypatch.setattr("lakehouse_assets.ingest.files.windows._RECENT_OBJECTS", 1)
    return Zone(server, proxy)


def test_what_lands_beside_the_newest_files_is_seen_at_once_and_cheaply(zone, proxy):
    assert not zone.has_work()
    assert not zone.was_listed_whole()
    assert proxy.counts().total() <= 4
    zone.client.put("in/b/0591.csv.tmp", b"i")
    assert not zone.has_work()
    for change in (
        lambda: zone.put(600),
        lambda: zone.put(595),
        lambda: zone.put(600, 601),
        lambda: zone.client.put("in/b/_SUCCESS", b""),
    ):
        change()
        assert zone.has_work()
        assert not zone.was_listed_whole()
        zone.lake.refresh(raw)
        assert not zone.has_work()
    assert zone.ids() == sorted([*range(0, 610, 10), 595, 601])


def test_a_late_file_is_loaded_by_any_refresh_and_found_by_a_tick_within_five_minutes(zone):
    zone.put(105)
    assert zone.lake.plan(raw)[raw.name].mode == "incremental"
    assert zone.lake.refresh(raw)[raw.name].rows_added == 1
    zone.put(300, 301)
    for shift in (300, -300):
        with clock.using(lambda shift=shift: time.time() + shift):
            assert zone.has_work()
    zone.client.delete("lake/bronze/raw/_lakehouse/hints.json")
    assert zone.has_work()
    zone.lake.refresh(raw)
    assert zone.ids() == sorted([*range(0, 600, 10), 105, 301])


def test_a_restore_ends_the_watch_and_an_idle_refresh_writes_nothing(zone, proxy):
    zone.put(600)
    zone.lake.refresh(raw)
    proxy.requests.clear()
    zone.lake.refresh(raw)
    assert "PUT" not in proxy.counts()
    zone.lake.table(raw).restore(0)
    assert zone.has_work()
