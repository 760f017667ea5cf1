"""Sorted, Z-ordered and clustered file layouts, and the file tags that record them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import polars as pl

from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.delta.protocol.metadata import Metadata

PROVIDER = "lakehouse-assets"
FILLED_FOR = "lakehouse.filledFor"
"""A tag: the target size for which the file was filled, so that it never counts as small."""

_ROW = "__lh_row"
Kind = Literal["sortedBy", "zOrderedBy", "clusteredBy"]


@dataclass(frozen=True)
class Layout:
    """How rows are ordered across files. With no columns, they stay in the order written."""

    kind: Kind = "sortedBy"
    columns: tuple[str, ...] = ()

    def action_fields(self, metadata: Metadata, filled_for: int | None = None) -> Json:
        """The tags and the clustering provider for the `add` action of a file in this layout."""
        tags = {FILLED_FOR: str(filled_for)} if filled_for else {}
        if not self.columns:
            return {"tags": tags} if tags else {}
        names = json.dumps([metadata.columns[name].physical_name for name in self.columns])
        provider = {"clusteringProvider": PROVIDER} if self.kind == "clusteredBy" else {}
        return {"tags": {f"lakehouse.{self.kind}": names, **tags}, **provider}

    def describes(self, metadata: Metadata, file: DataFile) -> bool:
        return _tagged(metadata, file, self.kind) == self.columns

    def split(self, keys: pl.DataFrame, count: int) -> list[pl.Series]:
        """The row numbers of each of about `count` files. `keys` has this layout's columns."""
        rows = keys.select(self.columns).with_row_index(_ROW)
        if self.kind != "sortedBy":
            return [tile[_ROW] for tile in _tiles(rows, self.columns, count)]
        return even_parts(rows.sort(self.columns, maintain_order=True)[_ROW], count)


def key_order(metadata: Metadata, files: Sequence[DataFile]) -> Layout:
    """The sort order for compaction: the last write's keys, else delivery order, else none."""
    for file in reversed(files):
        if columns := _tagged(metadata, file, "sortedBy"):
            return Layout("sortedBy", columns)
    if {"_delivery", "_row"} <= set(metadata.schema):
        arrival = (name for name in ("_delivery", "_row") if name not in metadata.partition_by)
        return Layout("sortedBy", tuple(arrival))
    return Layout()


def sort_columns(metadata: Metadata, fields: Json) -> tuple[str, ...]:
    """The columns that a file with these `Layout.action_fields` is sorted by."""
    return _tagged(metadata, DataFile(fields), "sortedBy")


def even_parts(rows: pl.Series, count: int) -> list[pl.Series]:
    cuts = sorted({len(rows) * number // count for number in range(count + 1)})
    return [rows[start:end] for start, end in pairwise(cuts)]


def _tagged(metadata: Metadata, file: DataFile, kind: Kind) -> tuple[str, ...]:
    if (tag := file.tags.get(f"lakehouse.{kind}")) is None:
        return ()
    names, physical = metadata.logical_names, json.loads(tag)
    return tuple(names[each] for each in physical) if set(physical) <= set(names) else ()


def _tiles(rows: pl.DataFrame, columns: Sequence[str], count: int) -> list[pl.DataFrame]:
    """Cut rows into `count` boxes: slabs by the first column, each cut up by the others.

    Files cut from a Z-curve overlap wherever the curve jumps. These boxes do not.
    """
    if rows.is_empty():
        return []
    rows = rows.sort(columns)
    if count == 1:
        return [rows]
    slabs = max(2, round(count ** (1 / len(columns))))
    shares = [count * number // slabs for number in range(slabs + 1)]
    first = rows[columns[0]]
    starts, reach = first.ne_missing(first.shift()).arg_true(), rows.height // slabs // 4
    inner = (_between_values(rows.height * share // count, starts, reach) for share in shares[1:-1])
    cuts = [0, *inner, rows.height]
    tiles = []
    for (start, end), (before, after) in zip(pairwise(cuts), pairwise(shares), strict=True):
        slab = rows[start:end]
        tiles += _tiles(slab, columns[1:], after - before) if len(columns) > 1 else [slab]
    return [tile for tile in tiles if tile.height]


def _between_values(cut: int, starts: pl.Series, reach: int) -> int:
    """Move a cut to where the value changes, if that is near, so that a lookup reads one side."""
    index = int(starts.search_sorted(cut))
    near = [at for at in starts[max(index - 1, 0) : index + 1] if abs(at - cut) <= reach]
    return int(min(near, key=lambda at: abs(at - cut), default=cut))
