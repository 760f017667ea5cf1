"""Compiles the higher-order functions, which take an array or a map, and a lambda."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.array_functions import ARRAY_FUNCTIONS, zipped
from lakehouse_assets.expressions.functions.collection_functions import element_type
from lakehouse_assets.expressions.functions.map_functions import MAP_FUNCTIONS
from lakehouse_assets.expressions.functions.scalar import boolean
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.binding import bound
from lakehouse_assets.expressions.typing.casts import cast, field_of, map_lists, struct_value
from lakehouse_assets.expressions.typing.ordering import sorted_list
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.types import BOOLEAN, INT, Type
from lakehouse_assets.expressions.typing.values import Value, error_sql, typed


@dataclass(frozen=True)
class Lambda:
    compiler: ExpressionCompiler
    node: exp.Lambda
    scope: Scope

    @property
    def name(self) -> str:
        """Its variable in DuckDB's SQL, which no lambda inside it has."""
        return f"e{sum(isinstance(each, exp.Lambda) for each in self.node.walk())}"

    def __call__(self, *given: Value, optional: int = 0) -> Value:
        variables = self.node.expressions
        if not len(given) - optional <= len(variables) <= len(given):
            raise SqlError(f"The lambda takes {len(given) - optional} variable(s) here.")
        fields = [Field(each.name, value) for each, value in zip(variables, given, strict=False)]
        return self.compiler.value(self.node.this, self.scope.within(fields))

    def of_element(self, array: Value, *, indexed: bool = False) -> Value:
        element = Value(self.name, element_type(array))
        index = Value(f"CAST({self.name}i - 1 AS INTEGER)", INT)
        return self(element, index, optional=1) if indexed else self(element)

    def of_fields(self, array: Value) -> Value:
        """With a variable for each field of the array's structs."""
        element = Value(self.name, element_type(array))
        return self(*(field_of(element, name) for name in element.dtype.to_schema()))

    def mapped(self, array: Value, body: Value) -> Value:
        sql = f"list_transform({array.sql}, lambda {self.name}, {self.name}i: {body.sql})"
        return Value(sql, pl.List(body.dtype))

    def filtered(self, array: Value, body: Value) -> Value:
        sql = f"list_filter({array.sql}, lambda {self.name}, {self.name}i: {boolean(body).sql})"
        return Value(sql, array.dtype)


def _quantified(deciding: str, array: Value, test: Lambda) -> Value:
    """exists is decided by a true and forall by a false. Otherwise a null leaves it unknown."""
    verdicts = test.mapped(array, boolean(test.of_element(array)))
    template = (
        f"CASE WHEN list_contains({{0}}, {deciding}) THEN {deciding} "
        f"WHEN list_count({{0}}) = len({{0}}) THEN NOT {deciding} END"
    )
    return bound(template, BOOLEAN, verdicts)


def _aggregate(array: Value, start: Value, merge: Lambda, finish: Lambda | None = None) -> Value:
    # DuckDB folds values of one type, so each holds both a total and an element.
    step = pl.Struct({"total": start.dtype, "element": element_type(array)})
    before, element = Value(merge.name, step), Value(f"{merge.name}i", step)
    total = merge(field_of(before, "total"), field_of(element, "element"))
    if types.spark_name(_unnamed(total.dtype)) != types.spark_name(_unnamed(start.dtype)):
        raise SqlError(
            f"It starts with {types.spark_name(start.dtype)}, and the lambda gives "
            f"{types.spark_name(total.dtype)}. Cast both to one type."
        )
    steps = bound(
        "list_transform(list_concat([NULL], {0}), lambda e: "
        "struct_pack(total := {1}, element := e))",
        pl.List(step),
        array,
        start,
        needs=1,
    )
    after = struct_value(
        {"total": cast(total, start.dtype), "element": field_of(element, "element")}
    )
    folded = f"list_reduce({steps.sql}, lambda {before.sql}, {element.sql}: {after.sql})"
    if finish is None:
        return field_of(Value(folded, step), "total")
    result = finish(field_of(Value(finish.name, step), "total"))
    unless_null = typed(f"CASE WHEN {finish.name} IS NOT NULL THEN {result.sql} END", result.dtype)
    return typed(finish.mapped(Value(f"[{folded}]", None), unless_null).sql + "[1]", result.dtype)


def _unnamed(dtype: Type) -> Type:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({str(at): _unnamed(it.dtype) for at, it in enumerate(dtype.fields)})
    return pl.List(_unnamed(dtype.inner)) if isinstance(dtype, pl.List) else dtype


