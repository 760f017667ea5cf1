"""Spilling a large first load to disk, to read it back a slice of the keys at a time."""

from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile, gettempdir

import polars as pl

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ivm.algebra.slicing import slice_count, slices
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE


def by_keys(rows: pl.LazyFrame, keys: Sequence[str], values: int) -> Iterator[pl.DataFrame]:
    """Slices that each hold all rows of their keys, in order. `values` estimates rows x columns.

    A truncate is about every key, so every slice has it.
    """
    if slice_count(values) == 1:
        yield rows.collect()
        return
    # The function runs once, since it need not give the same rows again. The file has no name,
    # so that not even a kill leaves rows behind.
    with TemporaryFile() as file:
        try:
            rows.sink_parquet(file, compression="lz4")
        except (OSError, pl.exceptions.ComputeError) as error:
            if "No space left" not in str(error):
                raise
            raise StorageError(
                f"its first load passes through {gettempdir()}, which has no space left. Nothing "
                "was committed. Set TMPDIR to a folder on a disk with room for the rows."
            ) from error
        file.seek(0)
        spilled = pl.scan_parquet(file)
        height = spilled.select(pl.len()).collect().item()
        is_for_all = pl.col(IS_TRUNCATE) if IS_TRUNCATE in rows.collect_schema() else False
        for chosen in slices(spilled, height, height * len(rows.collect_schema()), keys).filters:
            yield spilled.filter(chosen | is_for_all).collect()
