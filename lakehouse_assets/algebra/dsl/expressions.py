"""Which columns an expression reads, and which it gives."""

from collections.abc import Callable, Sequence

import polars as pl

from lakehouse_assets.algebra.dsl.codec import (
    Raw,
    decode_expression,
    encode_expression,
    placeholder,
    rewrite,
    walk,
)
from lakehouse_assets.algebra.dsl.dependence import Dependence
from lakehouse_assets.algebra.unprovable import Unprovable


def is_row_wise(expression: pl.Expr, schema: pl.Schema) -> bool:
    """Whether each row's value follows from that row alone."""
    try:
        return Dependence.is_row_wise(resolved(decode_expression(expression), schema), schema)
    except (Unprovable, pl.exceptions.PolarsError):
        return False


def without_selectors(expression: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """The same expression, blind to any columns that are added to `schema` later."""
    try:
        raw = decode_expression(expression)
    except Unprovable:
        return expression
    named = resolved(raw, schema)
    return expression if named == raw else encode_expression(named)


def columns_of(expression: pl.Expr, schema: pl.Schema) -> set[str]:
    """The columns that a row-wise expression reads."""
    return columns_read(resolved(decode_expression(expression), schema), schema)


def resolved(
    raw: Raw, schema: pl.Schema, names_of: Callable[[Raw], list[str]] | None = None
) -> Raw:
    """Each selector replaced by the names that it selects, and no claim of being sorted."""

    def replace(piece: Raw) -> Raw | None:
        match piece:
            case {"Selector": selector}:
                names = names_of(piece) if names_of else selected(selector, schema)
                return {"Selector": {"ByName": {"names": names, "strict": True}}}
            case {"Function": {"input": [inner], "function": {"SetSortedFlag": _}}}:
                return rewrite(inner, replace)  # Untrue once the sort before it is left out.
            case {"Eval": dict(body)}:  # Its evaluation sees list elements, not the frame.
                return {"Eval": body | {"expr": rewrite(body["expr"], replace)}}
        return None

    return rewrite(raw, replace)


def selected(selector: Raw, schema: pl.Schema) -> list[str]:
    return outputs({"Selector": selector}, schema).names()


def outputs(raw: Raw, schema: pl.Schema) -> pl.Schema:
    match raw:
        case {"Column": str(name)} if name in schema:
            return pl.Schema({name: schema[name]})
    return placeholder(schema).select(encode_expression(raw)).collect_schema()


def columns_read(raw: Raw, schema: pl.Schema) -> set[str]:
    """For a resolved expression."""
    names = set()
    for piece in walk(raw):
        match piece:
            case {"Column": str(name)}:
                names.add(name)
            case {"Selector": {"ByName": {"names": listed}}}:
                names.update(listed)
    return names & set(schema)


def plain_column(raw: Raw) -> str | None:
    """The column, if the expression only hands one on."""
    match raw:
        case {"Column": str(name)} | {"Selector": {"ByName": {"names": [str(name)]}}}:
            return name
        case {"Alias": [inner, _]} | {"KeepName": inner} | {"RenameAlias": {"expr": inner}}:
            return plain_column(inner)
    return None


def one_by_one(
    raws: Sequence[Raw], schema: pl.Schema, names_of: Callable[[Raw], list[str]] | None = None
) -> list[Raw]:
    """Resolved expressions, where each that maps over one selector is written out per column."""
    expanded = []
    for raw in raws:
        selectors = [
            piece for piece in walk(raw) if isinstance(piece, dict) and "Selector" in piece
        ]
        names = selectors[0]["Selector"].get("ByName", {}).get("names") if selectors else None
        alike = all(each == selectors[0] for each in selectors)
        if (
            names is not None
            and alike
            and len(names_of(raw) if names_of else outputs(raw, schema)) == len(names)
        ):
            expanded += [_with_column(raw, selectors[0], name) for name in names]
        else:
            expanded.append(raw)
    return expanded


def _with_column(raw: Raw, selector: Raw, name: str) -> Raw:
    return rewrite(raw, lambda piece: {"Column": name} if piece == selector else None)
