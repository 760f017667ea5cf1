"""Naming the table in whatever error its step raises."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from lakehouse_assets.delta.failures import explained, summary
from lakehouse_assets.errors import DataError, LakehouseError
from lakehouse_assets.model.dataset import Dataset


@contextmanager
def blamed_on(dataset: Dataset) -> Iterator[None]:
    """Turn any exception into a `LakehouseError` that names the table."""
    try:
        with explained(dataset.name):
            yield
    except LakehouseError as error:
        if dataset.name not in str(error):
            error.args = (f"{dataset.name}: {error}", *error.args[1:])
        raise
    except Exception as error:
        file = getattr(getattr(dataset.function, "__code__", None), "co_filename", None)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        place = f"its function failed at {file}:{frames[-1].lineno}: " if frames else ""
        raise DataError(f"{dataset.name}: {place}{summary(error)}") from error
