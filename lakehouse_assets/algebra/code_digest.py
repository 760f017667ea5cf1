"""A digest of Python code and the values that it uses, equal from process to process."""

import dis
import functools
import hashlib
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl

from lakehouse_assets.model.dataset import Dataset

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_DEEPEST = 40
_INTERNAL = re.compile(r"_\w*_|_abc_impl")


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
            case Dataset():  # Called as its plain function; where it is declared does not count.
                return self.describe(value.function)
            case re.Pattern():
                return value.pattern, value.flags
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
        modules = [*used.values(), *cells, *self._imported(function)]
        seen = set()
        for module in modules:  # Any name that the code mentions may be one of a module's.
            is_new = isinstance(module, ModuleType) and module not in seen
            if is_new and self._is_own(module.__name__, _file(module)):
                seen.add(module)
                members = {name: vars(module)[name] for name in names if name in vars(module)}
                used |= {f"{module.__name__}.{name}": value for name, value in members.items()}
                modules += members.values()
        return self._code(function.__code__), held, self.describe(used)

    def _imported(self, function: FunctionType) -> Iterator[ModuleType]:
        """The user's modules that the function imports when it runs."""
        package = function.__globals__.get("__package__")
        for name, members in _imports(function.__code__):
            with suppress(ImportError, ValueError):
                absolute = resolve_name(name, package)
                top = find_spec(absolute.split(".")[0])
                if top and self._is_own(absolute, _origin(top.origin)):
                    __import__(absolute, fromlist=members)
                    yield from (sys.modules[top.name], sys.modules[absolute])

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
            if not _INTERNAL.fullmatch(name) or isinstance(member, FunctionType | staticmethod)
        }
        return self.describe([kind.__qualname__, kind.__bases__, members])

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
    is_namespace = hasattr(module, "__path__")
    return getattr(module, "__file__", None) or ("" if is_namespace else "<frozen")


def _origin(origin: str | None) -> str:
    return "<frozen" if origin in ("built-in", "frozen") else origin or ""


def _imports(code: CodeType) -> Iterator[tuple[str, tuple[str, ...]]]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield "." * level.argval + step.argval, members.argval or ()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
