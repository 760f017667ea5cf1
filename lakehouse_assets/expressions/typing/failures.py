"""Which values can fail for some row, and keeping them from the rows that a condition rules out."""

import re
from collections.abc import Sequence
from dataclasses import replace

from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import is_lossless
from lakehouse_assets.expressions.typing.values import Value, columns_of, is_column, operation

_TOTAL = {"and", "or", "not", "is null", "=", "<>", "<", "<=", ">", ">=", "<=>", "in", "case"}
_TOTAL |= {"coalesce", "greatest", "least"}
_TOTAL_ON_TEXT = {"upper", "lower", "ltrim", "rtrim", "trim", "replace", "concat", "md5", "length"}
_TOTAL_ON_TEXT |= {"contains", "startswith", "endswith", "instr"}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_RANDOM = re.compile(r"\b(random|uuid|uuidv4|uuidv7|gen_random_uuid)\(")


def code_of(value: Value) -> str:
    """Its SQL without text and quoted names."""
    return _QUOTED.sub("", value.sql)


def draws_random(value: Value) -> bool:
    return _RANDOM.search(code_of(value)) is not None


def is_total(value: Value) -> bool:
    """Whether its outermost operation has a result for all arguments."""
    dtypes = [each.dtype for each in value.args]
    if value.op == "cast":
        return is_lossless(dtypes[0], value.dtype) or (
            dtypes[0].is_numeric() and value.dtype == types.DOUBLE
        )
    if value.op in ("like", "ilike"):
        pattern, escape = (each.literal for each in value.args[1:])
        return (
            dtypes[0] == types.STRING
            and isinstance(pattern, str)
            and not (escape and escape in pattern)
        )
    return value.op in _TOTAL or (value.op in _TOTAL_ON_TEXT and set(dtypes) == {types.STRING})


def in_turn(op: str, parts: Sequence[Value]) -> Value:
    """AND or OR as in Spark, where a part is not computed once those before it have decided."""
    found = operation(op, parts)
    last = max((place for place, each in enumerate(found.args) if may_fail(each)), default=0)
    if found.op != op or not last or draws_random(found):
        return found
    test, decided = ("NOT ", "false") if op == "and" else ("", "true")
    guards = " ".join(f"WHEN {test}{each.sql} THEN {decided}" for each in found.args[:last])
    return replace(found, sql=f"CASE {guards} ELSE {found.sql} END")


def may_fail(value: Value) -> bool:
    if is_column(value) or not columns_of(value):
        return False
    return not is_total(value) or any(map(may_fail, value.args))
