"""State rows that are looked up and replaced by key, at a cost that follows the change.

They lie in a few immutable Parquet parts, oldest first. A key's rows are those of the newest
part that mentions it. A part is merged into the one before once it nears its size, so a row is
written again a number of times that grows with the logarithm of the state's size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.operations.state_parts import put_part, scan_part, search_part
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.algebra.small_frames import collect_sized, stacked
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.state.records import Part, Parts

_GONE, _AGE = "__lh_gone", "__lh_age"
_GROWTH = 4
_GUESSED_ROW_BYTES = 256
# So small a part is read whole, and once for all of its searches and its merge.
_BYTES_HELD = 256 << 10


@dataclass(frozen=True)
class KeyedRows:
    log: Log
    keys: Sequence[str]
    parts: Parts = ()
    schema: Mapping[str, pl.DataType] | None = None
    """Set where older parts may lack columns."""
    _held: dict[Part, pl.DataFrame] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def scan(self, wanted: pl.DataFrame | None = None) -> pl.LazyFrame:
        """All rows, or those with the keys in `wanted`. There must be at least one part."""
        rows = self._newest(self.parts, wanted).filter(~pl.col(_GONE)).drop(_GONE)
        return rows if wanted is None else having_keys(rows, wanted)

    def replacing(
        self, transaction: Transaction, rows: pl.DataFrame, gone: pl.DataFrame | None = None
    ) -> Self:
        """Stage a part that upserts `rows` by key and deletes the other keys in `gone`.

        In a sliced transaction it is a piece for `extended`, and is merged with no other.
        """
        marked = rows.with_columns(pl.lit(False).alias(_GONE))
        parts = self.parts if self.keys else ()
        if parts and gone is not None:
            emptied = lacking_keys(gone, rows[list(self.keys)])
            emptied = emptied.with_columns(pl.lit(True).alias(_GONE))
            marked = pl.concat([marked, emptied], how="diagonal")
        if parts and marked.is_empty():
            return self
        staying, older = (parts, ()) if transaction.is_sliced else _split(parts, marked.height)
        if older and not self._fit_in_memory(older):
            return self._compacted(transaction, staying, older, marked)
        if older:
            marked = self._merged(older, marked)
        return replace(self, parts=(*staying, self._put(transaction, marked, staying)))

    def extended(self, transaction: Transaction, pieces: Sequence[Part]) -> Self:
        """Add staged pieces that share no key as the newest part."""
        newest = as_one_part(pieces)
        staying, older = _split(self.parts, _count(pieces))
        if not (newest and older):
            return replace(self, parts=(*self.parts, *newest))
        transaction.staging.make_durable()  # They are read back.
        compacted = self._compacted(transaction, staying, (*older, *newest), None)
        for piece in pieces:
            transaction.staging.drop(piece.path)
        return compacted

    def _put(self, transaction: Transaction, marked: pl.DataFrame, staying: Parts) -> Part:
        if not staying:
            marked = marked.filter(~pl.col(_GONE))
        return put_part(transaction, marked.sort(self.keys) if self.keys else marked, self._indexed)

    @property
    def _indexed(self) -> Sequence[str]:
        return self.keys

    def _fit_in_memory(self, parts: Parts) -> bool:
        return sum(it.memory or it.rows * _GUESSED_ROW_BYTES for it in parts) <= budget.SLICE_BYTES

    def _merged(self, older: Sequence[Part], marked: pl.DataFrame) -> pl.DataFrame:
        kept = lacking_keys(self._newest(older, None), marked.select(self.keys))
        return stacked([collect_sized(kept, _count(older)), marked])

    def _compacted(
        self, transaction: Transaction, staying: Parts, older: Parts, marked: pl.DataFrame | None
    ) -> Self:
        """Merge `older` and then `marked` into one part, a slice of the keys at a time."""
        frames = [self._widened(scan_part(self.log, part)) for part in older]
        frames += [] if marked is None else [marked.lazy()]
        types, age = frames[-1].collect_schema(), pl.col(_AGE)
        spill = Spill({name: types[name] for name in self.keys})
        for number, rows in enumerate(frames):
            spill.extend(rows.select(*types, pl.lit(number, pl.UInt32).alias(_AGE)))
        newest = (it.filter(age == age.max().over(self.keys)).drop(_AGE) for it in spill.by_slice())
        pieces = [self._put(transaction, rows, staying) for rows in newest]
        return replace(self, parts=(*staying, *as_one_part(pieces)))

    def _newest(self, parts: Sequence[Part], wanted: pl.DataFrame | None) -> pl.LazyFrame:
        # By any other column, a search would miss the rows that replace those it finds.
        if wanted is None or not (keys := [it for it in self.keys if it in wanted.columns]):
            scans = [self._widened(self._scan(part)) for part in parts]
        else:
            scans = [self._widened(self._search(part, wanted[keys])) for part in parts]
            if len(scans) > 1:
                scans = [it.lazy() for it in pl.collect_all(scans, engine="in-memory")]
        frames = []
        for index, rows in enumerate(scans):
            current = rows
            if later := [scan.select(self.keys) for scan in scans[index + 1 :]]:
                current = rows.join(pl.concat(later), self.keys, "anti", nulls_equal=True)
            frames.append(current)
        return pl.concat(frames)

    def _scan(self, part: Part) -> pl.LazyFrame:
        return self._held[part].lazy() if part in self._held else scan_part(self.log, part)

    def _search(self, part: Part, keys: pl.DataFrame) -> pl.LazyFrame:
        if part not in self._held and not part.index and 0 < part.memory <= _BYTES_HELD:
            self._held[part] = scan_part(self.log, part).collect()
        return self._scan(part) if part in self._held else search_part(self.log, part, keys)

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

    @property
    def _indexed(self) -> Sequence[str]:
        return ()

    def _fit_in_memory(self, parts: Parts) -> bool:
        return True  # They are always read whole.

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


def _split(parts: Parts, rows: int) -> tuple[Parts, Parts]:
    """The parts that stay, and those to merge with a new part of so many rows."""
    cut = len(parts)
    while cut and parts[cut - 1].rows <= _GROWTH * (rows + _count(parts[cut:])):
        cut -= 1
    return parts[:cut], parts[cut:]


def as_one_part(pieces: Sequence[Part]) -> Parts:
    """Combine parts that share no key into one part of a `KeyedRows`, or none if there are none."""
    if len(pieces) < 2:
        return tuple(pieces)
    memory = sum(it.memory for it in pieces)
    return (Part(rows=_count(pieces), pieces=tuple(pieces), memory=memory),)


def _count(parts: Sequence[Part]) -> int:
    return sum(part.rows for part in parts)
