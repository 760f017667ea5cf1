"""The functions that give several rows for each: explode and its kin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.collection_functions import element_type
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast, map_lists
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.values import Value, typed
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer
from lakehouse_assets.sql.plan.nodes import Explode, Node

_NAMES = ("explode", "posexplode", "explode_outer", "posexplode_outer")


@dataclass(frozen=True)
class Generator:
    fields: Sequence[Field]
    arrays: Mapping[str, Value]
    """For each field's column, the array of its values. They are all of one length."""
    is_outer: bool

    def over(self, plan: Node) -> Node:
        return Explode(plan, self.arrays, self.is_outer)

    def named(self, item: exp.Expr) -> list[Field]:
        """The fields, under the aliases that an item of a SELECT gives them."""
        names = [each.name for each in item.aliases] if isinstance(item, exp.Aliases) else []
        names = [item.alias] if isinstance(item, exp.Alias) else names
        if names and len(names) != len(self.fields):
            raise SqlError(
                f"This gives {len(self.fields)} column(s). Name each, as in AS (key, value).", item
            )
        names = names or [field.name for field in self.fields]
        return [Field(name, field.value) for name, field in zip(names, self.fields, strict=True)]


def is_generator(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() in _NAMES


def generator(analyzer: Analyzer, call: exp.Expr, scope: Scope) -> Generator:
    lists = _arrays(analyzer, call, scope)
    fields = [analyzer.new_field(name, element_type(each)) for name, each in lists.items()]
    arrays = {
        field.value.sql: cast(each, pl.List(field.value.dtype))
        for field, each in zip(fields, lists.values(), strict=True)
    }
    return Generator(fields, arrays, call.name.lower().endswith("_outer"))


def _arrays(analyzer: Analyzer, call: exp.Expr, scope: Scope) -> dict[str, Value]:
    """For the name of each column that the call gives, the array of its values."""
    if len(call.expressions) != 1:
        raise SqlError(f"{call.name}() takes one array or map.", call)
    value = analyzer.value(call.expressions[0], scope)
    if isinstance(value.dtype, pl.Map):
        lists = dict(zip(("key", "value"), map_lists(value), strict=True))
    else:
        lists = {"col": value}
    if call.name.lower().startswith("pos"):
        places = f"range(len({next(iter(lists.values())).sql}))"
        lists = {"pos": typed(places, pl.List(types.INT)), **lists}
    return lists
