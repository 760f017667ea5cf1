"""Translating the errors of the storage and of Polars into `LakehouseError`."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
from polars.io.plugins import register_io_source

from lakehouse_assets.delta.damage import FilesRead, naming_bad_files, noting_reads
from lakehouse_assets.errors import DataError, StorageError
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.storage.redaction import masked, masking


@contextmanager
def explained(table: str) -> Iterator[None]:
    """Raise storage and Polars errors as ours, with the table's name and with secrets masked."""
    try:
        with masking(), noting_reads() as read, naming_bad_files(read):
            yield
    except DataError as error:  # Polars adds its plan to the words of one that a UDF raised.
        error.args = (str(error).split("\n\nThis error occurred")[0], *error.args[1:])
        raise
    except OSError as error:
        raise StorageError(f"{table}: the storage failed: {foreign(error)}") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"{table}: {summary(error)}") from error


def explained_scan(rows: pl.LazyFrame, read: FilesRead) -> pl.LazyFrame:
    """Wrap a scan that the user will collect, so that its errors name the file and no secret."""

    def batches(
        columns: list[str] | None, where: pl.Expr | None, limit: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        kept = rows if limit is None else rows.head(limit)
        kept = kept if where is None else kept.filter(where)
        with masking(), naming_bad_files(read):
            yield from (kept.select(columns) if columns else kept).collect_batches()

    return register_io_source(batches, schema=rows.collect_schema(), is_pure=True)


def summary(error: BaseException) -> str:
    """An error's type and masked message, without the query plan that Polars appends."""
    text = masked(str(error)).split("\n\nResolved plan until failure")[0].strip()
    return f"{type(error).__name__}: {foreign(text)}"
