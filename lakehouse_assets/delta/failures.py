"""Libraries' exceptions, turned into ours."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from lakehouse_assets.delta.masking import masked, masking
from lakehouse_assets.errors import DataError, StorageError
from lakehouse_assets.model.quoting import foreign


@contextmanager
def explained(table: str) -> Iterator[None]:
    try:
        with masking():
            yield
    except OSError as error:
        raise StorageError(f"{table}: the storage failed: {foreign(error)}") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"{table}: {summary(error)}") from error


def summary(error: BaseException) -> str:
    """The cause, without the query plan that Polars appends."""
    text = masked(str(error)).split("\n\nResolved plan until failure")[0].strip()
    return f"{type(error).__name__}: {foreign(text)}"
