"""Proves that the function of a horizontal fold treats each row on its own."""

import inspect
from typing import Any, NoReturn

import polars as pl

from lakehouse_assets.ivm.polars_plan.expressions.division import divides
from lakehouse_assets.ivm.polars_plan.format.codec import Raw, decode_expression, split, walk
from lakehouse_assets.ivm.polars_plan.format.digests import load_callback

FOLDS = ("FoldHorizontal", "ReduceHorizontal", "CumFoldHorizontal", "CumReduceHorizontal")

# These work value by value on series as on expressions.
_FUNCTIONS = ("Abs", "Negate", "FillNull", "Clip", "Round", "Floor", "Ceil", "Pow", "Exp", "Log")
_TESTS = ("Not", "IsNull", "IsNotNull", "IsNan", "IsNotNan")
_TELL_APART = {"isinstance", "type", "hasattr", "getattr"}


class _Values(pl.Expr):
    """Stands in for a series. On a plain expression, `name` would not raise."""

    @property
    def name(self) -> NoReturn:
        raise AttributeError("name")


def folds_row_by_row(fold: Raw) -> bool:
    """The function is called on expressions in place of series, which shows what it does."""
    if (options := split(fold["Function"]["function"])[1])["returns_scalar"]:
        return False
    values = [_Values._from_pyexpr(pl.col(name)._pyexpr) for name in ("so_far", "next")]
    try:
        wrapper: Any = load_callback(bytes(options["callback"]))[1]
        function = inspect.getclosurevars(wrapper).nonlocals["function"]
        if inspect.isfunction(function) and _TELL_APART.intersection(function.__code__.co_names):
            return False
        traced = decode_expression(function(*values))
    except Exception:  # It needs real series.
        return False
    # The last digit of a division would follow the size of the batch.
    return {"Column": "next"} in walk(traced) and _is_plain(traced) and not divides(traced)


def _is_plain(raw: Raw) -> bool:
    match raw:
        case {"Column": _} | {"Literal": {"Dyn": _} | {"Scalar": _}}:
            return True
        case {"Alias": [inner, _]} | {"Cast": {"expr": inner}}:
            return _is_plain(inner)
        case {"BinaryExpr": {"left": left, "right": right}}:
            return _is_plain(left) and _is_plain(right)
        case {"Function": {"function": function, "input": parts}}:
            name, detail = split(function)
            is_known = name in _FUNCTIONS or (name == "Boolean" and detail in _TESTS)
            return is_known and all(map(_is_plain, parts))
    return False
