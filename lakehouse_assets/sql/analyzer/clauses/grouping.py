"""Analyzes GROUP BY, with its grouping sets, and restates later expressions over the groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, combinations, product

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, unsupported
from lakehouse_assets.expressions.typing.values import (
    Over,
    Value,
    columns_of,
    is_column,
    substituted,
    typed,
)
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer
from lakehouse_assets.sql.analyzer.clauses.blocks import Block
from lakehouse_assets.sql.plan.building import count_of_rows
from lakehouse_assets.sql.plan.nodes import Aggregate, Node, Subquery
from lakehouse_assets.sql.plan.traversal import changed_subquery

_Sets = list[list[Value]]
_MOST_SETS = 4096


@dataclass(frozen=True)
class Grouping:
    keys: Sequence[Value] = ()
    sets: _Sets | None = None


def group_by(group: exp.Expr, key_of: Callable[[exp.Expr], Value]) -> Grouping:
    """Read a GROUP BY clause other than GROUP BY ALL."""
    allow_only(group, "expressions", "cube", "rollup", "grouping_sets")

    def keys(node: exp.Expr) -> list[Value]:
        return [*map(key_of, node.expressions)] if isinstance(node, exp.Tuple) else [key_of(node)]

    def sets(node: exp.Expr) -> _Sets:
        if isinstance(node, exp.GroupingSets):
            return [each for item in node.expressions for each in sets(item)]
        if isinstance(node, exp.Rollup | exp.Cube):
            return _subtotals(node, [keys(item) for item in node.expressions])
        return [keys(node)]

    items = list(group.expressions)
    if trailing := group.args.get("grouping_sets"):
        if items:
            raise unsupported("GROUP BY with both columns and GROUPING SETS after them", group)
        items = trailing
    if not items:
        raise SqlError("Syntax error: GROUP BY needs a column or an expression.", group.parent)
    if modifier := group.args.get("rollup") or group.args.get("cube"):
        allow_only(modifier[0])
        found = _subtotals(modifier[0], [keys(item) for item in items])
    else:
        found = [list(chain(*each)) for each in product(*map(sets, items))]
    if len(found) > _MOST_SETS:
        raise unsupported(f"GROUP BY with over {_MOST_SETS} grouping sets", group)
    has_sets = modifier or any(
        isinstance(it, exp.GroupingSets | exp.Rollup | exp.Cube) for it in items
    )
    return Grouping(list(dict.fromkeys(chain(*found))), found if has_sets else None)


def _subtotals(node: exp.Expr, items: _Sets) -> _Sets:
    sizes = range(len(items), -1, -1)
    if isinstance(node, exp.Rollup):
        return [list(chain(*items[:size])) for size in sizes]
    if 2 ** len(items) > _MOST_SETS:
        raise unsupported(f"GROUP BY with over {_MOST_SETS} grouping sets", node)
    return [list(chain(*chosen)) for size in sizes for chosen in combinations(items, size)]


class Groups:
    """The aggregate of a SELECT whose expressions have all been compiled."""

    def __init__(self, analyzer: Analyzer, block: Block, rows: Node, grouping: Grouping) -> None:
        self._block, engine = block, analyzer.engine
        keys = {}
        for key in dict.fromkeys(grouping.keys):
            # Grouping sets make a key null, so it is then another column than the input's.
            is_same = grouping.sets is None and is_column(key) and key.sql in block.source
            keys[key.sql if is_same else engine.new_name(engine.labels.get(key.sql, "key"))] = key
        self._columns = {key.sql: Value(name, key.dtype) for name, key in keys.items()}
        moved = (key.sql for name, key in keys.items() if name != key.sql and columns_of(key))
        self._restated = restated = partial(
            substituted, columns={sql: self._columns[sql] for sql in moved}
        )
        calls = {name: self._call(call, grouping) for name, call in block.aggregates.items()}
        if not keys and not calls:
            calls = {engine.new_name("count"): count_of_rows()}
        sets = [
            list(dict.fromkeys(self._columns[key.sql].sql for key in each))
            for each in grouping.sets or ()
        ]
        rows = block.computed(rows, [*keys.values(), *calls.values()])
        self.plan = Aggregate(rows, keys, calls, sets or None, analyzer.has_empty_totals)
        for name, each in block.pending.items():
            block.pending[name] = (
                changed_subquery(each, restated) if isinstance(each, Subquery) else restated(each)
            )

    def value(self, value: Value, at: exp.Expr | None) -> Value:
        """An expression of the input's rows, as one of the groups."""
        value = self._columns.get(value.sql) or self._restated(value)
        for name in self._block.reads([value]):
            if name in self._block.source and name not in self.plan.schema:
                raise SqlError(
                    f'The column "{self._block.engine.labels[name]}" must appear in the GROUP BY '
                    "clause, or stand in an aggregate such as any_value().",
                    at,
                )
        return value

    def _call(self, call: Value, grouping: Grouping) -> Value:
        """A call of grouping() gets the keys' columns. It has a bit for each, the last lowest."""
        if call.op not in ("grouping", "grouping_id"):
            return call
        given = call.args or grouping.keys
        if grouping.sets is None or any(each.sql not in self._columns for each in given):
            raise SqlError(f"{call.op}() takes keys of ROLLUP, CUBE or GROUPING SETS.")
        keys = [self._columns[each.sql] for each in given]
        return typed(Over().call("grouping", *keys), call.dtype).described("grouping", *keys)
