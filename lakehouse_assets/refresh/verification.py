"""Comparing a stored view with a recomputation."""

import math
from collections.abc import Callable

import polars as pl

from lakehouse_assets.algebra.multisets import Change
from lakehouse_assets.delta.fitting import fit
from lakehouse_assets.delta.replacing import differences
from lakehouse_assets.delta.scanning import scan
from lakehouse_assets.delta.schema import stored_schema
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.refresh.view import ViewStep

DIFFERENCE = "_difference"

_RELATIVE_ERROR = {pl.Float32: 1e-4, pl.Float64: 1e-9}
_ABSOLUTE_ERROR = 1e-9


Verdict = tuple[str, pl.DataFrame | None]
"""A sentence, and the differing rows if there is a difference."""


def verdict(
    stored: Snapshot, step: ViewStep, part: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> Verdict:
    """`part` picks, of the view's flagged rows, those that this table should hold."""
    expected = part(step.plain_rows())
    wanted = stored_schema(stored.name, expected.collect_schema())
    if list(wanted.items()) != list(stored.metadata.schema.items()):
        both = {"missing": wanted, "unexpected": stored.metadata.schema}
        columns = [(k, name, str(t)) for k, each in both.items() for name, t in each.items()]
        listed = pl.DataFrame(columns, [DIFFERENCE, "column", "type"], orient="row")
        return "Its columns differ.", listed.filter(pl.struct("column", "type").is_unique())
    rows, note = differing_rows(stored, expected), ""
    if rows.height and step.plan and step.plan.breaks_ties:
        note = " that breaks ties by the other columns; Polars alone broke them otherwise"
        rows = differing_rows(stored, part(step.settled_rows()[0]))
    if rows.is_empty():
        return f"Its {stored.rows or 0:,} row(s) equal a recomputation{note}.", None
    missing = (rows.to_series() == "missing").sum()
    return f"{missing:,} row(s) are missing, {rows.height - missing:,} unexpected.", rows


def differing_rows(stored: Snapshot, expected: pl.LazyFrame) -> pl.DataFrame:
    """Rows marked "missing" or "unexpected". Floats may differ by rounding."""
    schema = stored.metadata.schema
    if expected.collect_schema() != schema:
        expected = expected.map_batches(
            lambda rows: fit(stored.name, rows, schema), schema=schema, streamable=True
        )
    exact = exact_columns(schema)
    changes = differences(expected, scan(stored), 2 * (stored.rows or 0), exact)
    if not exact:  # Sliced by their floats, two rows that differ by rounding can lie apart.
        added, removed = zip(*((it.added, it.removed) for it in changes), strict=True)
        return marked(beyond_rounding(Change(pl.concat(added), pl.concat(removed))))
    return pl.concat([marked(beyond_rounding(change)) for change in changes])


def exact_columns(schema: pl.Schema) -> list[str]:
    return [name for name, dtype in schema.items() if "Float" not in str(dtype)]


def beyond_rounding(change: Change) -> Change:
    """The change, less the pairs of rows that differ only in their floats' last digits."""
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


def marked(change: Change) -> pl.DataFrame:
    """The mark is the first column. Its name gets more underscores if the view has that name."""
    name = DIFFERENCE
    while name in change.added.columns:
        name = f"_{name}"
    sides = {"missing": change.added, "unexpected": change.removed}
    return pl.concat([rows.select(pl.lit(k).alias(name), pl.all()) for k, rows in sides.items()])
