"""Frames as multisets of rows. Throughout, null equals null and NaN equals NaN."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Literal, TypeVar

import numpy as np
import polars as pl
from polars.datatypes import DataTypeClass

from lakehouse_assets.ivm.algebra.small_frames import collect_sized, stacked, taken

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
_Type = pl.DataType | DataTypeClass

WEIGHT = "__lh_weight"
_SIGN, _KEY = "__lh_sign_", "__lh_key_"
# Up to here, sorting the rows' hashes on one thread is quicker than grouping the rows.
_MOST_ROWS_PAIRED = 200_000


@dataclass(frozen=True)
class Change:
    added: pl.DataFrame
    removed: pl.DataFrame

    @property
    def is_empty(self) -> bool:
        return self.added.is_empty() and self.removed.is_empty()

    @property
    def both(self) -> pl.DataFrame:
        return stacked([self.added, self.removed])


def collect_small(*frames: pl.LazyFrame) -> list[pl.DataFrame]:
    """Collect queries over in-memory rows, without the streaming engine's start-up cost."""
    return pl.collect_all(frames, engine="in-memory")


def without(rows: pl.DataFrame, *names: str) -> pl.DataFrame:
    """As `drop(names, strict=False)`, which runs a query."""
    kept = [name for name in rows.columns if name not in names]
    return rows[kept] if kept else rows.drop(names, strict=False)


def consolidate(added: pl.DataFrame, removed: pl.DataFrame) -> Change:
    """Consolidate a change: cancel each removed row against an equal added one."""
    if added.is_empty() or removed.is_empty():
        return Change(added, removed)
    # Only rows that share a hash can be equal, and hashing is far cheaper than grouping.
    is_few = added.height + removed.height < _MOST_ROWS_PAIRED and added.schema == removed.schema
    if is_few and (unpaired := _unpaired(added, removed)) is not None:
        return unpaired
    ours, theirs = _hashes(added), _hashes(removed)
    if not _repeats(pl.concat([ours, theirs])):
        return Change(added, removed)
    in_removed = ours.is_in(theirs.implode())
    if not in_removed.any():
        return Change(added, removed)
    in_added = theirs.is_in(ours.implode())
    weighed = weigh(added.filter(in_removed).lazy(), removed.filter(in_added).lazy())
    rest = by_sign(collect_sized(weighed, len(ours)))
    return Change(
        pl.concat([added.filter(~in_removed), rest.added]),
        pl.concat([removed.filter(~in_added), rest.removed]),
    )


def _unpaired(added: pl.DataFrame, removed: pl.DataFrame) -> Change | None:
    """Cancel the nth row with a hash against the other side's. None if any such pair differs."""
    if not added.width or any(dtype.is_nested() for dtype in added.dtypes):
        return None
    left, right = np.split(stacked([added, removed]).hash_rows().to_numpy(), [added.height])
    left_order, right_order = left.argsort(), right.argsort()
    left, right = left[left_order], right[right_order]
    places = right.searchsorted(left) + (np.arange(len(left)) - left.searchsorted(left))
    is_paired = (places < len(right)) & (right.take(places, mode="clip") == left)
    if not is_paired.any():
        return Change(added, removed)
    pairs = (added, left_order[is_paired]), (removed, right_order[places[is_paired]])
    one, other = (taken(rows, paired) for rows, paired in pairs)
    floats = [name for name, dtype in one.schema.items() if dtype.is_float()]
    if not one.equals(other) or (floats and differs(one[floats], other[floats]).any()):
        return None
    return Change(*(taken(it, np.delete(np.arange(it.height), paired)) for it, paired in pairs))


