"""How much a file may hold, and how much of it is in memory at once."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError

RECORD_BYTES = 32 << 20
COLUMNS = 10_000
NESTING = 100
EXPANDED_BYTES = 256 << 20
EXPANSION = 200
WINDOW_BYTES = 128 << 20
MEMBERS = 10_000
WORKBOOK_BYTES = 512 << 20
AVRO_BLOCK_BYTES = 128 << 20

BLOCK_BYTES = 8 << 20
CHUNK_CELLS = 1_000_000


def cells_in(dtypes: Iterable[Any]) -> int:
    """How many cells a row of these types holds, with one for each field of a struct."""
    return sum(
        cells_in(it.to_schema().values()) if isinstance(it, pl.Struct) else 1 for it in dtypes
    )


def rows_at_once(columns: int) -> int:
    """A block of very short rows grows manyfold as columns."""
    return max(1, 3 * CHUNK_CELLS // (columns + 2))


def record_too_long(line: int) -> BadFileError:
    return BadFileError(
        f"line {line}: the record is longer than the limit of {RECORD_BYTES >> 20} MiB. "
        "Look for a quote or a bracket that is never closed, or split the record."
    )


def too_many_columns(place: str) -> BadFileError:
    return BadFileError(
        f"{place}: there are more columns than the limit of {COLUMNS:,}. "
        "Deliver repeated values as rows, or nest them in one column."
    )


def too_deep(place: str) -> BadFileError:
    return BadFileError(
        f"{place}: values are nested deeper than the limit of {NESTING} levels. Flatten them."
    )


class Expansion:
    """Counts what a landed file expands to, through all its layers, and refuses too much."""

    def __init__(self, size: int) -> None:
        self.limit = max(EXPANDED_BYTES, EXPANSION * size)
        self._size, self._total = size, 0

    def add(self, size: int) -> None:
        self._total += size
        if self._total > self.limit:
            raise BadFileError(
                f"it expands past the limit of {EXPANDED_BYTES >> 20} MiB or {EXPANSION} times its "
                "size, whichever is more. Deliver it uncompressed, or in smaller files."
            )

    def anew(self) -> "Expansion":
        """A new count from zero, for another pass over the same file."""
        return Expansion(self._size)
