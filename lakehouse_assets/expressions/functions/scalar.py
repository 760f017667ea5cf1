"""The table of Spark's scalar functions that are supported. Any other is refused."""

from functools import partial

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.collection_functions import COLLECTION_FUNCTIONS
from lakehouse_assets.expressions.functions.number_functions import NUMBER_FUNCTIONS
from lakehouse_assets.expressions.functions.text_functions import TEXT_FUNCTIONS
from lakehouse_assets.expressions.functions.time_functions import TIME_FUNCTIONS
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.casts import cast, unified
from lakehouse_assets.expressions.typing.signatures import Function, templated
from lakehouse_assets.expressions.typing.types import BOOLEAN, DOUBLE, STRING
from lakehouse_assets.expressions.typing.values import NULL, Value, operation, text

_RANDOM = ("rand", "random", "uuid")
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


def _casting(dtype: types.Type) -> Function:
    return lambda value: cast(value, dtype)


FUNCTIONS: dict[str, Function] = {
    **NUMBER_FUNCTIONS,
    **TEXT_FUNCTIONS,
    **TIME_FUNCTIONS,
    **COLLECTION_FUNCTIONS,
    **{name: _casting(types.type_named(name)) for name in (*_CASTS, "date", "timestamp")},
    **{name: partial(_variadic, name) for name in ("coalesce", "greatest", "least")},
    **dict.fromkeys(("nvl", "ifnull"), lambda value, other: _variadic("coalesce", value, other)),
    **dict.fromkeys(("if", "iff"), lambda when, then, otherwise: case([when], [then], otherwise)),
    **dict.fromkeys(("rand", "random"), templated("random()", [], DOUBLE)),
    "uuid": templated("uuid()", [], STRING),
    "nvl2": lambda value, then, otherwise: case([is_null(value)], [otherwise], then),
    "nullif": _nullif,
    "isnull": is_null,
    "isnotnull": lambda value: operation("not", [is_null(value)]),
    "typeof": lambda value: text(types.spark_name(value.dtype)),
}
