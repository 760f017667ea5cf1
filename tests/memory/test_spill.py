"""A spill gives back every row once, in order, with each key's rows in one bounded slice."""

import tempfile

import polars as pl
import pytest

from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import bytes_of
from lakehouse_assets.memory.spill import Spill

N = pl.col("n")
KEYS = {
    "rising": N // 3,
    "scattered text, once null": pl.when(N != 5).then((N * 7919 % 1000).cast(pl.String)),
    "a decimal": (N % 900).cast(pl.Decimal(30, 2)),
    "a far date": (N % 900 + 3_000_000).cast(pl.Date),
    "a struct": pl.struct(N % 500),
    "very large": (N * 7919 % 1000).cast(pl.Int128) * 2**70,
}


@pytest.fixture(autouse=True)
def little_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(budget, "SLICE_BYTES", 100_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def spilled(key):
    """The last rows are a hundred times as wide as the others."""
    width = pl.when(N < 2700).then(20).otherwise(2000)
    rows = pl.select(n=pl.int_range(3000)).with_columns(key=key, text=pl.lit("").str.zfill(width))
    spill = Spill({"key": rows.schema["key"]})
    for batch in rows.iter_slices(70):
        spill.add(batch)
    return rows, spill


@pytest.mark.parametrize("key", KEYS)
def test_slices_are_bounded_by_bytes_and_match_their_filters(key, tmp_path):
    rows, spill = spilled(KEYS[key])
    found = list(spill.by_slice())
    assert sum(it.height for it in found) == rows.height
    assert max(map(bytes_of, found)) < 1.5 * budget.SLICE_BYTES
    narrow = spill.by_slice(without=["key", "text"])
    for where, part, few in zip(spill.slices.filters, found, narrow, strict=True):
        assert part.equals(rows.filter(where))
        assert few.equals(part[["n"]])
    assert not list(tmp_path.iterdir())


def test_rows_come_back_in_order_or_sorted():
    rows, spill = spilled(KEYS["very large"])
    assert spill.scan().collect().equals(rows)
    assert spill.scan().head(2000).filter(N % 2 == 0).collect().equals(rows[:2000:2])
    assert spill.scan(ascending=True).collect().equals(rows.sort("key", maintain_order=True))
