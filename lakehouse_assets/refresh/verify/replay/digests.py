"""Digests of the keys or rows in which an erasure made a table differ from its replay.

A digest has 20 bits, too few to single out a guessed value among millions. It is only ever stored
for what the table or its input still holds.
"""

import hashlib
from collections.abc import Collection

import polars as pl

MOST = 10_000
"""With more, over one in a hundred of the other differences would be excused by chance."""


def digests(values: pl.DataFrame) -> list[int]:
    """One digest for each row, whatever its columns' names, order and widths, and its nulls."""
    flat = [it for it in values.iter_columns() if not it.dtype.is_nested()]
    rows = pl.DataFrame(flat).iter_rows() if flat else [()] * values.height
    texts = (repr(sorted(str(it) for it in row if it is not None)) for row in rows)
    return [int(hashlib.sha256(text.encode()).hexdigest()[:5], 16) for text in texts]


def having_digests(values: pl.DataFrame, wanted: Collection[int]) -> pl.Series:
    if not wanted:
        return pl.repeat(False, values.height, eager=True)
    return pl.Series(digests(values), dtype=pl.Int64).is_in(list(wanted))
