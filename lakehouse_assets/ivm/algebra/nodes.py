"""The operators that a Polars plan is parsed into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache

import polars as pl

from lakehouse_assets.ivm.algebra.small_frames import distinct
from lakehouse_assets.ivm.algebra.totals import Totals

Origin = tuple[int, str]
"""An input's number, and a column of it."""

Apply = Callable[[pl.LazyFrame, Sequence[str]], pl.LazyFrame]
"""Runs an operator on rows, carrying the named hidden columns through."""


@dataclass(frozen=True, eq=False)
class SortKey:
    value: pl.Expr
    columns: frozenset[str]
    descending: bool = False
    nulls_last: bool = False


@dataclass(frozen=True, eq=False)
class Order:
    """The sort order that Polars would give a node's rows. Tables themselves have none."""

    keys: tuple[SortKey, ...] = ()
    lost: str | None = None
    """Advice for the user, set if the function relies on an order that `keys` cannot express."""
    is_laid_out: bool = False
    """Ties in `keys` are in the order that concat, explode or unpivot produced."""

    @property
    def columns(self) -> set[str]:
        return {column for key in self.keys for column in key.columns}

    def blurred(self, *, lays_out: bool = False) -> "Order":
        """The order after an operator that preserves it in Polars, but loses the sort columns."""
        advice = "keep the sort columns as they are, or sort again just before it"
        return Order((), self.lost or (advice if self.keys else None), self.is_laid_out or lays_out)


@dataclass(frozen=True, eq=False)
class Key:
    value: pl.Expr
    dtype: pl.DataType
    column: str | None
    """The column's name, if the key is a plain column."""


@dataclass(frozen=True, eq=False)
class Premise:
    """A condition on every input row, without which the operator's change rule is wrong."""

    is_broken: pl.Expr
    obstacle: str


@dataclass(frozen=True, eq=False)
class Span:
    """The values of a column from `low` to `high`, both included."""

    column: str
    low: pl.Expr
    high: pl.Expr


@dataclass(frozen=True, eq=False)
class Turn:
    """A row-wise step as it was on an earlier day."""

    apply: Apply
    differs: pl.Expr | None
    """Selects the input rows that it may treat otherwise now. None stands for all."""
    spans: tuple[Span, ...]
    """If there are any, each of those rows lies in one."""


@dataclass(frozen=True, eq=False)
class Original:
    """The step of the Polars plan that a node was parsed from, for the self-check."""

    inputs: tuple["Node", ...]
    run: Callable[[Sequence[pl.LazyFrame]], pl.LazyFrame]
    """Runs that step in Polars, unchanged, on other inputs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    label: str
    schema: pl.Schema
    inputs: tuple["Node", ...] = ()
    lineage: Mapping[str, frozenset[Origin]] = field(default_factory=dict)
    """The input columns that each output column is computed from."""
    uses: frozenset[Origin] = frozenset()
    """The input columns that decide which rows there are."""
    passes: Mapping[str, Origin] = field(default_factory=dict)
    """The columns that hold an input's values unchanged."""
    order: Order = Order()
    sorts_by: tuple[pl.Expr, ...] = ()
    """The key by which Polars requires each input to be sorted. We sort it ourselves."""
    original: Original | None = None
    divides: bool = False
    """It has a division, whose result in plain Polars can depend on the batch size."""
    literals: frozenset[str] = frozenset()
    """The columns that it sets to a constant."""
    zones: frozenset[str] = frozenset()
    """The zones whose day it uses."""

    @property
    def constants(self) -> set[str]:
        """The columns set to a constant by this node, or by an earlier one since the last join."""
        before = self.inputs[0].constants if isinstance(self, RowWise | Keyed) else set()
        return {*self.literals, *(name for name, it in self.passes.items() if it[1] in before)}

    @property
    def is_one_row(self) -> bool:
        """Whether it is a whole-frame aggregate, or a row-wise step over one."""
        if isinstance(self, RowWise) and self.label not in ("explode", "unpivot"):
            return self.inputs[0].is_one_row
        return isinstance(self, Keyed) and self.is_aggregate


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(Node):
    number: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Node):
    frame: pl.LazyFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class RowWise(Node):
    apply: Apply
    condition: pl.Expr | None = None
    """The predicate, if the node is a filter."""
    turn: Callable[[Mapping[str, date], Sequence[str]], Turn | None] | None = None
    """The step on those earlier days. None if it gives those of its columns as it does now."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Union(Node):
    """A concat. Its inputs may lack columns, or have narrower types."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Node):
    how: str
    keys: tuple[Sequence[Key], Sequence[Key]]
    """The equality keys of the left and the right side. There may be none."""
    nulls_equal: bool
    has_residual: bool = False
    """Rows with equal keys must meet a further condition to match."""
    unique_sides: tuple[int, ...] = ()
    breaks_ties: bool = False
    apply: Callable[[pl.LazyFrame, pl.LazyFrame], pl.LazyFrame]
    filtered: "tuple[Join, pl.Expr] | None" = None
    """For a cross join that is fused with a filter: the join alone, and the filter's condition."""

    @property
    def linear_sides(self) -> tuple[int, ...]:
        """The sides in which the join is linear: each of their rows is joined on its own."""
        return {"inner": (0, 1), "cross": (0, 1), "right": (1,), "full": ()}.get(self.how, (0,))


