"""Evaluates a function's arguments once, however often its SQL uses them."""

from collections.abc import Callable

from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value, bind_once, typed


def with_bound(body: Callable[..., Value], *values: Value) -> Value:
    """What `body` makes of stand-ins for the values."""
    packed = ", ".join(f"a{at} := {value.sql}" for at, value in enumerate(values))
    found = body(*(Value(f"(v).a{at}", it.dtype, it.literal) for at, it in enumerate(values)))
    return typed(bind_once(f"struct_pack({packed})", found.sql), found.dtype)


def bound(template: str, gives: Type, *values: Value, needs: int = 0) -> Value:
    """A template in which `{0}` is the first value. It is null if one of the first `needs` is."""

    def body(*names: Value) -> Value:
        found = typed(template.format(*(name.sql for name in names)), gives)
        known = " AND ".join(f"{name.sql} IS NOT NULL" for name in names[:needs])
        return Value(f"CASE WHEN {known} THEN {found.sql} END", gives) if needs else found

    return with_bound(body, *values)
