"""Blocks of JSON Lines whose objects differ in their keys, at a cost that follows their members.

Polars cuts the lines into members. Python reads only the lines that the patterns leave out, and
those that decide a key's column.
"""

import heapq
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.json.keys import Keys
from lakehouse_assets.ingest.formats.json.rows import RowMaker
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.casts import cast, cast_plain, without_exponents
from lakehouse_assets.ingest.schema.chunk import Chunk, Row
from lakehouse_assets.ingest.schema.json.tokens import (
    SPACE,
    can_cut,
    lines_of,
    members_of,
    numbers_of,
    spread,
    texts_of,
)
from lakehouse_assets.ingest.schema.json.values import Members, only_value

Schema = Mapping[str, pl.DataType]

_CELL = {"row": pl.UInt32, "name": pl.String, "text": pl.String, "exact": pl.String}


def read_sparse_lines(
    block: bytes, line: int, schema: Schema, keys: Keys, types: Schema
) -> Iterator[Chunk] | None:
    """None, with `keys` untouched, unless each line that is not blank is one object.

    `types` is the part of `schema` whose columns may come typed, and not as text.
    """
    lines = lines_of(block)
    filled = (~lines.str.contains(f"^{SPACE}$")).arg_true()
    lines, numbers = lines.gather(filled), filled.cast(pl.Int64) + line
    is_odd = ~can_cut(lines, "{")
    odd = {}
    for row in is_odd.arg_true():
        try:
            odd[row] = only_value(lines[row], numbers[row])
        except BadFileError:
            return None
        if type(odd[row]) is not Members:
            return None
    members = members_of(lines.set(is_odd, None))
    rows = dict(_deciding_rows(lines, numbers, members, odd, RowMaker(keys, schema), keys))
    cells = _cells(members.filter(~pl.col("row").is_in(list(rows))), schema, keys)
    if rows:
        cells = pl.concat([cells, _cells_of_rows(rows)]).sort("row", maintain_order=True)
    return _chunks(cells, numbers, types)


def _deciding_rows(
    lines: pl.Series,
    numbers: pl.Series,
    members: pl.DataFrame,
    odd: dict[int, Any],
    maker: RowMaker,
    keys: Keys,
) -> Iterator[tuple[int, Row]]:
    """Read, in order, the `odd` rows and those with a key that is repeated or not yet settled."""
    grouped = members.group_by("key").agg("row")
    rows_of = dict(zip(grouped["key"], grouped["row"], strict=True))
    again = grouped["row"].list.eval(pl.element().filter(pl.element().diff() == 0))
    repeated = again.explode().drop_nulls()
    due = [*odd, *repeated, *(rows[0] for key, rows in rows_of.items() if not keys.is_known(key))]
    heapq.heapify(due)
    last, followed = -1, 0
    while True:
        for key in keys.unsettled[followed:]:
            for row in rows_of.pop(key, ()):
                heapq.heappush(due, row)
        followed = len(keys.unsettled)
        if not due:
            return
        if (row := heapq.heappop(due)) > last:
            last, line = row, numbers[row]
            yield row, maker.row(line, odd.pop(row, None) or only_value(lines[row], line), 0)


def _cells(members: pl.DataFrame, schema: Schema, keys: Keys) -> pl.DataFrame:
    present = members["key"].unique()
    names = members["key"].replace_strict(
        present, [keys.name_of(key) for key in present], return_dtype=pl.String
    )
    exact = pl.lit(None, pl.String)
    if numeric := [name for name, dtype in schema.items() if dtype.is_numeric()]:
        numbers = numbers_of(members["token"]).set(~names.is_in(numeric), None)
        is_float = names.is_in([name for name in numeric if schema[name].is_float()])
        exact = pl.lit(numbers.zip_with(is_float, without_exponents(numbers.set(is_float, None))))
    return members.select("row", name=names, text=texts_of(members["token"]), exact=exact)


def _cells_of_rows(rows: dict[int, Row]) -> pl.DataFrame:
    cells = [
        (at, name, text, row.exact.get(name))
        for at, row in rows.items()
        for name, text in zip(row.names, row.texts, strict=True)
    ]
    return pl.DataFrame(cells, _CELL, orient="row")


def _chunks(cells: pl.DataFrame, numbers: pl.Series, types: Schema) -> Iterator[Chunk]:
    typed = dict(_typed(cells, types))
    kinds = [*typed.values(), cells.filter(~pl.col("name").is_in([*chain(*typed)]))]
    names = cells["name"].unique(maintain_order=True).to_list()
    step = limits.rows_at_once(len(names))
    for start in range(0, len(numbers), step):
        yield _chunk([_between(it, start, step) for it in kinds], names, numbers.slice(start, step))


def _typed(cells: pl.DataFrame, types: Schema) -> Iterator[tuple[tuple[str, ...], pl.DataFrame]]:
    """For each type, the columns whose values all have its standard spelling, and their cells.

    Casting them here skips the nulls, which are most of each column.
    """
    for dtype in dict.fromkeys(types.values()):
        if dtype == pl.String or dtype.is_nested():
            continue
        names = [name for name in types if types[name] == dtype]
        some = cells.filter(pl.col("name").is_in(names))
        if dtype.is_numeric() or dtype == pl.Datetime:
            values = cast(some["exact" if dtype.is_numeric() else "text"], dtype)
        else:
            values = some.select(cast_plain(pl.col("text"), dtype)).to_series()
        odd = set(some["name"].filter(values.is_null() & some["text"].is_not_null()).unique())
        if fitting := tuple(name for name in names if name not in odd):
            yield (
                fitting,
                some.select("row", "name", text=values).filter(pl.col("name").is_in(fitting)),
            )


def _between(cells: pl.DataFrame, start: int, length: int) -> pl.DataFrame:
    first, end = cells["row"].search_sorted(pl.Series([start, start + length]))
    return cells[first:end].with_columns(cells["row"][first:end] - start)


def _chunk(kinds: list[pl.DataFrame], names: list[str], numbers: pl.Series) -> Chunk:
    """The last of the `kinds` of cells is those that are still text."""
    height = len(numbers)
    columns: dict[str, pl.Series] = {}
    for cells in kinds:
        columns |= spread(cells[["row", "name", "text"]], height)
    exact = spread(kinds[-1][["row", "name", "exact"]].drop_nulls("exact"), height)
    frame = pl.DataFrame([columns[it] for it in names if it in columns] or None, height=height)
    return Chunk(frame, lambda at: f"line {numbers[at]}", exact)
