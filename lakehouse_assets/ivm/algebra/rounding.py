"""Comparing rows whose floats may differ by rounding."""

import math

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import Change

_RELATIVE_ERROR = {pl.Float32: 1e-4, pl.Float64: 1e-9}
_ABSOLUTE_ERROR = 1e-9


def exact_columns(schema: pl.Schema) -> list[str]:
    return [name for name, dtype in schema.items() if "Float" not in str(dtype)]


def beyond_rounding(change: Change) -> Change:
    """Drop from a change the pairs of rows that differ only in their floats' last digits."""
    columns = change.added.columns
    exact = exact_columns(change.added.schema)
    floats = [name for name in columns if name not in exact]
    if not floats or change.added.is_empty() or change.removed.is_empty():
        return change
    # Coarse values first, so that rounding in one column does not upset the order of the next.
    coarse = [pl.col(n).round_sig_figs(4) for n in floats if change.added.schema[n].is_float()]
    place = pl.int_range(pl.len()).over(exact or [pl.lit(0)]).alias("__lh_place")
    added, removed = (
        side.sort(*exact, *coarse, *floats).with_columns(place).with_row_index("__lh_index")
        for side in (change.added, change.removed)
    )
    pairs = added.join(removed, on=[*exact, "__lh_place"], nulls_equal=True, suffix="__lh_other")
    close = pairs.filter(*(_close(pairs[name], pairs[name + "__lh_other"]) for name in floats))
    return Change(
        added.remove(pl.col("__lh_index").is_in(close["__lh_index"].implode())).select(columns),
        removed.remove(pl.col("__lh_index").is_in(close["__lh_index__lh_other"].implode())).select(
            columns
        ),
    )


def _close(left: pl.Series, right: pl.Series) -> pl.Series:
    if left.dtype.is_float():
        tolerance = _RELATIVE_ERROR[left.dtype.base_type()]  # type: ignore[index]
        near = left.is_close(right, rel_tol=tolerance, abs_tol=_ABSOLUTE_ERROR)
        return left.eq_missing(right) | near.fill_null(False)
    tolerance = _RELATIVE_ERROR[pl.Float32 if "Float32" in str(left.dtype) else pl.Float64]
    pairs = zip(left.to_list(), right.to_list(), strict=True)
    return pl.Series([_values_close(*pair, tolerance) for pair in pairs], dtype=pl.Boolean)


def _values_close(left: object, right: object, tolerance: float) -> bool:
    if isinstance(left, dict) and isinstance(right, dict):
        return _values_close([*left, *left.values()], [*right, *right.values()], tolerance)
    if isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        return all(_values_close(*pair, tolerance) for pair in zip(left, right, strict=True))
    if isinstance(left, float) and isinstance(right, float):
        both_nan = math.isnan(left) and math.isnan(right)
        return both_nan or math.isclose(left, right, rel_tol=tolerance, abs_tol=_ABSOLUTE_ERROR)
    return left == right
