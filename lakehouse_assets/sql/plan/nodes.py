"""The operators of a logical plan. Each column has a generated name, unique in its statement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from lakehouse_assets.expressions.analyzer.compiler import SubqueryKind
from lakehouse_assets.expressions.typing.types import BIGINT, Type
from lakehouse_assets.expressions.typing.values import Value

JoinKind = Literal["inner", "left", "right", "full", "semi", "anti"]


@dataclass(frozen=True, eq=False)
class Node:
    @property
    def inputs(self) -> Sequence["Node"]:
        return ()

    @property
    def values(self) -> Sequence[Value]:
        """The expressions that the operator evaluates."""
        return ()

    @cached_property
    def schema(self) -> dict[str, Type]:
        return self._columns()

    def _columns(self) -> dict[str, Type]:
        raise NotImplementedError

    def column(self, name: str) -> Value:
        return Value(name, self.schema[name])


@dataclass(frozen=True, eq=False)
class Scan(Node):
    name: str
    columns: Mapping[str, Type]

    def _columns(self) -> dict[str, Type]:
        return dict(self.columns)


@dataclass(frozen=True, eq=False)
class Range(Node):
    name: str
    numbers: range

    def _columns(self) -> dict[str, Type]:
        return {self.name: BIGINT}


@dataclass(frozen=True, eq=False)
class Values(Node):
    columns: Mapping[str, Sequence[Value]]
    """Each column's cells, which read no column."""

    def _columns(self) -> dict[str, Type]:
        return {name: cells[0].dtype for name, cells in self.columns.items()}


@dataclass(frozen=True, eq=False)
class Reuse(Node):
    """One of several uses of a plan that is computed once. That plan reads no outer column."""

    plan: Node
    columns: Mapping[str, str]
    """This use's name for a column, and the plan's."""

    def _columns(self) -> dict[str, Type]:
        return {new: self.plan.schema[old] for new, old in self.columns.items()}


@dataclass(frozen=True, eq=False)
class Unary(Node):
    input: Node

    @property
    def inputs(self) -> Sequence[Node]:
        return (self.input,)

    def _columns(self) -> dict[str, Type]:
        return self.input.schema


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    conditions: Sequence[Value]
    """In the order written, since one may guard the next against an error."""

    @property
    def values(self) -> Sequence[Value]:
        return self.conditions


@dataclass(frozen=True, eq=False)
class Adding(Unary):
    """Keeps its input's columns, and adds some. Those that nothing reads are never computed."""

    columns: Mapping[str, Value]

    @property
    def values(self) -> Sequence[Value]:
        return list(self.columns.values())

    def _columns(self) -> dict[str, Type]:
        return self.input.schema | {name: value.dtype for name, value in self.columns.items()}


@dataclass(frozen=True, eq=False)
class Extend(Adding):
    """Adds expressions of each row."""


@dataclass(frozen=True, eq=False)
class Window(Adding):
    """Adds calls that have OVER."""


@dataclass(frozen=True, eq=False)
class Explode(Adding):
    """Gives a row for each place in arrays of one length, with their elements."""

    is_outer: bool = False
    """A row with empty or null arrays is kept, with nulls."""

    def _columns(self) -> dict[str, Type]:
        elements = {
            name: getattr(value.dtype, "inner", value.dtype) for name, value in self.columns.items()
        }
        return self.input.schema | elements


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    """With no keys it gives exactly one row. With no calls it is DISTINCT."""

    keys: Mapping[str, Value]
    calls: Mapping[str, Value] = field(default_factory=dict)
    sets: Sequence[Sequence[str]] | None = None
    """The grouping sets, as names of keys."""
    has_empty_totals: bool = False
    """The empty grouping set gives a row also where the input has none."""

    @property
    def values(self) -> Sequence[Value]:
        return [*self.keys.values(), *self.calls.values()]

    def _columns(self) -> dict[str, Type]:
        return {name: value.dtype for name, value in {**self.keys, **self.calls}.items()}


@dataclass(frozen=True)
class SortKey:
    value: Value
    descending: bool = False
    nulls_first: bool = True


@dataclass(frozen=True, eq=False)
class Sort(Unary):
    """ORDER BY, LIMIT and OFFSET, or any of them."""

    keys: Sequence[SortKey]
    limit: int | None = None
    offset: int = 0

    @property
    def values(self) -> Sequence[Value]:
        return [key.value for key in self.keys]

    @property
    def drops_rows(self) -> bool:
        return self.limit is not None or self.offset > 0


@dataclass(frozen=True, eq=False)
class Join(Node):
    kind: JoinKind
    left: Node
    right: Node
    conditions: Sequence[Value] = ()
    is_lateral: bool = False
    """The right side may read the left side's columns."""

    @property
    def inputs(self) -> Sequence[Node]:
        return (self.left, self.right)

    @property
    def values(self) -> Sequence[Value]:
        return self.conditions

    def _columns(self) -> dict[str, Type]:
        return self.left.schema | ({} if self.kind in ("semi", "anti") else self.right.schema)


@dataclass(frozen=True, eq=False)
class Union(Node):
    """UNION ALL."""

    parts: Sequence[Node]
    columns: Mapping[str, Sequence[Value]]
    """Each column's expression in each part."""

    @property
    def inputs(self) -> Sequence[Node]:
        return self.parts

    @property
    def values(self) -> Sequence[Value]:
        return [value for values in self.columns.values() for value in values]

    def _columns(self) -> dict[str, Type]:
        return {name: values[0].dtype for name, values in self.columns.items()}


@dataclass(frozen=True, eq=False)
class Subquery:
    """A query that stands for a value. Its plan may read the columns of the row around it."""

    kind: SubqueryKind
    plan: Node
    dtype: Type
    results: Sequence[Value] = ()
    operands: Sequence[Value] = ()
    """What IN compares with `results`, in the same types."""
    may_be_false_for_null: bool = False
    """Only whether it is true matters, as under the ANDs and ORs of a WHERE."""


@dataclass(frozen=True, eq=False)
class Apply(Unary):
    """Adds a subquery's value for each row: a dependent join."""

    name: str
    subquery: Subquery

    def _columns(self) -> dict[str, Type]:
        return self.input.schema | {self.name: self.subquery.dtype}
