"""A landed file into rows."""

from collections.abc import Iterator, Mapping

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.landing import LandedFile, open_file
from lakehouse_assets.model.sources import Files


def read_file(
    source: Files, file: LandedFile, known: Mapping[str, pl.DataType]
) -> Iterator[pl.DataFrame]:
    """Give the file's rows: its data columns, then `_row` and `_rescued`."""
    if not file.size:
        return
    kind = source.format or file.name.rpartition(".")[2]
    with open_file(file) as stream:
        try:
            if kind == "parquet":
                frame = pl.read_parquet(stream)
            elif kind in ("json", "jsonl"):
                frame = pl.read_ndjson(stream).cast(pl.String)
            else:
                frame = pl.read_csv(stream, infer_schema=False)
            for name, dtype in (source.schema or {}).items():
                column = pl.col(name) if name in frame.columns else pl.lit(None, pl.String)
                if dtype == pl.Datetime and frame.schema.get(name) == pl.String:
                    column = column.str.to_datetime(time_zone=dtype.time_zone)
                elif dtype == pl.Date and frame.schema.get(name) == pl.String:
                    column = column.str.to_date()
                frame = frame.with_columns(column.cast(dtype).alias(name))
        except pl.exceptions.PolarsError as error:
            raise BadFileError(f"{file.name}: {error}") from error
    yield frame.with_columns(
        _row=pl.int_range(1, pl.len() + 1, dtype=pl.Int64), _rescued=pl.lit(None, pl.String)
    )
