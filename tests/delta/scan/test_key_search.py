"""A view's removed rows are found by one column of integers, however its file is ordered."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag, by_delta_rs

ROWS = 200_000
NUMBERS = pl.int_range(ROWS, eager=True)
KEYS = {
    "ascending": NUMBERS * 2,
    "descending": -NUMBERS,
    "shuffled": NUMBERS.shuffle(seed=1),
    "with a null": NUMBERS.clone().scatter(70_000, None),
    "with repeats": NUMBERS // 2,
}


@pytest.mark.parametrize("order", KEYS)
def test_rows_of_row_groups_far_apart_are_removed(lake, order, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.delta.scan.row_groups._BYTES_WORTH_SKIPPING", 0)
    rows = pl.DataFrame({"key": KEYS[order], "line": pl.int_range(ROWS, eager=True)})
    feed = {"delta.enableChangeDataFeed": "true"}
    source = lake.create("source.rows", rows, properties=feed)
    view = lh.silver(lh.external("source.rows"), name="copy")(lambda rows: rows)
    lake.refresh(view)
    # The second round meets the vector of the first.
    for lines in ([0, 32_767, 70_000, 131_072, ROWS - 1], [1, 32_768, 70_002, 163_841]):
        source.delete(pl.col("line").is_in(lines))
        rows = rows.remove(pl.col("line").is_in(lines))
        assert lake.refresh(view, strategy="incremental")["silver.copy"].mode == "incremental"
        assert by_delta_rs(lake.table(view)).sort("line").equals(rows)


def test_a_key_that_is_dead_in_one_file_is_found_in_the_next(lake):
    rows = pl.DataFrame({"key": range(100), "value": 0})
    source = lake.create("source.rows", rows, properties={"delta.enableChangeDataFeed": "true"})
    view = lh.silver(lh.external("source.rows"), name="copy")(lambda rows: rows)
    lake.refresh(view)
    for value in (1, 2, 3):
        source.upsert(pl.DataFrame({"key": [5, 50], "value": value}), keys=["key"])
        assert lake.refresh(view, strategy="incremental")["silver.copy"].mode == "incremental"
    expected = [(key, 3 if key in (5, 50) else 0) for key in range(100)]
    assert bag(by_delta_rs(lake.table(view))) == bag(expected)
