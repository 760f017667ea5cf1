"""Resolves an expression's selectors, and finds its input and output columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import polars as pl

from lakehouse_assets.ivm.errors import Unprovable, Unreadable
from lakehouse_assets.ivm.polars_plan.expressions.dependence import Dependence, keeps_rows_apart
from lakehouse_assets.ivm.polars_plan.expressions.division import divides, with_steady_division
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    decode_expression,
    encode_expression,
    may_hold,
    placeholder,
    result_schema,
    rewrite,
    walk,
)
from lakehouse_assets.ivm.polars_plan.format.unreadable import reading

_FIRST = {"Selector": {"ByIndex": {"indices": [0], "strict": True}}}


def is_row_wise(expression: pl.Expr, schema: pl.Schema) -> bool:
    """Whether each row's value follows from that row alone."""
    try:
        with reading("an expression"):
            return Dependence.is_row_wise(resolved(decode_expression(expression), schema), schema)
    except Unreadable:
        # That argument is unstable. Without it, the answer errs towards no.
        for known in ({"schema": schema}, {}):
            with suppress(TypeError, pl.exceptions.PolarsError):
                return keeps_rows_apart(expression, **known)
    except Unprovable:
        pass
    return False


def without_selectors(expression: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """Pin selectors to the columns of `schema`, so that columns added later are not selected."""
    if not expression.meta.has_multiple_outputs():  # That is true of any selector.
        return expression
    with suppress(Unreadable), reading("an expression"):
        raw = decode_expression(expression)
        if (named := resolved(raw, schema)) != raw or "cs." not in str(expression):
            return encode_expression(named)
    ((name, dtype),) = placeholder(schema).select(expression).collect_schema().items()

    def on_own_columns(rows: pl.Series) -> pl.Series:
        return rows.struct.unnest().with_columns(expression)[name]

    columns = pl.struct(pl.selectors.by_name(schema.names()))
    is_elementwise = is_row_wise(expression, schema)
    return columns.map_batches(on_own_columns, dtype, is_elementwise=is_elementwise).alias(name)


def batch_independent(expression: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """Pin the selectors, and make float divisions independent of the batch."""
    named = without_selectors(expression, schema)
    with suppress(Unreadable), reading("an expression"):
        if divides(raw := decode_expression(named)):
            return encode_expression(with_steady_division(raw, schema))
    return named


def columns_of(expression: pl.Expr, schema: pl.Schema) -> set[str]:
    """The columns that a row-wise expression reads, or may read."""
    if not expression.meta.has_multiple_outputs():
        return set(expression.meta.root_names()) & set(schema)
    with suppress(Unreadable), reading("an expression"):
        if names := columns_read(resolved(decode_expression(expression), schema), schema):
            return names
    return set(schema)


def resolved(
    raw: Raw, schema: pl.Schema, names_of: Callable[[Raw], list[str]] | None = None
) -> Raw:
    """Replace each selector with the names that it selects, and drop `set_sorted`."""

    def replace(piece: Raw) -> Raw | None:
        match piece:
            case {"Selector": selector}:
                names = names_of(piece) if names_of else selected(selector, schema)
                return {"Selector": {"ByName": {"names": names, "strict": True}}}
            case {"Function": {"input": [inner], "function": {"SetSortedFlag": _}}}:
                return rewrite(inner, replace)  # Untrue once the sort before it is left out.
            case {"Eval": dict(body)}:
                evaluation = rewrite(body["evaluation"], in_evaluation)
                lists = rewrite(body["expr"], replace)
                return {"Eval": body | {"expr": lists, "evaluation": evaluation}}
        return None

    def in_evaluation(piece: Raw) -> Raw | None:
        """Inside `list.eval`, `pl.first()` is the element. Other selectors refer to the frame."""
        if piece == _FIRST:
            return "Element"
        return replace(piece) if isinstance(piece, dict) and "Selector" in piece else None

    return rewrite(raw, replace) if may_hold(raw, "Selector", "SetSortedFlag") else raw


def selected(selector: Raw, schema: pl.Schema) -> list[str]:
    return outputs({"Selector": selector}, schema).names()


def outputs(raw: Raw, schema: pl.Schema) -> pl.Schema:
    match raw:
        case {"Column": str(name)} if name in schema:
            return pl.Schema({name: schema[name]})
    return result_schema(raw, schema)


def output_names(raw: Raw, schema: pl.Schema) -> list[str]:
    """The names of `outputs`, which Polars takes long to tell."""
    return [name] if (name := stated_name(raw)) is not None else outputs(raw, schema).names()


def stated_name(raw: Raw) -> str | None:
    """The alias of an expression that is sure to give one column."""
    match raw:
        case {"Alias": [inner, str(name)]} if not may_hold(inner, "Selector", "Field", "Struct"):
            return name
    return None


def columns_read(raw: Raw, schema: pl.Schema) -> set[str]:
    """The columns that a resolved expression reads."""
    names = set()
    for piece in walk(raw):
        match piece:
            case {"Column": str(name)}:
                names.add(name)
            case {"Selector": {"ByName": {"names": listed}}}:
                names.update(listed)
    return names & set(schema)


def plain_column(raw: Raw) -> str | None:
    """The column's name, if the expression only selects or renames one."""
    match raw:
        case {"Column": str(name)} | {"Selector": {"ByName": {"names": [str(name)]}}}:
            return name
        case {"Alias": [inner, _]} | {"KeepName": inner} | {"RenameAlias": {"expr": inner}}:
            return plain_column(inner)
    return None


def expanded(raws: Sequence[Raw], schema: pl.Schema) -> list[Raw]:
    """Expand each resolved expression that maps over a selector into one for each column."""
    if not may_hold(raws, "Selector"):
        return list(raws)
    return [each for raw in raws for each in _per_column(raw, schema)]


def _per_column(raw: Raw, schema: pl.Schema) -> list[Raw]:
    selectors = [piece for piece in walk(raw) if isinstance(piece, dict) and "Selector" in piece]
    names = selectors[0]["Selector"].get("ByName", {}).get("names") if selectors else None
    if names is None:
        return [raw]

    def for_column(name: str, gathering: list[Raw]) -> Raw:
        column = {"Column": name}
        return rewrite(
            raw, lambda it: column if it == selectors[0] else it if it in gathering else None
        )

    with suppress(pl.exceptions.PolarsError):
        # Some functions, such as sum_horizontal, take all of a selector's columns at once.
        functions = (it for it in walk(raw) if isinstance(it, dict) and "Function" in it)
        gathering = [it for it in functions if len(names) > 1 and len(outputs(it, schema)) == 1]
        apart = [for_column(name, gathering) for name in names]
        if raw == selectors[0] or _expanded(apart, schema) == _expanded([raw], schema):
            return apart
    return [raw]


def _expanded(raws: Sequence[Raw], schema: pl.Schema) -> str:
    """Polars' own text for the expressions, with their selectors expanded."""
    return placeholder(schema).select(map(encode_expression, raws)).explain(optimized=False)
