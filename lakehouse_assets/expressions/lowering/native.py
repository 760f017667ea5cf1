"""The values that Polars computes exactly as DuckDB does, and that cannot fail."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.lowering import in_engine
from lakehouse_assets.expressions.lowering.columns import held_type
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import is_lossless
from lakehouse_assets.expressions.typing.types import DATE, DOUBLE, STRING, Type
from lakehouse_assets.expressions.typing.values import NULL, Value, is_column

Rule = Callable[..., pl.Expr | None]
"""Takes a value, then its arguments in Polars. Gives None for types where Polars may differ."""

_DAY = 86_400_000_000
_SAFE_STEP = 100_000
"""So many days or months take no date out of range."""


def native(value: Value) -> pl.Expr | None:
    if is_column(value):
        return pl.col(value.sql)
    if value == NULL:
        return pl.lit(None)
    if in_engine.unseen_in(value):
        return None
    inputs = in_engine.inputs_of(value)
    if not inputs:
        return _literal(value)
    if value.sql in inputs:
        return inputs[value.sql]
    if rule := RULES.get(value.op):
        parts = [native(each) for each in value.args]
        if all(part is not None for part in parts) and (found := rule(value, *parts)) is not None:
            return found
    # A bound such as the month's first day stays one value, which a change of day can be read by.
    is_bound = list(inputs) == [in_engine.TODAY.sql] and types.is_moment(value.dtype)
    return in_engine.for_each_row(value) if is_bound else None


def known(value: Value) -> Any:
    """A constant's value, as it is stored if it is a time. None for a null, and for no constant."""
    if value.literal is not None:
        return value.literal
    if value.op == "cast" and value.dtype.is_integer() and type(value.args[0].literal) is int:
        # A list of thousands must not cost a query each.
        return pl.Series([value.args[0].literal]).cast(value.dtype, strict=False).item()
    if in_engine.inputs_of(value) or in_engine.unseen_in(value) or value.dtype.is_nested():
        return None
    found = _folded(value)
    return None if found is None else _item(found)


@lru_cache(maxsize=1024)
def _folded(value: Value) -> pl.Series | None:
    """None if it fails, which is an error only once a row reaches it."""
    try:
        return in_engine.constant(value)
    except DataError:
        return None


def _item(one: pl.Series) -> Any:
    return (one.to_physical() if one.dtype.is_temporal() else one).item()


@lru_cache(maxsize=1024)
def _literal(value: Value) -> pl.Expr | None:
    dtype = held_type(value.dtype)
    if value.literal is not None:
        return pl.lit(value.literal, dtype)
    if value.op == "cast" and value.args[0] == NULL:
        return pl.lit(None, dtype)
    whole = value.args[0].literal if value.op == "cast" else None
    if type(whole) is int and is_lossless(value.args[0].dtype, dtype):
        return pl.lit(whole, dtype)
    if dtype.is_nested() or (found := _folded(value)) is None:
        return None
    if dtype.is_temporal():
        return pl.lit(_item(found), found.to_physical().dtype).cast(dtype)
    return pl.lit(found.item(), dtype)


def _cast(value: Value, given: pl.Expr) -> pl.Expr | None:
    source, target = value.args[0].dtype, value.dtype
    if is_lossless(source, target) or (source.is_integer() and target == STRING):
        return given.cast(held_type(target))
    if types.is_moment(source) and types.is_moment(target):
        return given.cast(target)
    return None


def _flat(function: Callable[..., pl.Expr]) -> Rule:
    """A rule for arguments of one type. Nulls inside arrays and structs compare differently."""

    def rule(value: Value, *parts: pl.Expr) -> pl.Expr | None:
        dtype = value.args[0].dtype
        is_one_type = all(each.dtype == dtype for each in value.args)
        return function(*parts) if is_one_type and not dtype.is_nested() else None

    return rule


def _comparison(function: Callable[[pl.Expr, pl.Expr], pl.Expr]) -> Rule:
    def rule(value: Value, left: pl.Expr, right: pl.Expr) -> pl.Expr | None:
        return None if value.args[0].dtype == types.NULL else _flat(function)(value, left, right)

    return rule


def _balanced(join: Callable[[pl.Expr, pl.Expr], pl.Expr], *parts: pl.Expr) -> pl.Expr:
    half = len(parts) // 2
    return (
        join(_balanced(join, *parts[:half]), _balanced(join, *parts[half:])) if half else parts[0]
    )


def _in(value: Value, subject: pl.Expr, *listed: pl.Expr) -> pl.Expr | None:
    dtype, members = value.args[0].dtype, [known(each) for each in value.args[1:]]
    if dtype.is_nested() or dtype == types.NULL or any(it.dtype != dtype for it in value.args):
        return None
    if (held_type(dtype).is_integer() or dtype == STRING) and None not in members:
        return subject.is_in(pl.lit(members, pl.List(dtype)))
    return _balanced(operator.or_, *(subject == each for each in listed))


def _case(value: Value, *parts: pl.Expr) -> pl.Expr | None:
    *branches, found = parts
    for when, then in reversed(list(zip(branches[::2], branches[1::2], strict=True))):
        found = pl.when(when).then(then).otherwise(found)
    return None if value.dtype.is_nested() else found


