"""Detects code that keeps state between calls, so that a row's result depends on earlier rows."""

from collections.abc import Sequence
from types import FunctionType, ModuleType

import polars as pl

from lakehouse_assets.ivm.fingerprint import bytecode
from lakehouse_assets.ivm.fingerprint.bytecode import Reference
from lakehouse_assets.ivm.fingerprint.dependencies import Dependencies

_WRITE = frozenset(
    {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "remove", "update"}
)
_WRITE_AND_READ = frozenset({"pop", "popitem", "popleft", "setdefault"})
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "__setstate__", "__setattr__")


class Mutations:
    """Tracks reads and writes of shared values. One that is only written is harmless."""

    def __init__(self, outside: Dependencies) -> None:
        self._outside = outside
        self._written: dict[int, object] = {}
        self._read: dict[int, object] = {}

    def note(self, reference: Reference, value: object, attributes: Sequence[str]) -> None:
        """Record one use of `value`, with the `attributes` that are read from it."""
        called = set(attributes)
        if type(value) in (tuple, frozenset, str):
            called = set()  # A default whose name is given a list, as in `parts = list(parts)`.
        if isinstance(value, pl.DataFrame | pl.LazyFrame | pl.Expr | ModuleType) or (
            len(attributes) == 1 and not hasattr(value, "__len__")
        ):
            called = set()  # The same names, for methods that change no collection.
        (self._written if called & _WRITE else self._read)[id(value)] = value
        if (
            reference.is_assigned
            or (reference.is_assigned_into and value is not None)
            or called & _WRITE_AND_READ
            or (id(value) in self._written and id(value) in self._read)
        ):
            self._outside.cannot_see(f"keeps state from call to call in {reference.name.text}")


def changes_itself(kind: type) -> bool:
    """Whether any method other than a constructor mutates the instance."""
    members = (member for base in kind.__mro__ for member in vars(base).items())
    for name, member in members:
        if isinstance(member, FunctionType) and name not in _CONSTRUCTORS:
            code = member.__code__
            for each in bytecode.references(code):
                changes = not (_WRITE | _WRITE_AND_READ).isdisjoint(each.attributes[1:])
                if (each.name.text,) == code.co_varnames[:1] and (changes or each.is_assigned_into):
                    return True
    return False
