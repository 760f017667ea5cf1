"""Declares Spark functions and checks their arguments."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing.casts import implicitly
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value, typed

T = TypeVar("T")
Function = Callable[..., Value]


def templated(template: str, takes: Sequence[Type], gives: Type, *defaults: Value) -> Function:
    """Define a function by a DuckDB SQL template, its argument types and its result type.

    `defaults` are for the last parameters. A null argument gives null, if the template does.
    """

    def function(*arguments: Value) -> Value:
        lacking = len(takes) - len(arguments)
        if not 0 <= lacking <= len(defaults):
            least = f"{len(takes) - len(defaults)} to " if defaults else ""
            raise SqlError(f"It takes {least}{len(takes)} argument(s), not {len(arguments)}.")
        given = [*arguments, *defaults[len(defaults) - lacking :]]
        cast = (implicitly(value, dtype).sql for value, dtype in zip(given, takes, strict=True))
        return typed(template.format(*cast), gives)

    return function


def checked_call(function: Callable[..., T], *arguments: Any) -> T:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise SqlError("It does not take this number of arguments.") from None
    return function(*arguments)


def literal_of(value: Value, kind: type, what: str) -> Any:
    """The Python value of an argument that must be a literal or a parameter."""
    if type(value.literal) is not kind:
        raise SqlError(f"Write out {what}, or pass it as a parameter.")
    return value.literal