@dataclass(frozen=True, eq=False, kw_only=True)
class Keyed(Node):
    """An operator whose result for a key depends only on the input rows with that key."""

    keys: Mapping[str, Key]
    """The keys by name: result columns, or hidden columns that `apply` carries through."""
    apply: Apply
    breaks_ties: bool = False
    """It depends on row order. Ties in the sort keys are broken by the other columns."""
    is_aggregate: bool = False
    """It gives one row for all of its input."""
    totals: Totals | None = None
    summary: Totals | None = None
    """In place of `totals`, where a measure is holistic. Its state is still its rows."""
    reach: int | None = None
    """It sees only so many of the first rows of its input or, if negative, of the last."""
    most_copies: int | None = None
    """More copies of an input row than these do not change its result."""
    is_top: bool = False
    """It keeps the first rows of its input, unchanged."""
    thin: Callable[[pl.LazyFrame], pl.LazyFrame] | None = None
    """Drops from a slice of the input the rows that cannot be in the result."""
    premise: Premise | None = None

    @property
    def shown_keys(self) -> dict[str, str]:
        """For each key that its result shows, the column that holds it."""
        copies = {own: name for name, (_, own) in self.passes.items()}
        hidden = {
            name: copies[key.column] for name, key in self.keys.items() if key.column in copies
        }
        return hidden | {name: name for name in self.keys if name in self.schema}


def bottom_up(root: Node) -> list[Node]:
    seen: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in seen:
            for child in node.inputs:
                visit(child)
            seen[node] = None

    visit(root)
    return list(seen)


def in_order(rows: pl.LazyFrame, order: Sequence[SortKey], then: Sequence[str]) -> pl.LazyFrame:
    # Before a `head`, Polars drops rows by the wrong key if an alias gives two keys one name.
    by = [key.value.meta.undo_aliases() for key in order]
    return rows.sort(
        [*by, *then],
        descending=[key.descending for key in order] + [False] * len(then),
        nulls_last=[key.nulls_last for key in order] + [False] * len(then),
    )


def conformed(rows: pl.LazyFrame, schema: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """Cast `rows` to `schema`, filling missing columns with null. Extra columns go last."""
    have = rows.collect_schema()
    if have == schema:
        return rows
    missing = [_null(name, dtype) for name, dtype in schema.items() if name not in have]
    casts = {name: dtype for name, dtype in schema.items() if have.get(name, dtype) != dtype}
    extra = [name for name in have if name not in schema]
    rows = rows.with_columns(missing) if missing else rows
    return (rows.cast(casts) if casts else rows).select(*schema, *extra)  # type: ignore[arg-type]


@lru_cache(1024)
def _null(name: str, dtype: pl.DataType) -> pl.Expr:
    """A typed literal is slow to make, and a refresh needs the same ones at every operator."""
    return pl.lit(None, dtype).alias(name)


def push_keys(node: Node, keys: pl.DataFrame | None, number: int) -> pl.DataFrame | None:
    """Translate keys on a node's columns into keys on the input with that number."""
    if keys is None:
        return None
    origins = ((name, node.passes.get(name)) for name in keys.columns)
    names = {origin[1]: name for name, origin in origins if origin and origin[0] == number}
    if not names:
        return None
    pushed = pl.DataFrame([keys[own].alias(name) for name, own in names.items()])
    return pushed if pushed.width == keys.width else distinct(pushed)
