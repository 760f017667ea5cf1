"""The aggregates, windows and subqueries of one SELECT, each lifted out and given a column."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from sqlglot import exp

from lakehouse_assets.expressions.engine import Engine
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.plan.building import extended
from lakehouse_assets.sql.plan.nodes import Apply, Node, Subquery, Window
from lakehouse_assets.sql.plan.traversal import columns_in, outer_columns_of


@dataclass
class Block:
    engine: Engine
    source: Collection[str] = ()
    """The columns of its FROM clause."""
    aggregates: dict[str, Value] = field(default_factory=dict)
    pending: dict[str, Value | Subquery] = field(default_factory=dict)
    """Window calls, subqueries and `held` values. `computed` adds each where it is first read."""

    def aggregate(self, call: Value) -> Value:
        if self.is_aggregated([call]):
            raise SqlError("An aggregate cannot hold an aggregate or a window. Use a subquery.")
        name = self._name_of(call, self.aggregates)
        self.aggregates[name] = call
        return Value(name, call.dtype)

    def held(self, call: Value) -> Value:
        """A column for a window call, or for another value that must be a column of the rows."""
        name = self._name_of(call, self.pending)
        self.pending[name] = call
        return Value(name, call.dtype)

    def subquery(self, subquery: Subquery) -> Value:
        name = self.engine.new_name("subquery")
        self.pending[name] = subquery
        return Value(name, subquery.dtype)

    def reads(self, values: Iterable[Value]) -> list[str]:
        """The columns that the values read, also through their windows and subqueries."""
        names = columns_in(values)
        for name in names:  # It grows.
            if name in self.pending:
                names += [each for each in _read_by(self.pending[name]) if each not in names]
        return names

    def has_window(self, values: Iterable[Value]) -> bool:
        return any(map(self._is_window, self.reads(values)))

    def is_aggregated(self, values: Collection[Value]) -> bool:
        return self.has_window(values) or any(n in self.aggregates for n in self.reads(values))

    def of_each_row(self, value: Value, clause: str, at: exp.Expr) -> Value:
        if self.is_aggregated([value]):
            raise SqlError(f"An aggregate or a window cannot stand in {clause}.", at)
        return value

    def note_condition(self, condition: Value) -> None:
        """Note the subqueries of a WHERE clause whose null counts as false."""
        if isinstance(subquery := self.pending.get(condition.sql), Subquery):
            self.pending[condition.sql] = replace(subquery, may_be_false_for_null=True)
        for part in condition.args if condition.op in ("and", "or") else ():
            self.note_condition(part)

    def computed(self, plan: Node, values: Iterable[Value], *, only_windows: bool = False) -> Node:
        """The plan with the windows and subqueries that the values read."""
        if only_windows:
            return self._with(plan, [n for n in self.reads(values) if self._is_window(n)])
        return self._with(plan, columns_in(values))

    def _is_window(self, name: str) -> bool:
        return isinstance(call := self.pending.get(name), Value) and call.over is not None

    def _with(self, plan: Node, names: Iterable[str]) -> Node:
        missing = {n: self.pending[n] for n in names if n in self.pending and n not in plan.schema}
        if not missing:
            return plan
        plan = self._with(plan, [name for each in missing.values() for name in _read_by(each)])
        missing = {name: each for name, each in missing.items() if name not in plan.schema}
        values = {name: each for name, each in missing.items() if isinstance(each, Value)}
        plan = extended(plan, {name: each for name, each in values.items() if not each.over})
        if calls := {name: each for name, each in values.items() if each.over}:
            plan = Window(plan, calls)
        for name, each in missing.items():
            plan = Apply(plan, name, each) if isinstance(each, Subquery) else plan
        return plan

    def _name_of(self, call: Value, known: Mapping[str, object]) -> str:
        """Equal calls share a column."""
        equal = (name for name, each in known.items() if each == call)
        return next(equal, None) or self.engine.new_name(call.op)


def _read_by(pending: Value | Subquery) -> list[str]:
    return outer_columns_of(pending) if isinstance(pending, Subquery) else columns_in([pending])
