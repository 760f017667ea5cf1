"""Tables too large for memory are compared, checked and loaded a slice at a time."""

from collections import Counter

import polars as pl
import pytest

import lakehouse_assets as lh

ROWS = 3000
ID = pl.col("id")
KEYS = {
    "sorted": ID,
    "scattered text": (ID * 7919 % ROWS).cast(pl.String),
    "a struct": pl.struct(ID),
    "a time, once null": pl.when(ID != 5).then(ID.cast(pl.Datetime("us", "UTC"))),
}
source = lh.external("a.source")


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr("lakehouse_assets.algebra.slicing.VALUES_AT_ONCE", 2500)


@pytest.fixture
def table(lake):
    rows = pl.select(id=pl.int_range(ROWS)).with_columns(value=(ID % 2) * 1.0)
    return lake.create(source.name, rows, properties={"delta.enableChangeDataFeed": "true"})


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


def test_a_repeated_key_is_found_in_any_slice(lake, table):
    table.append(pl.DataFrame({"id": [2990], "value": [5.0]}))
    with pytest.raises(lh.RefreshError, match="id=2990 occurs more than once"):
        lake.refresh(lh.gold(source, name="view", keys="id")(lambda it: it))
