"""Putting new rows in their order of arrival, however many they are."""

import polars as pl

from lakehouse_assets.ivm.streaming.arrival import BATCH, ROW, is_out_of_order
from lakehouse_assets.memory.sorting import sorted_by


def in_arrival_order(rows: pl.LazyFrame) -> pl.LazyFrame:
    """As `by_arrival`, but a sort goes through a spill."""
    return sorted_by(rows, [BATCH, ROW]) if is_out_of_order(rows) else rows
