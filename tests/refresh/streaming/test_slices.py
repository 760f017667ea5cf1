"""Tables too large for memory are compared, checked and loaded a slice at a time."""

from collections import Counter
from datetime import timedelta
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh

ROWS = 3000
ID = pl.col("id")
KEYS = {
    "sorted": ID,
    "scattered text": (ID * 7919 % ROWS).cast(pl.String),
    "a decimal": ID.cast(pl.Decimal(30, 2)) / 4,
    "a far date": (ID + 3_000_000).cast(pl.Date),
    "a struct": pl.struct(ID),
    "a time, once null": pl.when(ID != 5).then(ID.cast(pl.Datetime("us", "UTC"))),
}
source = lh.external("a.source")


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr("lakehouse_assets.memory.budget.SLICE_BYTES", 60_000)


@pytest.fixture
def table(lake):
    rows = pl.select(id=pl.int_range(ROWS)).with_columns(value=(ID % 2) * 1.0)
    return lake.create(source.name, rows, properties={"delta.enableChangeDataFeed": "true"})


@pytest.mark.slow
@pytest.mark.parametrize("keys", [(), ["key"]])
@pytest.mark.parametrize("key", KEYS)
def test_a_rebuild_records_only_the_rows_that_differ(lake, table, key, keys):
    view = lh.gold(source, name="view", keys=keys)(lambda it: it.select("value", key=KEYS[key]))
    lake.refresh(view)
    table.update(ID.is_in([4, 5, 2998]), set={"value": pl.lit(-0.0)})
    table.delete(ID == 1501)
    version = lake.refresh(view, strategy="rebuild")[view.name].version
    feed = lake.table(view).changes(version).collect()
    added = feed["_change_type"].is_in(["insert", "update_postimage"])
    assert Counter(zip(added, map(str, feed["value"]), strict=True)) == {
        (True, "-0.0"): 3,
        (False, "0.0"): 2,
        (False, "1.0"): 2,
    }
    lake.verify(view)
    lake.table(view).append(feed.select("value", "key").head(1))
    with pytest.raises(lh.VerifyError, match=r"0 row\(s\) are missing, 1 unexpected"):
        lake.verify(view)


def test_verify_allows_for_rounding_in_a_view_of_nothing_but_floats(lake, table):
    def view(factor):
        return lh.gold(source, name="view", version="1")(lambda it: it.select(ID / 7 * factor))

    lake.refresh(view(1.0))
    lake.verify(view(1 + 1e-13))
    with pytest.raises(lh.VerifyError, match=r"2,999 row\(s\) are missing"):
        lake.verify(view(1 + 1e-6))


def test_a_repeated_key_is_found_in_any_slice(lake, table):
    table.append(pl.DataFrame({"id": [2990], "value": [5.0]}))
    with pytest.raises(lh.RefreshError, match=r"id=.2990. occurs more than once"):
        lake.refresh(lh.gold(source, name="view", keys="id")(lambda it: it))


@pytest.mark.slow
@pytest.mark.parametrize("key", ["sorted", "scattered text", "a struct"])
def test_a_first_load_in_slices_gives_the_same_rows_and_remembers_as_much(lake, table, key):
    def events(rows):
        return rows.with_columns(id=ID // 3, seq=ID % 3, gone=ID % 7 == 2).with_columns(
            key=KEYS[key], kind=pl.col("seq").cast(pl.String).cast(pl.Categorical)
        )

    options = {"sequence_by": "seq", "delete_when": pl.col("gone")}
    now = lh.silver(source, name="now", write=lh.Upsert("key", **options))(events)
    past = lh.silver(source, name="past", write=lh.Scd2("key", **options))(events)
    living = sorted(n // 3 for n in range(2, ROWS, 3) if n % 7 != 2)
    spans = sorted((n // 3, n % 3) for n in range(ROWS) if n % 7 != 2)
    for _ in range(2):
        lake.refresh(now, past)
        assert lake.table(now).scan().collect()["id"].sort().to_list() == living
        assert sorted(lake.table(past).scan().select("id", "valid_from").collect().rows()) == spans
        # Each key's oldest event again, which must neither revive a key nor cut its history.
        table.append(table.scan(0).filter(ID % 3 == 0))
        lake.maintain(now, past, retain=timedelta(0), force=True)


def test_a_first_load_passes_over_slices_that_have_no_key(lake, table):
    def events(rows):
        return rows.with_columns(key=ID % 2, gone=ID == ROWS - 1)

    options = {"sequence_by": "id", "delete_when": pl.col("gone")}
    now = lh.silver(source, name="now", write=lh.Upsert("key", **options))(events)
    past = lh.silver(source, name="past", write=lh.Scd2("key", **options))(events)
    for _ in range(2):
        lake.refresh(now, past)
        assert lake.table(now).scan().collect()["id"].to_list() == [ROWS - 2]
        spans = lake.table(past).scan().select("valid_from", "valid_to").collect()
        assert sorted(spans.rows()) == [(0, None), (1, ROWS - 1)]
        table.append(table.scan(0).filter(ID < 2))


def test_a_tie_in_a_later_slice_goes_to_the_last_commit(lake, table):
    table.append(pl.DataFrame({"id": [2999], "value": [5.0]}))
    table.optimize(zorder_by="value")
    latest = lh.silver(source, name="latest", write=lh.Upsert("id"))(lambda it: it)
    lake.refresh(latest)
    rows = lake.table(latest).scan().collect().sort("id")
    assert (rows["id"].to_list(), rows["value"][-1]) == (list(range(ROWS)), 5.0)


def test_a_reset_in_slices_keeps_every_type_and_quarantines_null_keys_once(lake, table):
    def events(rows):
        return rows.with_columns(
            key=pl.when(ID % 100 != 0).then((ID // 2).cast(pl.String).cast(pl.Categorical)),
            at=(ID * 10**12).cast(pl.Datetime("ns", "Europe/Berlin")),
            inner=pl.when(ID % 3 == 0).then(pl.struct(x=pl.when(ID % 2 == 0).then(ID))),
        )

    rule = lh.quarantine("has_key", pl.col("key").is_not_null())
    write = lh.Upsert("key", sequence_by="id")
    latest = lh.silver(source, name="latest", write=write, expect=[rule])(events)
    lake.refresh(latest)
    table.delete(ID == 2999)
    report = lake.refresh(latest, reset=[latest.name])[latest.name]
    assert (report.rows_added, report.rows_removed) == (1, 1)
    expected = events(table.scan()).filter((ID % 2 == 1) | (ID == 2998)).sort("id").collect()
    assert lake.table(latest).scan().sort("id").collect().rows() == expected.rows()
    held = lake.table(latest.quarantine).scan().collect()
    assert sorted(held["id"]) == list(range(0, ROWS, 100))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs Linux's full device.")
def test_a_full_temporary_folder_is_named(lake, table, monkeypatch):
    full = partial(open, "/dev/full", "w+b")
    monkeypatch.setattr("lakehouse_assets.memory.spill.TemporaryFile", full)
    latest = lh.silver(source, name="latest", write=lh.Upsert("id"))(lambda it: it)
    with pytest.raises(lh.RefreshError, match=r"silver\.latest: .* no space left.*Set TMPDIR"):
        lake.refresh(latest)
