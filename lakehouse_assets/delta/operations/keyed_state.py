"""State rows that are looked up and replaced by key, at a cost that follows the change.

They lie in a few immutable Parquet parts, oldest first. A key's rows are those of the newest
part that mentions it. A part is merged into the one before once it nears its size.
"""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.transaction.encoding import parquet_bytes
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys, roughly_having
from lakehouse_assets.state.records import STATE_FOLDER, Part, Parts

_GONE = "__lh_gone"
_GROWTH = 4


@dataclass(frozen=True)
class KeyedRows:
    log: Log
    keys: Sequence[str]
    parts: Parts = ()
    schema: Mapping[str, pl.DataType] | None = None
    """Set where older parts may lack columns."""

    def scan(self, wanted: pl.DataFrame | None = None) -> pl.LazyFrame:
        """All rows, or those with the keys in `wanted`. There must be at least one part."""
        rows = self._newest(self.parts, wanted).filter(~pl.col(_GONE)).drop(_GONE)
        return rows if wanted is None else having_keys(rows, wanted)

    def replacing(
        self, transaction: Transaction, rows: pl.DataFrame, gone: pl.DataFrame | None = None
    ) -> Self:
        """Stage a part that upserts `rows` by key and deletes the other keys in `gone`."""
        marked = rows.with_columns(pl.lit(False).alias(_GONE))
        parts = list(self.parts) if self.keys else []
        if parts and gone is not None:
            emptied = lacking_keys(gone.lazy(), rows.select(self.keys)).collect()
            emptied = emptied.with_columns(pl.lit(True).alias(_GONE))
            marked = pl.concat([marked, emptied], how="diagonal")
        if parts and marked.is_empty():
            return self
        older: list[Part] = []
        while parts and parts[-1].rows <= _GROWTH * (marked.height + _count(older)):
            older.insert(0, parts.pop())
        if older:
            marked = self._merged(older, marked)
        if not parts:
            marked = marked.filter(~pl.col(_GONE))
        part = put_part(transaction, marked.sort(self.keys) if self.keys else marked)
        return replace(self, parts=(*parts, part))

    def _merged(self, older: Sequence[Part], marked: pl.DataFrame) -> pl.DataFrame:
        kept = lacking_keys(self._newest(older, None), marked.select(self.keys))
        return pl.concat([kept.collect(), marked])

    def _newest(self, parts: Sequence[Part], wanted: pl.DataFrame | None) -> pl.LazyFrame:
        scans = [self._widened(scan_part(self.log, part)) for part in parts]
        frames = []
        for index, rows in enumerate(scans):
            current = rows if wanted is None else roughly_having(rows, wanted)
            if later := [scan.select(self.keys) for scan in scans[index + 1 :]]:
                current = current.join(pl.concat(later), self.keys, "anti", nulls_equal=True)
            frames.append(current)
        return pl.concat(frames)

    def _widened(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if self.schema is None:
            return rows
        have = rows.collect_schema()
        if [*have.items()] == [*self.schema.items(), (_GONE, pl.Boolean)]:
            return rows
        # Not strict, because only that cast fills a struct's missing fields.
        columns = (
            (pl.col(name) if name in have else pl.lit(None)).cast(dtype, strict=False).alias(name)
            for name, dtype in self.schema.items()
        )
        return rows.select(*columns, _GONE)


class UniqueRows(KeyedRows):
    """Rows with a `schema` and one unique key column, which one scan reads with no join."""

    def read(self) -> pl.DataFrame:
        if not self.parts:
            return pl.DataFrame(schema=self.schema)
        rows = self._merged(self.parts)
        return (rows.remove(rows[_GONE]) if rows[_GONE].any() else rows).drop(_GONE)

    def _merged(self, older: Sequence[Part], marked: pl.DataFrame | None = None) -> pl.DataFrame:
        [key], schema = self.keys, {**(self.schema or {}), _GONE: pl.Boolean()}
        paths = [path for part in older for path in part.paths]
        scan = self.log.store.scan_parquet(
            paths, schema=schema, missing_columns="insert", extra_columns="ignore"
        )
        rows = scan.collect() if marked is None else scan.collect().vstack(marked)
        # The oldest part is most of the rows, so its keys are not hashed.
        later = rows[key][older[0].rows :]
        is_replaced = rows[key][: older[0].rows].is_in(later.implode())
        is_replaced.append(~later.is_last_distinct())
        return rows.remove(is_replaced) if is_replaced.any() else rows


def put_part(transaction: Transaction, rows: pl.DataFrame) -> Part:
    path = f"{STATE_FOLDER}/parts/{uuid.uuid4().hex}.parquet"
    transaction.put(path, parquet_bytes(rows))
    return Part(path=path, rows=rows.height)


def as_one_part(pieces: Sequence[Part]) -> Parts:
    """Combine parts that share no key into one part of a `KeyedRows`, or none if there are none."""
    return (Part(rows=_count(pieces), pieces=tuple(pieces)),) if len(pieces) > 1 else tuple(pieces)


def scan_part(log: Log, part: Part) -> pl.LazyFrame:
    return log.store.scan_parquet(part.paths)


def _count(parts: Sequence[Part]) -> int:
    return sum(part.rows for part in parts)
