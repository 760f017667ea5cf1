"""The table of Spark's scalar functions that are supported. Any other is refused."""

from functools import partial

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.array_functions import ARRAY_FUNCTIONS
from lakehouse_assets.expressions.functions.coding_functions import CODING_FUNCTIONS
from lakehouse_assets.expressions.functions.collection_functions import COLLECTION_FUNCTIONS
from lakehouse_assets.expressions.functions.json_functions import JSON_FUNCTIONS
from lakehouse_assets.expressions.functions.map_functions import MAP_FUNCTIONS
from lakehouse_assets.expressions.functions.number_functions import NUMBER_FUNCTIONS
from lakehouse_assets.expressions.functions.regex_functions import REGEX_FUNCTIONS
from lakehouse_assets.expressions.functions.text_functions import TEXT_FUNCTIONS
from lakehouse_assets.expressions.functions.time_functions import TIME_FUNCTIONS
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.casts import cast, implicitly, unified
from lakehouse_assets.expressions.typing.signatures import Function, templated
from lakehouse_assets.expressions.typing.types import BOOLEAN, DOUBLE, STRING
from lakehouse_assets.expressions.typing.values import NULL, Value, number, operation, text

_RANDOM = ("rand", "random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid")
_CASTS = ("boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "string", "binary")


def is_random(node: exp.Expr) -> bool:
    return any(call.name.lower() in _RANDOM for call in node.find_all(exp.Anonymous))


def boolean(value: Value) -> Value:
    if value.dtype not in (BOOLEAN, types.NULL):
        raise SqlError(
            f"A condition is true or false, and this is {types.spark_name(value.dtype)}."
        )
    return cast(value, BOOLEAN)


def case(conditions: list[Value], results: list[Value], otherwise: Value = NULL) -> Value:
    *chosen, last = unified([*results, otherwise])
    pairs = list(zip(map(boolean, conditions), chosen, strict=True))
    branches = " ".join(f"WHEN {when.sql} THEN {then.sql}" for when, then in pairs)
    found = Value(f"CASE {branches} ELSE {last.sql} END", last.dtype)
    return found.described("case", *(each for pair in pairs for each in pair), last)


def is_null(value: Value) -> Value:
    return operation("is null", [value])


def _variadic(name: str, first: Value, *rest: Value) -> Value:
    values = unified([first, *rest], reading_text=name == "coalesce")
    if name != "coalesce" and values[0].dtype.is_nested():
        return FUNCTIONS["array_min" if name == "least" else "array_max"](
            FUNCTIONS["array"](*values)
        )
    found = Value(f"{name}({', '.join(value.sql for value in values)})", values[0].dtype)
    return found.described(name, *values)


def _nullif(value: Value, other: Value) -> Value:
    return case([operation("=", comparable([value, other]))], [NULL], value)


def _is_same(value: Value, other: Value) -> Value:
    return operation("<=>", comparable([value, other]))


def _decode(value: Value, first: Value, *rest: Value) -> Value:
    """With two arguments it reads bytes. With more, it is a CASE in which null equals null."""
    if not rest:
        return CODING_FUNCTIONS["decode"](value, first)
    listed = [first, *rest]
    otherwise = listed.pop() if len(listed) % 2 else NULL
    return case([_is_same(value, each) for each in listed[::2]], listed[1::2], otherwise)


def _raise_error(message: Value) -> Value:
    return Value(f"CAST(error({implicitly(message, STRING).sql}) AS INTEGER)", types.NULL)


def _assert_true(condition: Value, message: Value | None = None) -> Value:
    failure = _raise_error(message or text("The condition of assert_true() does not hold."))
    return Value(f"if({boolean(condition).sql}, NULL, {failure.sql})", types.NULL)


def _casting(dtype: types.Type) -> Function:
    return lambda value: cast(value, dtype)


FUNCTIONS: dict[str, Function] = {
    **NUMBER_FUNCTIONS,
    **TEXT_FUNCTIONS,
    **REGEX_FUNCTIONS,
    **TIME_FUNCTIONS,
    **COLLECTION_FUNCTIONS,
    **ARRAY_FUNCTIONS,
    **MAP_FUNCTIONS,
    **JSON_FUNCTIONS,
    **CODING_FUNCTIONS,
    **{name: _casting(types.type_named(name)) for name in (*_CASTS, "date", "timestamp")},
    **{name: partial(_variadic, name) for name in ("coalesce", "greatest", "least")},
    **dict.fromkeys(("nvl", "ifnull"), lambda value, other: _variadic("coalesce", value, other)),
    **dict.fromkeys(("if", "iff"), lambda when, then, otherwise: case([when], [then], otherwise)),
    **dict.fromkeys(("rand", "random"), templated("random()", [], DOUBLE)),
    "uuid": templated("uuid()", [], STRING),
    "nvl2": lambda value, then, otherwise: case([is_null(value)], [otherwise], then),
    "nullif": _nullif,
    "nullifzero": lambda value: _nullif(value, number("0")),
    "zeroifnull": lambda value: _variadic("coalesce", value, number("0")),
    "equal_null": _is_same,
    "decode": _decode,
    "raise_error": _raise_error,
    "assert_true": _assert_true,
    "isnull": is_null,
    "isnotnull": lambda value: operation("not", [is_null(value)]),
    "typeof": lambda value: text(types.spark_name(value.dtype)),
}
