"""A digest of Python code and the values that it uses, equal from process to process."""

import dis
import functools
import hashlib
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_DEEPEST = 40


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


class CodeDigest:
    """Follows the user's own code. A library's is named, and not followed."""

    def __init__(self, own_package: str, describe_polars: Callable[[Any], object]) -> None:
        self._own_package, self._describe_polars = own_package, describe_polars
        self._open: list[int] = []

    def describe(self, value: Any) -> object:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return value
        if id(value) in self._open or len(self._open) > _DEEPEST:
            return "..."
        self._open.append(id(value))
        try:
            return self._describe(value)
        finally:
            self._open.pop()

    def _describe(self, value: Any) -> object:
        match value:
            case list() | tuple():
                return [self.describe(item) for item in value]
            case set() | frozenset():
                return sorted(repr(self.describe(item)) for item in value)
            case Mapping():
                return [(self.describe(key), self.describe(item)) for key, item in value.items()]
            case pl.Series():
                return digest_of((value.name, value.dtype, value.to_list()))
            case pl.DataFrame():
                return [self.describe(column) for column in value.iter_columns()]
            case pl.Expr() | pl.LazyFrame():
                return self._describe_polars(value)
            case CodeType():
                return self._code(value)
            case FunctionType():
                return self._function(value)
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case functools.partial():
                return self.describe([value.func, value.args, value.keywords])
            case ModuleType():
                return value.__name__
            case type():
                return self._class(value)
        return self._object(value)

    def _function(self, function: FunctionType) -> object:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # A cell that is not filled yet.
                cells.append(cell.cell_contents)
        held = self.describe([cells, function.__defaults__, function.__kwdefaults__])
        if not self._is_own(function.__module__, function.__code__.co_filename):
            return function.__module__, function.__qualname__, held
        names = sorted(set(_names(function.__code__)))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, module in list(used.items()):
            if isinstance(module, ModuleType) and self._is_own(module.__name__, _file(module)):
                used |= {f"{name}.{n}": vars(module)[n] for n in names if n in vars(module)}
        return self._code(function.__code__), held, self.describe(used)

    def _code(self, code: CodeType) -> object:
        """Instructions with their arguments' values, which leaves out docstrings and lines."""
        steps = [
            each
            for each in dis.get_instructions(code)
            if each.opname not in ("NOP", "EXTENDED_ARG")
        ]
        offsets = [each.offset for each in steps]
        return [
            (each.opname, sum(offset < each.argval for offset in offsets))
            if each.opcode in dis.hasjrel
            else (each.opname, self.describe(code.co_consts[each.arg or 0]))
            if each.opcode in dis.hasconst
            else (each.opname, self.describe(each.argval))
            for each in steps
        ]

    def _class(self, kind: type) -> object:
        if not self._is_own(kind.__module__, _file(sys.modules.get(kind.__module__))):
            return kind.__module__, kind.__qualname__
        members = {
            name: getattr(member, "__func__", getattr(member, "fget", member))
            for name, member in sorted(vars(kind).items())
            if not name.startswith("_") or isinstance(member, FunctionType | staticmethod)
        }
        return self.describe([kind.__bases__, members])

    def _object(self, value: Any) -> object:
        if (wrapped := getattr(value, "__wrapped__", None)) is not None:
            return self.describe(wrapped)
        try:
            # What pickle would keep, without pickle's dependence on set order and identity.
            kept = value.__reduce_ex__(4)
        except Exception:
            return self.describe(type(value)), re.sub(r" at 0x\w+", "", repr(value))
        if isinstance(kept, str):
            return kept
        return self.describe([list(part) if isinstance(part, Iterator) else part for part in kept])

    def _is_own(self, module: str | None, file: str) -> bool:
        if (module or "").split(".")[0] == self._own_package:
            return True
        return not file.startswith((*_LIBRARY_FOLDERS, "<frozen")) and "site-packages" not in file


def _file(module: ModuleType | None) -> str:
    if module is None or module.__name__ == "__main__":
        return ""
    return getattr(module, "__file__", None) or "<frozen"


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
