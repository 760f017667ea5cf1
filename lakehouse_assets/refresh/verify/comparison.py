"""Comparing stored rows with those that they should be, and saying what was found."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.overwriting import differences
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.ivm.algebra.multisets import Change, consolidate, without_equal_pairs
from lakehouse_assets.ivm.algebra.rounding import beyond_rounding, exact_columns
from lakehouse_assets.refresh.steps.renames import listed

DIFFERENCE = "_difference"

Verdict = tuple[str, pl.DataFrame | None]
"""A sentence, which quotes no row, and the differing rows if there is a difference."""


def failed(change: Change) -> Verdict:
    """The verdict on a table that lacks what `change` adds, and holds what it removes."""
    missing, unexpected = change.added.height, change.removed.height
    return f"{missing:,} row(s) are missing, {unexpected:,} unexpected.", labelled(change)


def not_compared(cause: str) -> Verdict:
    return f"It was not compared, since {cause}.", None


def other_columns(stored: Snapshot, given: pl.Schema) -> Verdict | None:
    wanted = stored_schema(stored.name, given)
    if list(wanted.items()) == list(stored.metadata.schema.items()):
        return None
    both = {"missing": wanted, "unexpected": stored.metadata.schema}
    columns = [(k, name, str(t)) for k, each in both.items() for name, t in each.items()]
    rows = pl.DataFrame(columns, [DIFFERENCE, "column", "type"], orient="row")
    return "Its columns differ.", rows.filter(pl.struct("column", "type").is_unique())


def difference(expected: pl.DataFrame, stored: pl.DataFrame, keys: Sequence[str] = ()) -> Change:
    """The change from `stored` to `expected`, ignoring floats that differ only by rounding.

    `keys` only make it faster.
    """
    rest = without_equal_pairs(expected, stored.select(expected.columns), keys)
    return beyond_rounding(consolidate(*rest))


def sliced_difference(expected: pl.LazyFrame, stored: pl.LazyFrame) -> Change:
    """As `difference`, holding only a slice of the equal rows at a time."""
    exact = exact_columns(stored.collect_schema())
    changes = differences(expected, stored, exact)
    if not exact:  # Sliced by their floats, two rows that differ by rounding can lie apart.
        return beyond_rounding(together(list(changes)))
    return together([beyond_rounding(change) for change in changes])


def together(changes: Sequence[Change]) -> Change:
    return Change(pl.concat(it.added for it in changes), pl.concat(it.removed for it in changes))


def unsteady_columns(change: Change) -> Iterator[str]:
    """The columns that differ in the change between two runs of one function."""
    for name in change.added.columns:
        if not difference(change.added.select(name), change.removed).is_empty:
            yield name


def unsteady_note(columns: Sequence[str]) -> str:
    if not columns:
        return ""
    return f" {listed(columns)} was not compared, since it differs at each call."


def labelled(change: Change) -> pl.DataFrame:
    """The rows, led by a `_difference` column, with more underscores if that name is taken."""
    name = DIFFERENCE
    while name in change.added.columns:
        name = f"_{name}"
    sides = {"missing": change.added, "unexpected": change.removed}
    return pl.concat([rows.select(pl.lit(k).alias(name), pl.all()) for k, rows in sides.items()])
