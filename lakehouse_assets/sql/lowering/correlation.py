"""Turns a plan that reads an outer row into one that gives its rows for all outer rows at once.

This is Neumann and Kemper's unnesting. The distinct values of the outer columns, the domain, are
joined in where the plan first reads them, and become keys of each operator above. Where a filter
equates each of them with a column of the plan, that column stands in, and no domain is needed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lakehouse_assets.expressions.functions.scalar import FUNCTIONS
from lakehouse_assets.expressions.lowering.groups import of_no_rows
from lakehouse_assets.expressions.lowering.scalars import is_safe
from lakehouse_assets.expressions.typing.values import Value, is_column, operation, substituted
from lakehouse_assets.sql.lowering.conditions import factored, join_key
from lakehouse_assets.sql.lowering.grouping_sets import expanded
from lakehouse_assets.sql.plan.building import (
    NewName,
    compared_with,
    distinct,
    extended,
    filtered,
    is_known,
    partitioned,
    row_number,
)
from lakehouse_assets.sql.plan.nodes import (
    Aggregate,
    Extend,
    Filter,
    Join,
    Node,
    Reuse,
    Sort,
    SortKey,
    Union,
    Window,
)
from lakehouse_assets.sql.plan.traversal import (
    changed,
    columns_in,
    outer_columns,
    with_inputs,
    with_values,
)


@dataclass(frozen=True)
class Bound:
    """A plan whose rows say which outer values they are for. It may have rows for others too."""

    plan: Node
    columns: Mapping[str, Value]
    """The column that stands for each outer column."""
    is_strict: bool = False
    """A null outer value has no rows. Rows with a null there mean nothing."""

    def value(self, value: Value) -> Value:
        return substituted(value, self.columns)

    def over(self, node: Node) -> "Bound":
        """The operator, with this as its input."""
        return replace(self, plan=with_values(with_inputs(node, [self.plan]), self.value))

    def matching(self, others: Mapping[str, Value]) -> list[Value]:
        operator = "=" if self.is_strict else "<=>"
        return [operation(operator, [others[name], own]) for name, own in self.columns.items()]

    def lenient(self) -> "Bound":
        tests = [is_known(each) for each in self.columns.values()] if self.is_strict else []
        return Bound(filtered(self.plan, tests), self.columns)


class Correlation:
    def __init__(self, rows: Reuse, plan: Node, new_name: NewName) -> None:
        """`rows` are the outer rows, whose columns `plan` reads."""
        self._rows, self._new_name = rows, new_name
        self._can_fail = False
        """An operator on the way down can fail, so it must see no value that no outer row has."""
        self.outer = {
            name: rows.column(name) for name in outer_columns(plan) if name in rows.schema
        }

    def is_correlated(self, node: Node) -> bool:
        return any(name in self.outer for name in outer_columns(node))

    def bound(self, node: Node) -> Bound:
        if not self.outer:
            return Bound(node, {})
        if not self.is_correlated(node):
            domain = self._domain()
            return replace(domain, plan=Join("inner", node, domain.plan))
        if isinstance(node, Filter) and (equated := self._equated(node)):
            return equated
        self._note(node)
        match node:
            case Join():
                return self._join(node)
            case Union():
                return self._union(node)
            case Aggregate() if node.sets is not None:
                return self.bound(expanded(node, self._new_name))
            case Aggregate() if node.keys:
                return self._grouped(node)
            case Aggregate():
                domain = self._domain()
                return replace(domain, plan=self.with_total(domain.plan, domain.columns, node))
            case Sort() if node.drops_rows:
                return self._top_rows(node)
        found = self.bound(node.inputs[0]).over(node)
        if isinstance(window := found.plan, Window):
            keys = list(found.columns.values())
            calls = {name: partitioned(call, keys) for name, call in window.columns.items()}
            return replace(found, plan=replace(window, columns=calls))
        return found

    def with_total(self, rows: Node, outer: Mapping[str, Value], total: Aggregate) -> Node:
        """Add an aggregate with no keys to each row. Where it has no input, a count is still 0."""
        if not self.is_correlated(total):
            return Join("inner", rows, total)
        self._note(total)
        empty = {name: of_no_rows(call) for name, call in total.calls.items()}
        moved = {name: self._new_name("total") for name, it in empty.items() if not _is_null(it)}
        calls = {moved.get(name, name): call for name, call in total.calls.items()}
        groups = self._grouped(replace(total, calls=calls))
        plan = Join("left", rows, groups.plan, groups.matching(outer))
        coalesce = FUNCTIONS["coalesce"]
        return extended(plan, {n: coalesce(plan.column(it), empty[n]) for n, it in moved.items()})

    def _note(self, node: Node) -> None:
        parts = (part for it in node.values for part in (it.args if it.over else [it]))
        self._can_fail = self._can_fail or not all(map(is_safe, parts))

    def _domain(self) -> Bound:
        names = {name: self._new_name("outer") for name in self.outer}
        columns = {new: self._rows.columns[old] for old, new in names.items()}
        plan = distinct(Reuse(self._rows.plan, columns), list(columns))
        return Bound(plan, {old: plan.column(new) for old, new in names.items()})

    def _equated(self, node: Filter) -> Bound | None:
        if self._can_fail or self.is_correlated(node.input):
            return None
        equal: dict[str, Value] = {}
        rest = []
        for condition in factored(node.conditions):
            key = join_key(condition, self.outer, node.input.schema)
            is_plain = key and is_column(key.left) and not key.nulls_equal and is_safe(key.right)
            if key and is_plain and key.left.sql not in equal:
                equal[key.left.sql] = key.right
            else:
                rest.append(condition)
        depends = [each for each in rest if any(n in self.outer for n in columns_in([each]))]
        if len(equal) < len(self.outer) or not all(map(is_safe, depends)):
            return None
        plan = filtered(node.input, [substituted(each, equal) for each in rest])
        names = {n: it.sql if is_column(it) else self._new_name("outer") for n, it in equal.items()}
        plan = extended(plan, {names[n]: it for n, it in equal.items() if not is_column(it)})
        return Bound(plan, {name: plan.column(names[name]) for name in self.outer}, is_strict=True)

    def _grouped(self, node: Aggregate) -> Bound:
        rows = self.bound(node.input)
        keys = {**node.keys, **{each.sql: each for each in rows.columns.values()}}
        return rows.over(Aggregate(rows.plan, keys, node.calls))

    def _top_rows(self, node: Sort) -> Bound:
        rows, name = self.bound(node.input), self._new_name("place")
        partition = list(rows.columns.values())
        place = row_number(partition, node.keys or [SortKey(partition[0])])
        plan = rows.over(Window(rows.plan, {name: place})).plan
        tests = [compared_with(plan.column(name), ">", node.offset)] if node.offset else []
        if node.limit is not None:
            tests.append(compared_with(plan.column(name), "<=", node.offset + node.limit))
        return replace(rows, plan=Filter(plan, tests))

    def _union(self, node: Union) -> Bound:
        parts = [self.bound(part).lenient() for part in node.parts]
        names = {name: self._new_name("outer") for name in self.outer}
        columns: dict[str, Sequence[Value]] = {
            name: [part.value(value) for part, value in zip(parts, values, strict=True)]
            for name, values in node.columns.items()
        }
        columns |= {new: [part.columns[old] for part in parts] for old, new in names.items()}
        plan = Union([part.plan for part in parts], columns)
        return Bound(plan, {old: plan.column(new) for old, new in names.items()})

    def _join(self, node: Join) -> Bound:
        if node.kind == "right":
            return self._join(Join("left", node.right, node.left, node.conditions))
        if node.kind == "inner" and not node.is_lateral and not self.is_correlated(node.left):
            if self.is_correlated(node.right):
                return self._join(Join("inner", node.right, node.left, node.conditions))
            return self.bound(Filter(replace(node, conditions=()), node.conditions))
        left = self.bound(node.left)
        left = left.lenient() if node.kind == "full" else left
        conditions = [left.value(each) for each in node.conditions]
        if node.is_lateral or not (node.kind == "full" or self.is_correlated(node.right)):
            other = changed(node.right, left.value) if node.is_lateral else node.right
            return replace(
                left, plan=replace(node, left=left.plan, right=other, conditions=conditions)
            )
        right = self.bound(node.right)
        right = right.lenient() if node.kind == "full" else right
        plan = Join(node.kind, left.plan, right.plan, [*right.matching(left.columns), *conditions])
        if node.kind != "full":
            return replace(left, plan=plan)
        names = {name: self._new_name("outer") for name in self.outer}
        either = {
            new: FUNCTIONS["coalesce"](left.columns[old], right.columns[old])
            for old, new in names.items()
        }
        merged = Extend(plan, either)
        return Bound(merged, {old: merged.column(new) for old, new in names.items()})


def _is_null(value: Value) -> bool:
    return value.sql == "NULL" or value.sql.startswith("CAST(NULL ")
