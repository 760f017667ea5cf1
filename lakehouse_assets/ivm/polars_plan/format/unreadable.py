"""Turns any failure to parse a plan into `Unreadable`, since Polars' format may have changed."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from lakehouse_assets.ivm.errors import Unprovable, Unreadable


def unreadable(what: str, advice: str = "") -> Unreadable:
    return Unreadable(f"we cannot read {what} in the plans of Polars {pl.__version__}{advice}")


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except Unprovable:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise unreadable(what) from error
