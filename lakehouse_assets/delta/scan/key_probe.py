"""Looking up integer keys in a local Parquet file. If it is sorted, that beats a Polars scan."""

from collections.abc import Sequence
from itertools import accumulate
from types import SimpleNamespace

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.delta.damage import damaged
from lakehouse_assets.delta.footers import read_footer
from lakehouse_assets.delta.log.deletion_vectors import dead_positions, to_series
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.lookup_values import Values
from lakehouse_assets.delta.scan.reading import POSITION, Reader
from lakehouse_assets.delta.scan.row_groups import row_starts
from lakehouse_assets.model.locations import is_url

# A probe holds all that it decodes.
_MOST_ROWS = 4 << 20


def can_probe(source: Reader, file: DataFile, groups: Sequence[int]) -> bool:
    """Whether `source` reads one column of integers, which the file holds as the table has it."""
    footer, column = read_footer(source.log, file), source.columns[0]
    return (
        len(source.columns) == 1
        and column.dtype.is_integer()
        and not is_url(source.log.store.uri)
        and source.mapping != "id"
        and footer.polars.get(column.physical_name) == column.dtype
        and column.physical_name not in file.partition_values
        and "." not in column.physical_name  # To pyarrow, that can also be a struct's field.
        and sum(footer.parquet.row_group(number).num_rows for number in groups) <= _MOST_ROWS
    )


def probe(source: Reader, file: DataFile, groups: Sequence[int], values: Values) -> pl.DataFrame:
    """The live rows of these row groups that have one of the values, with their positions."""
    footer, column = read_footer(source.log, file).parquet, source.columns[0]
    with source.log.store.open(file.path, file.size) as stream:
        parquet = pq.ParquetFile(stream, metadata=footer, pre_buffer=False)
        try:
            table = parquet.read_row_groups(groups, [column.physical_name], use_threads=False)
        except pa.ArrowInvalid as error:
            raise damaged(source.log, file, error) from None
    # Handed a pyarrow table itself, Polars first imports pyarrow.compute.
    stored = pl.DataFrame(SimpleNamespace(__arrow_c_stream__=table.__arrow_c_stream__)).to_series()
    matching = _matching(stored, values)
    positions = _positions(footer, groups, matching)
    found = pl.DataFrame({column.name: stored.gather(matching), POSITION: positions})
    if not file.vector:
        return found
    return found.filter(~positions.is_in(to_series(dead_positions(source.log, file)).implode()))


def _matching(stored: pl.Series, values: Values) -> pl.Series:
    """The indices of the stored values that are wanted, in order."""
    if stored.dtype == values.dtype and not stored.has_nulls() and stored.is_sorted():
        wanted, sorted_ = values.ascending, pl.first()
        runs = pl.int_ranges(
            sorted_.search_sorted(wanted, "left"),
            sorted_.search_sorted(wanted, "right"),
            dtype=pl.get_index_type(),
        )
        return stored.to_frame().select(runs.explode().drop_nulls()).to_series()
    return stored.is_in(values.series.implode(), nulls_equal=values.has_null).arg_true()


def _positions(footer: pq.FileMetaData, groups: Sequence[int], indices: pl.Series) -> pl.Series:
    """Convert indices among the rows of these row groups to positions in the file."""
    in_file = row_starts(footer)
    starts = [0, *accumulate(in_file[number + 1] - in_file[number] for number in groups)][:-1]
    skipped = [in_file[number] - start for number, start in zip(groups, starts, strict=True)]
    if len(set(skipped)) == 1:
        return indices + skipped[0]
    group = pl.Series(starts, dtype=indices.dtype).search_sorted(indices, "right") - 1
    return indices + pl.Series(skipped, dtype=indices.dtype).gather(group)
