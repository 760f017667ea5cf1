"""The small algebra that a function's plan is read into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from lakehouse_assets.algebra.totals import Totals

Origin = tuple[int, str]
"""An input's number, and a column of it."""

Apply = Callable[[pl.LazyFrame, Sequence[str]], pl.LazyFrame]
"""Runs an operator. The names are hidden columns, which it must hand on."""


@dataclass(frozen=True, eq=False)
class SortKey:
    value: pl.Expr
    columns: frozenset[str]
    descending: bool = False
    nulls_last: bool = False


@dataclass(frozen=True, eq=False)
class Order:
    """What Polars would know of the order of a node's rows. Tables themselves have none."""

    keys: tuple[SortKey, ...] = ()
    lost: str | None = None
    """Set where the function asked for an order that `keys` does not fully describe: the advice."""
    is_laid_out: bool = False
    """Beyond `keys`, the rows lie as concat, explode or unpivot put them."""

    @property
    def columns(self) -> set[str]:
        return {column for key in self.keys for column in key.columns}

    def blurred(self, *, lays_out: bool = False) -> "Order":
        """The order after an operator that keeps it in Polars, but not in terms of columns."""
        advice = "keep the sort columns as they are, or sort again just before it"
        return Order((), self.lost or (advice if self.keys else None), self.is_laid_out or lays_out)


@dataclass(frozen=True, eq=False)
class Key:
    value: pl.Expr
    dtype: pl.DataType
    column: str | None
    """Set if the value is a column as it is."""


@dataclass(frozen=True, eq=False)
class Premise:
    """What every row of an operator's input must meet for our reading of it to hold."""

    is_broken: pl.Expr
    obstacle: str


@dataclass(frozen=True, eq=False)
class Original:
    """The step of Polars' plan that a node was read from."""

    inputs: tuple["Node", ...]
    run: Callable[[Sequence[pl.LazyFrame]], pl.LazyFrame]
    """Has Polars run that step, unread, on other inputs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    label: str
    schema: pl.Schema
    inputs: tuple["Node", ...] = ()
    lineage: Mapping[str, frozenset[Origin]] = field(default_factory=dict)
    """What each column is computed from."""
    uses: frozenset[Origin] = frozenset()
    """What decides which rows there are."""
    passes: Mapping[str, Origin] = field(default_factory=dict)
    """The columns that hold an input's values unchanged."""
    order: Order = Order()
    sorts_by: tuple[pl.Expr, ...] = ()
    """For each input, what Polars needs it sorted by. We sort it ourselves."""
    original: Original | None = None
    divides: bool = False
    """Polars' own result for a row may then depend on the size of its batch."""
    literals: frozenset[str] = frozenset()
    """The columns that it sets to a constant."""

    @property
    def constants(self) -> set[str]:
        """The columns that it or a step before it set to a constant, with no join in between."""
        before = self.inputs[0].constants if isinstance(self, RowWise | Keyed) else set()
        return {*self.literals, *(name for name, it in self.passes.items() if it[1] in before)}

    @property
    def is_one_row(self) -> bool:
        """Whether it is an aggregate of a whole frame, or is computed from one row by row."""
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
    """Set if it is a filter."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Union(Node):
    """Its inputs may lack columns, or have narrower types."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Node):
    how: str
    keys: tuple[Sequence[Key], Sequence[Key]]
    """Rows can match only where these are equal. There may be none."""
    nulls_equal: bool
    unique_sides: tuple[int, ...] = ()
    breaks_ties: bool = False
    apply: Callable[[pl.LazyFrame, pl.LazyFrame], pl.LazyFrame]

    @property
    def linear_sides(self) -> tuple[int, ...]:
        """The sides whose rows are each joined on their own."""
        return {"inner": (0, 1), "cross": (0, 1), "right": (1,), "full": ()}.get(self.how, (0,))


@dataclass(frozen=True, eq=False, kw_only=True)
class Keyed(Node):
    """An operator whose rows for a key follow from the input's rows for that key alone."""

    keys: Mapping[str, Key]
    """By their names in the result: its own columns, or hidden ones that `apply` hands on."""
    apply: Apply
    breaks_ties: bool = False
    """It needs its input in order, and the other columns settle what the order leaves open."""
    is_aggregate: bool = False
    """It gives one row for all of its input."""
    totals: Totals | None = None
    is_top: bool = False
    """It keeps the first rows of its input, unchanged."""
    thin: Callable[[pl.LazyFrame], pl.LazyFrame] | None = None
    """Of a share of its input, drops rows that cannot matter whatever the other shares hold."""
    premise: Premise | None = None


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
    return rows.sort(
        [*(key.value for key in order), *then],
        descending=[key.descending for key in order] + [False] * len(then),
        nulls_last=[key.nulls_last for key in order] + [False] * len(then),
    )


def conformed(rows: pl.LazyFrame, schema: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """`rows` with the columns of `schema` first, null where it lacks them."""
    have = rows.collect_schema()
    if have == schema:
        return rows
    missing = [
        pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in have
    ]
    casts = {name: dtype for name, dtype in schema.items() if have.get(name, dtype) != dtype}
    extra = [name for name in have if name not in schema]
    rows = rows.with_columns(missing) if missing else rows
    return (rows.cast(casts) if casts else rows).select(*schema, *extra)  # type: ignore[arg-type]


def pushed(node: Node, keys: pl.DataFrame | None, number: int) -> pl.DataFrame | None:
    """What keys on a node's columns say about the rows of one of its inputs."""
    if keys is None:
        return None
    origins = ((name, node.passes.get(name)) for name in keys.columns)
    names = {origin[1]: name for name, origin in origins if origin and origin[0] == number}
    return (
        keys.select(pl.col(own).alias(name) for name, own in names.items()).unique()
        if names
        else None
    )
