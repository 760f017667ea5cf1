"""Rows as the page shows them, and a change as pairs of a row before and after."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.explorer.text import clipped
from lakehouse_assets.model.cells import page_texts, within_python_range

MOST_LISTED = 1_000
"""Of the rows or files that go with one change."""
_LONGEST_CELL = 2_000


class Cell(NamedTuple):
    column: str
    text: str
    whole: str
    """Tells apart long nested or binary values, whose texts are cut."""


Image = frozenset[Cell]
"""A row without its nulls, so that a new column changes no row."""
Pair = tuple[Image | None, Image | None]


def images(rows: pl.DataFrame) -> list[Image]:
    def cells(values: pl.Series) -> list[Cell | None]:
        wholes: Iterable[str] = [""] * len(values)
        if values.dtype.is_nested() or values.dtype == pl.Binary:
            wholes = map(repr, within_python_range(values.to_frame()).to_series().to_list())
        name, texts = values.name, page_texts(values)
        return [
            None if text is None else Cell(name, text, whole)
            for text, whole in zip(texts, wholes, strict=True)
        ]

    columns = map(cells, rows.get_columns())
    return [frozenset(filter(None, row)) for row in zip(*columns, strict=True)]


def paired(removed: Iterable[Image], added: Iterable[Image], key: Sequence[str]) -> list[Pair]:
    """Pair a removed row with an added one where no other row has their `key`."""
    groups: dict[tuple[Cell, ...], tuple[list[Image], list[Image]]] = defaultdict(lambda: ([], []))
    for side, rows in enumerate((removed, added)):
        for row in sorted(rows, key=sorted):
            groups[tuple(sorted(it for it in row if it.column in key))][side].append(row)
    pairs: list[Pair] = []
    for _, (old, new) in sorted(groups.items()):
        if len(old) == len(new) == 1:
            pairs.append((old[0], new[0]))
        else:
            pairs += [*((row, None) for row in old), *((None, row) for row in new)]
    return pairs


def describe_pair(pair: Pair, columns: Sequence[str]) -> Json:
    before, after = pair
    differs = set() if before is None or after is None else {it.column for it in before ^ after}
    return {
        "before": None if before is None else texts_of(before, columns),
        "after": None if after is None else texts_of(after, columns),
        "differs": [index for index, name in enumerate(columns) if name in differs],
    }


def texts_of(row: Image, columns: Sequence[str]) -> list[str | None]:
    texts = {cell.column: clipped(cell.text, _LONGEST_CELL) for cell in row}
    return [texts.get(name) for name in columns]
