"""`Chunk`, the batch of untyped rows that every format's reader yields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from lakehouse_assets.ingest.schema import limits


@dataclass(frozen=True)
class Chunk:
    """Some rows of a file, under the table's column names, before `schema` types them."""

    frame: pl.DataFrame
    place: Callable[[int], str]
    """Where a row of the frame is in the file, as in "line 7"."""
    exact: Mapping[str, pl.Series] = field(default_factory=dict)
    """Normalised text of values that no decimal mark applies to, such as JSON's numbers."""
    semicolons: bool = False
    """Whether the separator is a semicolon, which suggests a decimal comma."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """In a CSV file or a sheet, each column's header as it is written."""
    left_out: tuple[str, ...] = ()
    """The place and the reason of each row that was dropped as not being data."""

    def slice(self, start: int, length: int) -> "Chunk":
        return Chunk(
            self.frame.slice(start, length),
            lambda at: self.place(start + at),
            {name: column.slice(start, length) for name, column in self.exact.items()},
            self.semicolons,
            self.headers,
        )


class Row(NamedTuple):
    number: int
    """Its line, or its row in the sheet."""
    names: tuple[str, ...]
    texts: list[str | None]
    exact: Mapping[str, str]
    size: int


def chunks_of(rows: Iterable[Row], unit: str) -> Iterator[Chunk]:
    """Gather rows, which may differ in their columns, into chunks of bounded size."""
    batch: list[Row] = []
    names: dict[str, None] = {}
    size = 0
    for row in rows:
        if not batch or row.names is not batch[-1].names:
            names.update(dict.fromkeys(row.names))
        batch.append(row)
        size += row.size
        # A Python row costs about as much as eight cells.
        if size >= limits.BLOCK_BYTES or len(batch) * (len(names) + 8) >= limits.CHUNK_CELLS:
            yield _chunk(batch, tuple(names), unit)
            batch, names, size = [], {}, 0
    if batch:
        yield _chunk(batch, tuple(names), unit)


def _chunk(rows: list[Row], names: tuple[str, ...], unit: str) -> Chunk:
    aligned = (
        row.texts
        if row.names == names
        else map(dict(zip(row.names, row.texts, strict=True)).get, names)
        for row in rows
    )
    columns = dict(zip(names, zip(*aligned, strict=True), strict=True))
    frame = pl.DataFrame(columns or None, dict.fromkeys(names, pl.String) or None, height=len(rows))
    exact = {
        name: pl.Series([row.exact.get(name) for row in rows], dtype=pl.String)
        for name in set().union(*(row.exact for row in rows))
    }
    numbers = [row.number for row in rows]
    return Chunk(frame, lambda at: f"{unit} {numbers[at]}", exact)
