"""Hash and range partitioning of rows over tasks. Keys that Polars finds equal share a task."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Key

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_ZERO = pl.lit(0, pl.UInt64)


def hash_of(keys: Sequence[Key]) -> pl.Expr:
    parts = [_hashed(key.value, key.dtype, seed) for seed, key in enumerate(keys)]
    return sum(parts, _ZERO)


def has_plain_order(dtype: pl.DataType) -> bool:
    is_exact = dtype.is_integer() or dtype.is_decimal() or dtype.is_temporal()
    return is_exact or dtype in (pl.String, pl.Binary, pl.Boolean)


def range_of(samples: Sequence[tuple[pl.DataFrame, int]], count: int) -> pl.Expr:
    """Which of `count` ranges a row's key lies in. Each sample stands for a number of keys."""
    names = samples[0][0].columns
    weighed = pl.concat(
        keys.select(key=pl.struct(names), weight=total / max(keys.height, 1))
        for keys, total in samples
    )
    weight = pl.col("weight")
    place = ((weight.cum_sum() - weight) / weight.sum() * count).floor().clip(0, count - 1)
    starts = weighed.sort("key").filter(place > place.shift())["key"]
    return pl.lit(starts).search_sorted(pl.struct(names), side="right") if len(starts) else _ZERO


def columns_as_keys(schema: pl.Schema, names: Sequence[str]) -> list[Key]:
    return [Key(pl.col(name), schema[name], name) for name in names]


def comparable(left: Sequence[Key], right: Sequence[Key]) -> tuple[list[Key], list[Key]]:
    """The keys of a join's sides in common types. Leaving a key out only makes buckets coarser."""
    sides: tuple[list[Key], list[Key]] = [], []
    for pair in zip(left, right, strict=True):
        if (dtype := _common(pair[0].dtype, pair[1].dtype)) is not None:
            for side, key in zip(sides, pair, strict=True):
                value = key.value if key.dtype == dtype else key.value.cast(dtype, strict=False)
                side.append(Key(value, dtype, None))
    return sides


def _common(left: pl.DataType, right: pl.DataType) -> pl.DataType | None:
    if left == right:
        return left
    if isinstance(left, _TEXT) and isinstance(right, _TEXT):
        return pl.String()
    if left.is_integer() and right.is_integer():
        return pl.Int128()
    if left.is_float() and right.is_float():
        return pl.Float64()
    if isinstance(left, pl.Decimal) and isinstance(right, pl.Decimal):
        return pl.Decimal(38, max(left.scale, right.scale))
    return None


def _hashed(value: pl.Expr, dtype: object, seed: int) -> pl.Expr:
    if isinstance(dtype, pl.Struct):
        fields = enumerate(dtype.fields, seed)
        hashed = sum((_hashed(value.struct[n - seed], it.dtype, n) for n, it in fields), _ZERO)
    elif isinstance(dtype, pl.List | pl.Array):
        items = value.arr.to_list() if isinstance(dtype, pl.Array) else value
        # Cut short, so that the sum cannot overflow.
        hashed = items.list.eval(_hashed(pl.element(), dtype.inner, seed) // 2**32).list.sum()
    elif isinstance(dtype, pl.Map | pl.Null):
        hashed = _ZERO
    elif isinstance(dtype, _TEXT):
        # A category's number differs between processes.
        hashed = value.cast(pl.String).hash(seed)
    else:
        hashed = value.hash(seed)  # It takes -0.0 for 0.0, and every NaN for the same.
    return pl.when(value.is_not_null()).then(hashed).otherwise(_ZERO)