def without_equal_pairs(
    added: pl.DataFrame, removed: pl.DataFrame, by: Sequence[str] = ()
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Drop the rows that are equal side by side, once sorted `by`. Grouping costs far more."""
    if added.height != removed.height or added.is_empty():
        return added, removed
    if by:
        added, removed = (
            it if len(by) == 1 and it[by[0]].is_sorted() else it.sort(by) for it in (added, removed)
        )
    unequal = differs(added, removed)
    return added.filter(unequal), removed.filter(unequal)


def weigh(added: pl.LazyFrame, removed: pl.LazyFrame) -> pl.LazyFrame:
    """Each distinct row whose counts differ, with the difference in `WEIGHT`."""
    schema = added.collect_schema()
    signed = [
        rows.select(*schema, pl.lit(weight, pl.Int64).alias(WEIGHT))
        for rows, weight in ((added, 1), (removed, -1))
    ]
    return tally(pl.concat(signed))


def tally(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add up the `WEIGHT` of equal rows, and drop those where it comes to zero."""
    schema = {name: dtype for name, dtype in rows.collect_schema().items() if name != WEIGHT}
    # Grouping turns -0.0 into 0.0, so the signs are keys too, and the values come from a row.
    signs = _zero_signs(schema)
    keys = (pl.col(name).alias(_KEY + name) if name in signs else name for name in schema)
    return (
        rows.group_by(*keys, *signs.values())
        .agg(pl.col(WEIGHT).sum(), *map(pl.first, signs))
        .filter(pl.col(WEIGHT) != 0)
        .select(*schema, WEIGHT)
    )


def by_sign(weighed: pl.DataFrame) -> Change:
    rows, weights = without(weighed, WEIGHT), weighed[WEIGHT].to_numpy()
    places = np.arange(len(weights))
    return Change(*(taken(rows, np.repeat(places, it.clip(0))) for it in (weights, -weights)))


def differs(rows: pl.DataFrame, others: pl.DataFrame, keys: Collection[str] = ()) -> pl.Series:
    """For each pair of rows, whether any value differs. In `keys`, as in a join, -0.0 is 0.0."""

    def column_differs(name: str) -> pl.Series:
        left, right = rows[name], others[name]
        if isinstance(left.dtype, pl.Map):
            left, right = left.map.entries(), right.map.entries()
        unequal = left.ne_missing(right)
        if name in keys or not _has_floats(left.dtype):
            return unequal
        if left.dtype.is_float():
            return unequal | (1 / left).ne_missing(1 / right)
        signs = (_is_negative_zero(pl.lit(it), it.dtype) for it in (left, right))
        return unequal | pl.select(pl.Expr.ne_missing(*signs)).to_series()

    return reduce(or_, map(column_differs, rows.columns))


def changes_key(keys: pl.DataFrame, shift: int) -> pl.Series:
    """Whether each key differs from the one `shift` rows before."""
    return differs(keys, keys.shift(shift), keys.columns)


def has_repeats(rows: pl.DataFrame) -> bool:
    if rows.width == 1 and (values := rows.to_series()).dtype.is_integer():
        return _repeats(values)
    return rows.n_unique() < rows.height


def _repeats(integers: pl.Series) -> bool:
    if integers.has_nulls() or integers.dtype in (pl.Int128, pl.UInt128):
        return integers.n_unique() < len(integers)
    # NumPy sorts several times as fast, and wakes no other thread.
    ascending = np.sort(integers.to_numpy())
    return bool((ascending[1:] == ascending[:-1]).any())


def take_matching(rows: pl.DataFrame, wanted: pl.DataFrame) -> pl.DataFrame:
    """For each row of `wanted`, take one row of `rows` that is equal in `wanted`'s columns."""
    signs = _zero_signs(wanted.schema)
    on = [*wanted.columns, *(_SIGN + name for name in signs)]
    counts = wanted.lazy().with_columns(*signs.values()).group_by(on).agg(pl.len().alias(WEIGHT))
    signed = rows.lazy().with_columns(*signs.values())
    joined = signed.join(counts, on=on, nulls_equal=True, maintain_order="left")
    found = collect_sized(joined, rows.height)
    if found.height > found.select(on).n_unique():
        found = found.filter(pl.int_range(pl.len()).over(on) < pl.col(WEIGHT))
    return found.select(rows.columns)


def having_keys(rows: Frame, keys: pl.DataFrame) -> Frame:
    return _filtered(rows, keys, "semi")


def lacking_keys(rows: Frame, keys: pl.DataFrame) -> Frame:
    return _filtered(rows, keys, "anti")


def roughly_having(rows: pl.LazyFrame, keys: pl.DataFrame) -> pl.LazyFrame:
    """Prefilter by keys, with filters that reach a Parquet scan. Extra rows may remain."""
    for values in keys.iter_columns():
        if values.dtype.is_integer() or values.dtype in (pl.String, pl.Date, pl.Datetime):
            rows = rows.filter(is_among(values.unique()))
    return rows


def is_among(values: pl.Series) -> pl.Expr:
    """Whether the column of that name has one of the values."""
    column = pl.col(values.name)
    if not values.has_nulls():
        return column.is_in(values.implode())
    # With `nulls_equal`, a Parquet scan panics at a page that has no dictionary and no null.
    return column.is_in(values.drop_nulls().implode()) | column.is_null()


def _hashes(rows: pl.DataFrame) -> pl.Series:
    flat = [values for values in rows.get_columns() if not values.dtype.is_nested()]
    if len(flat) == rows.width > 0:
        return rows.hash_rows()
    return pl.DataFrame(flat).hash_rows() if flat else pl.zeros(rows.height, pl.UInt64, eager=True)


def _filtered(rows: Frame, keys: pl.DataFrame, how: Literal["semi", "anti"]) -> Frame:
    if keys.is_empty() and isinstance(rows, pl.DataFrame):
        return rows if how == "anti" else rows.clear()
    other = keys.lazy() if isinstance(rows, pl.LazyFrame) else keys
    return rows.join(other, on=keys.columns, how=how, nulls_equal=True)


def _has_floats(dtype: _Type) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_floats(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return _has_floats(dtype.key) or _has_floats(dtype.value)
    return _has_floats(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype.is_float()


def _zero_signs(schema: Mapping[str, pl.DataType]) -> dict[str, pl.Expr]:
    """For each column with floats, a further key that tells its equal values apart."""
    return {
        name: _is_negative_zero(pl.col(name), dtype).alias(_SIGN + name)
        for name, dtype in schema.items()
        if _has_floats(dtype)
    }


def _is_negative_zero(value: pl.Expr, dtype: _Type) -> pl.Expr:
    """For each float in the value, nested as it is."""
    if isinstance(dtype, pl.Struct):
        # Polars would take a field's own name for a pattern, if it looks like one.
        fields = {str(place): field.dtype for place, field in enumerate(dtype.fields)}
        numbered = value.struct.rename_fields(list(fields)).struct
        return pl.struct(
            _is_negative_zero(numbered.field(name), its).alias(name)
            for name, its in fields.items()
            if _has_floats(its)
        )
    if isinstance(dtype, pl.Map):
        entry = pl.Struct({"key": dtype.key, "value": dtype.value})
        return _is_negative_zero(value.map.entries(), pl.List(entry))
    if isinstance(dtype, pl.Array):
        return _is_negative_zero(value.arr.to_list(), pl.List(dtype.inner))
    if isinstance(dtype, pl.List):
        return value.list.eval(_is_negative_zero(pl.element(), dtype.inner))
    return ((value == 0) & (1 / value < 0)).fill_null(False)
