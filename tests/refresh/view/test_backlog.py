"""A change that is too large for memory goes into a view in slices, or by a streaming rebuild."""

from collections import Counter

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.memory import budget
from lakehouse_assets.refresh.view import increment

ID = pl.col("id")
FACTS, KINDS = lh.external("a.facts"), lh.external("a.kinds")


def facts(start, end):
    rows = pl.select(id=pl.int_range(start, end))
    return rows.with_columns(kind=ID % 7, text=(ID % 40).cast(pl.String).str.zfill(100))


def bag(rows):
    return Counter(rows.collect().rows())


@pytest.fixture
def change(lake, monkeypatch):
    table = lake.create(
        FACTS.name, facts(0, 100), properties={"delta.enableChangeDataFeed": "true"}
    )
    lake.create(KINDS.name, pl.DataFrame({"kind": [0, 1, 1, 2, 3], "name": [*"abcde"]}))

    def make():
        table.append(facts(100, 200))
        table.update(ID % 3 == 0, set={"kind": pl.col("kind") + 1})
        table.delete(ID % 10 == 1)
        monkeypatch.setattr(budget, "SLICE_BYTES", 8000)
        monkeypatch.setattr(budget, "REARRANGED_BYTES", 8000)

    return make


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        (lambda facts, kinds: facts.join(kinds, "kind", "left").drop("id"), ()),
        (lambda facts, kinds: facts.join(kinds, "kind", "semi"), "id"),
    ],
    ids=["repeated rows", "keys"],
)
def test_a_large_change_is_applied_in_slices(lake, change, monkeypatch, function, keys):
    rule = lh.quarantine("not_two", pl.col("kind") != 2)
    view = lh.gold(FACTS, KINDS, name="view", keys=keys, expect=[rule])(function)
    lake.refresh(view)
    before, applied, apply = bag(lake.table(view).scan()), [], increment._apply
    change()
    monkeypatch.setattr(increment, "_apply", lambda *it: (applied.append(it), apply(*it)))
    report = lake.refresh(view, strategy="incremental")[view.name]
    assert (report.mode, report.version, len(applied) > 1) == ("incremental", 1, True)
    expected = function(*(lake.table(it.name).scan() for it in (FACTS, KINDS)))
    after = bag(expected.filter(pl.col("kind") != 2))
    assert bag(lake.table(view).scan()) == after
    assert bag(lake.table(view.quarantine).scan().drop("^_.*$")) == bag(expected.filter(kind=2))
    feed = lake.table(view).changes(1)
    is_added = pl.col("_change_type").is_in(["insert", "update_postimage"])
    assert bag(feed.filter(is_added).drop("^_.*$")) == after - before
    assert bag(feed.remove(is_added).drop("^_.*$")) == before - after


def test_an_aggregate_of_a_large_change_is_rebuilt(lake, change, monkeypatch):
    view = lh.gold(FACTS, name="view")(lambda it: it.select(pl.col("text").str.len_bytes().sum()))
    lake.refresh(view)
    change()
    costs = {"rebuild": 2, "incremental": 1}
    monkeypatch.setattr("lakehouse_assets.refresh.view.step.estimate", lambda *_: costs)
    assert "less memory" in lake.refresh(view)[view.name].reason
    assert lake.table(view).scan().collect().item() == 180 * 100
