"""The functions that give several rows for each: explode and its kin."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.collection_functions import element_type
from lakehouse_assets.expressions.functions.json_functions import json_field
from lakehouse_assets.expressions.functions.scalar import FUNCTIONS
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast, map_lists
from lakehouse_assets.expressions.typing.scope import Field, Scope, member
from lakehouse_assets.expressions.typing.signatures import checked_call, literal_of
from lakehouse_assets.expressions.typing.values import NULL, Value, typed
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer
from lakehouse_assets.sql.plan.nodes import Explode, Node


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
    return isinstance(node, exp.Anonymous) and node.name.lower() in _GENERATORS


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
    arguments = [analyzer.value(each, scope) for each in call.expressions]
    try:
        return checked_call(_GENERATORS[call.name.lower()], *arguments)
    except SqlError as error:
        raise SqlError(f"{call.name}(): {error}", call) from None


def _explode(value: Value) -> dict[str, Value]:
    if isinstance(value.dtype, pl.Map):
        return dict(zip(("key", "value"), map_lists(value), strict=True))
    element_type(value)
    return {"col": value}


def _posexplode(value: Value) -> dict[str, Value]:
    lists = _explode(value)
    places = f"range(len({next(iter(lists.values())).sql}))"
    return {"pos": typed(places, pl.List(types.INT)), **lists}


def _inline(structs: Value) -> dict[str, Value]:
    if not isinstance(row := element_type(structs), pl.Struct):
        raise SqlError("It takes an array of structs.")
    return {name: member(structs, name) for name in row.to_schema()}


def _stack(count: Value, *values: Value) -> dict[str, Value]:
    """The values fill the rows from left to right, and nulls fill what is left."""
    if (height := literal_of(count, int, "the number of rows")) < 1 or not values:
        raise SqlError("It takes a number of rows from 1 up, and their values.")
    width = -(-len(values) // height)
    cells = [*values, *[NULL] * (height * width - len(values))]
    for at in range(width):
        if len({each.dtype for each in cells[at::width]} - {types.NULL}) > 1:
            raise SqlError(f"The values of column {at + 1} differ in type. Cast them to one.")
    return {f"col{at}": FUNCTIONS["array"](*cells[at::width]) for at in range(width)}


def _json_tuple(document: Value, first: Value, *rest: Value) -> dict[str, Value]:
    fields = (json_field(document, name) for name in (first, *rest))
    return {f"c{at}": FUNCTIONS["array"](field) for at, field in enumerate(fields)}


_GENERATORS: dict[str, Callable[..., dict[str, Value]]] = {
    **dict.fromkeys(("explode", "explode_outer"), _explode),
    **dict.fromkeys(("posexplode", "posexplode_outer"), _posexplode),
    **dict.fromkeys(("inline", "inline_outer"), _inline),
    "stack": _stack,
    "json_tuple": _json_tuple,
}
