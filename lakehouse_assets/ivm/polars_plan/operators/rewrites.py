"""Turns `pivot` and `pl.sql` into the plain steps that they stand for."""

import re
from functools import cache, reduce

import polars as pl

from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.columns import selected
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    Subplan,
    decode_expression,
    decode_frame,
    decode_plan,
    encode_expression,
    encode_plan,
    placeholder,
    placeholder_number,
    rewrite,
    split,
)
from lakehouse_assets.ivm.polars_plan.operators.parts import check_fields

_RESULT = "__lh_result"
_NUMBERED = re.compile(r"(?<=_POLARS_TMP_)(SQL_)?\d+")


def pivot_as_group_by(plan: Subplan, schema: pl.Schema) -> Raw:
    """The body of a group_by with one filtered aggregate for each column of the pivot."""
    body = plan.raw["Pivot"]
    understood = "input on on_columns index values agg maintain_order separator column_naming"
    check_fields("pivot", body, understood)
    on, index, values = (selected(body[name], schema) for name in ("on", "index", "values"))
    if not index:
        raise Unprovable("pivot has no index; use select with a filtered aggregate for each column")
    named = decode_frame(b"".join(map(bytes, body["on_columns"].raw)))
    named = named if len(on) == 1 else named.select(on)
    if any(getattr(dtype, "time_unit", None) == "ns" for dtype in named.dtypes):
        raise Unprovable("pivot names its columns in nanoseconds; cast them to microseconds")
    tests = [
        pl.all_horizontal(
            pl.col(name).eq_missing(pl.lit(value, dtype))
            for name, value, dtype in zip(on, row, named.dtypes, strict=True)
        )
        for row in named.iter_rows()
    ]
    cells = [_over(body["agg"], pl.col(value).filter(test)) for value in values for test in tests]
    names = encode_plan(plan).collect_schema().names()[len(index) :]
    grouped = placeholder(schema).group_by(index, maintain_order=body["maintain_order"])
    return decode_plan(grouped.agg(**dict(zip(names, cells, strict=True)))).raw["GroupBy"]


def _over(aggregate: Raw, values: pl.Expr) -> pl.Expr:
    def replace(piece: Raw) -> Raw | None:
        match piece:
            case "Element" | "Len":
                return decode_expression(values if piece == "Element" else values.len())
            case {"Eval": dict(inner)}:  # The element in its body is a list's.
                return {"Eval": inner | {"expr": rewrite(inner["expr"], replace)}}
            case {"Literal": _} | {"Column": _}:
                return piece
        return None

    return encode_expression(rewrite(aggregate, replace))


def sql_as_steps(body: Raw) -> Subplan:
    """Polars' own translation of a query, which it makes at once only for CREATE TABLE AS."""
    check_fields("pl.sql", body, "query relations", catalog_tables=[])
    context = pl.SQLContext({name: encode_plan(plan) for name, plan in body["relations"]})
    context.execute(f"CREATE TABLE {_RESULT} AS\n{body['query']}")
    relations = decode_plan(context.execute(f"SELECT * FROM {_RESULT}")).raw["SQL"]["relations"]
    return _tidied(dict(relations)[_RESULT])


def _tidied(plan: Subplan) -> Subplan:
    """Number the helper columns alike in every process, and make scalar subqueries cross joins."""
    numbers: dict[str, str] = {}
    scalars: list[Raw] = []

    def renamed(piece: Raw) -> Raw | None:
        if isinstance(piece, str):
            return _NUMBERED.sub(lambda it: numbers.setdefault(it[0], str(len(numbers))), piece)
        return step(piece) if isinstance(piece, Subplan) else None

    @cache
    def step(given: Subplan) -> Subplan:
        if placeholder_number(given) is not None:
            return given
        raw = given.raw
        if "HConcat" in raw:  # Its inputs lie inline.
            raw = {
                "HConcat": raw["HConcat"] | {"inputs": [*map(Subplan, raw["HConcat"]["inputs"])]}
            }
        kind, body = split(raw := rewrite(raw, renamed))
        if kind == "HConcat" and body["options"]["broadcast_unit_length"]:
            rows, *values = body["inputs"]
            if all(names := [*map(_scalar_name, values)]):
                scalars.extend({"Agg": {"First": {"Column": name}}} for name in names)
                joined: Subplan = reduce(_cross_join, values, rows)
                return joined

        def of_any_row(piece: Raw) -> Raw | None:
            if piece not in scalars:
                return None
            value = encode_expression(piece["Agg"]["First"])
            return decode_expression(value if kind in ("Filter", "HStack") else value.min())

        return Subplan(rewrite(raw, of_any_row))

    return step(plan)


def _scalar_name(plan: Subplan) -> str | None:
    match plan.raw:
        case {"Select": {"expr": [{"Alias": [{"Agg": {"Item": _}}, str(name)]}]}}:
            return name
    return None


def _cross_join(left: Subplan, right: Subplan) -> Subplan:
    body = decode_plan(pl.LazyFrame().join(pl.LazyFrame(), how="cross")).raw["Join"]
    return Subplan({"Join": body | {"input_left": left, "input_right": right}})