def _arithmetic(symbol: str, value: Value, left: pl.Expr, right: pl.Expr) -> pl.Expr | None:
    function = {"+": operator.add, "-": operator.sub, "*": operator.mul}[symbol]
    one, other = (each.dtype for each in value.args)
    if types.is_moment(one):
        return _moved(value, left, -1 if symbol == "-" else 1)
    if one == other == value.dtype == DOUBLE:
        found: pl.Expr = function(left, right)
        return found
    if not (one.is_decimal() and other.is_decimal() and value.dtype.is_decimal()):
        return None
    wholes = (one.precision - one.scale, other.precision - other.scale)
    whole = sum(wholes) if symbol == "*" else max(wholes) + 1
    scale = one.scale + other.scale if symbol == "*" else max(one.scale, other.scale)
    if value.dtype.scale != scale or value.dtype.precision < whole + scale:
        return None
    # Polars rounds a product to the larger scale of the two.
    exact: pl.Expr = function(left.cast(pl.Decimal(38, scale)), right)
    return exact.cast(value.dtype)


def _moved(value: Value, moment: pl.Expr, sign: int) -> pl.Expr | None:
    """A date, moved by a constant number of days or months."""
    start, step = value.args
    count = known(step)
    if start.dtype != DATE or value.dtype != DATE or type(count) is not int:
        return None
    count = sign * (count // _DAY if step.dtype == types.DAYS else count)
    if abs(count) > _SAFE_STEP or step.dtype == types.SECONDS:
        return None
    if step.dtype == types.MONTHS:
        return moment.dt.offset_by(f"{count}mo")
    return (moment.cast(pl.Int32) + pl.lit(count, pl.Int32)).cast(DATE)


def _signed(function: Callable[[pl.Expr], pl.Expr], value: Value, given: pl.Expr) -> pl.Expr | None:
    """The lowest integer has no opposite."""
    dtype = value.args[0].dtype
    return (
        function(given)
        if dtype == value.dtype and (dtype.is_float() or dtype.is_decimal())
        else None
    )


def _extreme(function: Callable[..., pl.Expr], value: Value, *parts: pl.Expr) -> pl.Expr | None:
    """Polars passes over NaN, which SQL has as the greatest."""
    return None if value.dtype.is_float() else _flat(function)(value, *parts)


def _typed(takes: Sequence[Type], function: Callable[..., pl.Expr]) -> Rule:
    def rule(value: Value, *parts: pl.Expr) -> pl.Expr | None:
        fits = [each.dtype for each in value.args] == list(takes)
        return function(*parts).cast(value.dtype) if fits else None

    return rule


def _concat(value: Value, *parts: pl.Expr) -> pl.Expr | None:
    return pl.concat_str(parts) if all(each.dtype == STRING for each in value.args) else None


def _substring(value: Value, text: pl.Expr, *_: pl.Expr) -> pl.Expr | None:
    start, *length = (each.literal for each in value.args[1:])
    is_plain = all(type(each) is int and 0 < each < 2**30 for each in (start, *length))
    return (
        text.str.slice(start - 1, *length) if is_plain and value.args[0].dtype == STRING else None
    )


def _like(value: Value, text: pl.Expr, *_: pl.Expr) -> pl.Expr | None:
    pattern, escape = (each.literal for each in value.args[1:])
    if (
        value.args[0].dtype != STRING
        or not isinstance(pattern, str)
        or (escape and escape in pattern)
    ):
        return None
    if re.fullmatch("[^%_]+%", pattern):
        return text.str.starts_with(pattern[:-1])
    if re.fullmatch("%[^%_]+%", pattern):
        return text.str.contains(pattern[1:-1], literal=True)
    wild = {"%": ".*", "_": "."}
    body = "".join(wild.get(each) or pl.escape_regex(each) for each in pattern)
    return text.str.contains(rf"(?s)\A{body}\z") if len(pattern) < 200 else None


_DATE_PARTS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "year": lambda day: day.dt.year(),
    "quarter": lambda day: day.dt.quarter(),
    "month": lambda day: day.dt.month(),
    "day": lambda day: day.dt.day(),
}
RULES: dict[str, Rule] = {
    "and": _flat(partial(_balanced, operator.and_)),
    "or": _flat(partial(_balanced, operator.or_)),
    "not": _flat(operator.invert),
    "is null": lambda _, given: given.is_null(),
    "=": _comparison(operator.eq),
    "<>": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "<=>": _comparison(pl.Expr.eq_missing),
    "in": _in,
    "case": _case,
    "coalesce": _flat(pl.coalesce),
    **dict.fromkeys(("cast", "try_cast"), _cast),
    **{symbol: partial(_arithmetic, symbol) for symbol in "+-*"},
    "negative": partial(_signed, operator.neg),
    "abs": partial(_signed, pl.Expr.abs),
    "sign bit": lambda _, given: (given < 0) | (1 / given < 0),
    "greatest": partial(_extreme, pl.max_horizontal),
    "least": partial(_extreme, pl.min_horizontal),
    "concat": _concat,
    **dict.fromkeys(("substring", "substr"), _substring),
    "like": _like,
    "length": _typed([STRING], lambda text: text.str.len_chars()),
    "trim": _typed([STRING], lambda text: text.str.strip_chars(" ")),
    **{name: _typed([DATE], part) for name, part in _DATE_PARTS.items()},
    **{f"extract {name}": _typed([DATE], part) for name, part in _DATE_PARTS.items()},
    "date_add": lambda value, day, _: _moved(value, day, 1),
    "datediff": _typed([DATE, DATE], lambda end, start: end.cast(pl.Int32) - start.cast(pl.Int32)),
    "date_sub": lambda value, day, _: _moved(value, day, -1),
}
