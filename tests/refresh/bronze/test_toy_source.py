"""A new source is one class, and nothing else has to know of it."""

from dataclasses import dataclass, field
from threading import Event
from typing import Any, ClassVar

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import UnreachableError
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.refresh.bronze.batch_source import BatchSource
from lakehouse_assets.state.sources import BatchCursor
from tests.assets.deployment import SENSORS, deploy
from tests.tables import land


@dataclass(frozen=True, eq=False)
class Toy(BatchSource):
    """The items of a list, three at a time. An item that is None gives no row."""

    items: list = field(repr=False)
    schema: Any = None
    acknowledged: list = field(default_factory=list, repr=False)

    address = ("list", "toy")

    class Cursor(BatchCursor, frozen=True, kw_only=True):
        source: ClassVar[str] = "toy"
        taken: int = 0

    def news(self, cursor):
        count = len(self.items) - cursor.taken
        return f"{count} new item(s)." if count else None

    def read(self, cursor, until):
        items = self.items[: until.taken] if until else self.items
        for at in range(cursor.taken, len(items), 3):
            batch = items[at : at + 3]
            yield pl.DataFrame([it for it in batch if it]), self.Cursor(taken=at + len(batch))

    def acknowledge(self, cursor):
        self.acknowledged.append(cursor.taken)


def items(*ids):
    return [{"id": str(it)} for it in ids]


def pipeline(source):
    raw = lh.bronze("raw", source)
    return raw, lh.silver(raw, name="log", write=lh.Append())(lambda rows: rows.select("id"))


def read(lake, table, *columns):
    return lake.table(table).scan().select(columns).sort(columns).collect().rows()


@pytest.fixture
def toy():
    return Toy([], {"id": pl.Int64})


def test_it_is_planned_loaded_once_and_feeds_silver(lake, toy):
    raw, log = pipeline(toy)
    assert lake.refresh(log)["bronze.raw"].mode == "skip"
    toy.items.extend(items(1, 2, 3, 4))
    plan = lake.plan(log)
    assert (plan["bronze.raw"].reason, plan["silver.log"].mode) == ("4 new item(s).", "rebuild")
    assert toy.acknowledged == []

    assert lake.refresh(log)["bronze.raw"].rows_added == 4
    toy.items.extend(items(5))
    assert lake.refresh(log)["silver.log"].mode == "incremental"
    places = [(1, 1), (1, 2), (1, 3), (2, 1), (3, 1)]
    assert read(lake, raw, "_delivery", "_row") == places
    assert read(lake, log, "id") == [(1,), (2,), (3,), (4,), (5,)]
    assert toy.acknowledged == [3, 4, 5]
    assert {it.mode for it in lake.plan(log).values()} == {"skip"}
    lake.verify(log)


def test_it_gets_new_columns_rescue_checks_and_retyping(lake, toy):
    toy.items.extend([*items(1, "x", 3), {"ID": "4", "n": "7"}])
    report = lake.refresh(lh.bronze("raw", toy))["bronze.raw"]
    check = report.checks["nothing_rescued"]
    assert (check.checked, check.failed) == (4, 1)
    assert check.sample == ({"_delivery": "1", "_row": "2", "_rescued": '{"id":"x"}'},)

    lake.refresh(lh.bronze("raw", Toy(toy.items, {"id": pl.String, "n": pl.Int64})))
    assert read(lake, "bronze.raw", "id", "n") == [("1", None), ("3", None), ("4", 7), ("x", None)]


def test_a_batch_without_rows_moves_the_cursor_and_is_no_delivery(lake, toy):
    raw, _ = pipeline(toy)
    for more in (items(1), [None], items(2)):
        toy.items.extend(more)
        lake.refresh(raw)
    assert read(lake, raw, "id", "_delivery") == [(1, 1), (2, 2)]
    assert toy.acknowledged == [1, 2, 3]


def test_a_commit_whose_acknowledgement_was_lost_is_acknowledged_later(lake, toy, monkeypatch):
    raw, _ = pipeline(toy)
    toy.items.extend(items(1))
    with monkeypatch.context() as patch:
        patch.setattr(Toy, "acknowledge", lambda *_: 1 / 0)
        with pytest.raises(lh.RefreshError):
            lake.refresh(raw)
    assert lake.refresh(raw)["bronze.raw"].mode == "skip"
    assert (read(lake, raw, "id"), toy.acknowledged) == ([(1,)], [1])


def test_after_a_restore_each_delivery_comes_again_and_silver_takes_none_twice(lake, toy):
    raw, log = pipeline(toy)
    for number, table in enumerate([log, log, raw]):
        toy.items.extend(items(number))
        lake.refresh(table)
    lake.table(raw).restore(0)
    toy.items.extend(items(3))
    assert "2 batch(es) that a restore took out" in lake.plan(log)["bronze.raw"].reason
    lake.refresh(log)
    assert read(lake, raw, "id", "_delivery") == [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert read(lake, log, "id") == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize("now", [[None, None], items(2, 3), []])
def test_a_restore_that_the_source_cannot_make_up_for_fails_with_a_way_out(lake, toy, now):
    raw, _ = pipeline(toy)
    for more in (items(1), [*items(2), None]):
        toy.items.extend(more)
        lake.refresh(raw)
    lake.table(raw).restore(0)
    toy.items[1:] = now
    with pytest.raises(lh.RefreshError, match=r"took out delivery 2.*replay=False"):
        lake.refresh(raw)
    toy.items[1:] = [None, None, *items(4)]
    lake.table(raw).restore(1)
    lake.table(raw).restore(0, replay=False)
    lake.refresh(raw)
    assert read(lake, raw, "id", "_delivery") == [(1, 1), (4, 3)]


def test_a_table_cannot_switch_to_it(lake, tmp_path, toy):
    land(tmp_path, "1.csv", "id\n1\n")
    lake.refresh(lh.bronze("raw", lh.Files("*.csv")))
    with pytest.raises(lh.RefreshError, match=r"loaded from files.*cannot switch to toy"):
        lake.refresh(lh.bronze("raw", toy))


def test_an_erasure_warns_that_it_may_still_hold_the_data(lake, toy):
    raw, log = pipeline(toy)
    toy.items.extend(items(1, 2))
    lake.refresh(log)
    erasure = lake.erase(log, where=pl.col("id") == 1)
    assert "bronze.raw: what it was loaded from may still hold the data." in erasure.warnings
    assert read(lake, raw, "id") == read(lake, log, "id") == [(2,)]


def test_the_sensors_load_it_and_then_rest(lake, tmp_path, toy):
    _, log = pipeline(toy)
    deployment = deploy(tmp_path, log)
    assert deployment.settle() == []
    toy.items.extend(items(1, 2))
    assert set().union(*deployment.settle()) == {"bronze.raw", "silver.log"}
    assert read(lake, log, "id") == [(1,), (2,)]


def test_a_silent_server_holds_up_only_its_own_table(tmp_path, toy, monkeypatch):
    def silent(*_):
        (GIVE_UP.get() or Event()).wait(60)
        raise UnreachableError("It does not answer.")

    monkeypatch.setattr(Toy, "may_hang", True)
    monkeypatch.setattr(Toy, "news", silent)
    monkeypatch.setattr("lakehouse_assets.schedules.pending.SECONDS_FOR_SERVERS", 0.2)
    land(tmp_path, "1.csv", "id\n1\n")
    deployment = deploy(tmp_path, lh.bronze("raw", toy), lh.bronze("files", lh.Files("*.csv")))
    assert deployment.tick(SENSORS[0]) == {"bronze.files"}