def _zip_with(one: Value, other: Value, merge: Lambda) -> Value:
    pairs = zipped(["f0", "f1"], [one, other])
    return merge.mapped(pairs, merge.of_fields(pairs))


def _array_sort(array: Value, compare: Lambda | None = None) -> Value:
    dtype = pl.List(inner := element_type(array))
    if compare is None:
        return Value(sorted_list(array, "'ASC', 'NULLS LAST'"), dtype)
    # An element's place is the count of those before it. As in Java's stable sort, the later of
    # two is the comparator's first argument, and goes first only if the answer is negative.
    later, earlier = (Value(f"{compare.name}s[{it}(i, j)]", inner) for it in ("greatest", "least"))
    pair = struct_value({"later": later, "earlier": earlier})
    order = compare.of_fields(pairs := Value(f"[{pair.sql}]", pl.List(pair.dtype)))
    if order.dtype != INT:
        raise SqlError("The lambda compares two elements, and gives an int: -1, 0 or 1.")
    sign = f"coalesce({compare.mapped(pairs, order).sql}[1], {error_sql('The lambda gave null.')})"
    places = f"generate_series(1, len({compare.name}s))"
    before = f"list_filter({places}, lambda j: CASE WHEN i <> j THEN ({sign} < 0) = (j > i) END)"
    ranks = f"list_transform({places}, lambda i: len({before}))"
    body = f"list_select({compare.name}s, list_grade_up({ranks}))"
    return typed(f"list_transform([{array.sql}], lambda {compare.name}s: {body})[1]", dtype)


def _map_filter(value: Value, test: Lambda) -> Value:
    entries = MAP_FUNCTIONS["map_entries"](value)
    return MAP_FUNCTIONS["map_from_entries"](test.filtered(entries, test.of_fields(entries)))


def _transform_entries(side: str, value: Value, change: Lambda) -> Value:
    return _remapped(MAP_FUNCTIONS["map_entries"](value), side, change)


def _remapped(entries: Value, side: str, change: Lambda) -> Value:
    """A map of an array of structs, whose key or value the lambda gives."""
    entry = Value(change.name, element_type(entries))
    kept = {name: field_of(entry, name) for name in ("key", "value")}
    changed = struct_value(kept | {side: change.of_fields(entries)})
    return MAP_FUNCTIONS["map_from_entries"](change.mapped(entries, changed))


def _map_zip_with(one: Value, other: Value, merge: Lambda) -> Value:
    keys = ARRAY_FUNCTIONS["array_union"](map_lists(one)[0], map_lists(other)[0])
    maps = [cast(each, pl.Map(keys.dtype.inner, each.dtype.value)) for each in (one, other)]
    entry = {"key": keys.dtype.inner, "value": one.dtype.value, "other": other.dtype.value}
    template = (
        'list_transform({0}, lambda e: struct_pack("key" := e, '
        '"value" := map_extract_value({1}, e), other := map_extract_value({2}, e)))'
    )
    return _remapped(bound(template, pl.List(pl.Struct(entry)), keys, *maps), "value", merge)


# With each, how many plain arguments come before its lambdas.
HIGHER_ORDER: dict[str, tuple[int, Callable[..., Value]]] = {
    "transform": (1, lambda array, f: f.mapped(array, f.of_element(array, indexed=True))),
    "filter": (1, lambda array, f: f.filtered(array, f.of_element(array, indexed=True))),
    "exists": (1, partial(_quantified, "true")),
    "forall": (1, partial(_quantified, "false")),
    **dict.fromkeys(("aggregate", "reduce"), (2, _aggregate)),
    "zip_with": (2, _zip_with),
    "array_sort": (1, _array_sort),
    "map_filter": (1, _map_filter),
    "transform_keys": (1, partial(_transform_entries, "key")),
    "transform_values": (1, partial(_transform_entries, "value")),
    "map_zip_with": (2, _map_zip_with),
}


def lambda_arguments(
    compiler: ExpressionCompiler, name: str, nodes: list[exp.Expr], scope: Scope
) -> list[Value | Lambda]:
    plain = HIGHER_ORDER[name][0]
    found: list[Value | Lambda] = [compiler.value(each, scope) for each in nodes[:plain]]
    for node in nodes[plain:]:
        if not isinstance(node, exp.Lambda):
            raise SqlError(f"{name}() takes a lambda here, as in x -> x > 0.", node)
        found.append(Lambda(compiler, node, scope))
    return found
