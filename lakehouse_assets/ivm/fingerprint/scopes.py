"""Resolves a function's names to their values: globals, closures, defaults and imports."""

import builtins
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from importlib.metadata import distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from lakehouse_assets.ivm.fingerprint import bytecode
from lakehouse_assets.ivm.fingerprint.bytecode import Import, Name, Reference
from lakehouse_assets.ivm.fingerprint.purity import is_pure

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass(frozen=True)
class Use:
    reference: Reference
    value: Any
    key: str | None
    """The reference's subscript or first argument, if it is a known string."""


@dataclass(frozen=True)
class Unimported:
    """A library that the function imports when it runs, and that analysis must not import."""

    name: str


@dataclass(frozen=True)
class Ownership:
    """Tells the user's own code from a library's."""

    package: str

    def has(self, module: str | None, file: str) -> bool:
        top = (module or "").split(".")[0]
        if top in (self.package, "lakehouse_assets") and top not in sys.stdlib_module_names:
            return top == self.package
        return not (file.startswith((*_LIBRARY_FOLDERS, "<frozen")) or _is_installed(top, file))

    def has_module(self, module: ModuleType | None) -> bool:
        if module is None or module.__name__ == "__main__":
            return True
        is_built_in = module.__name__.split(".")[0] in sys.stdlib_module_names
        file = vars(module).get("__file__") or ("<frozen" if is_built_in else "")
        return self.has(module.__name__, file)

    def has_class(self, kind: type) -> bool:
        is_python = bool(kind.__flags__ & 1 << 9) and not kind.__flags__ & 1 << 8  # Heap, mutable.
        return is_python and self.has_module(sys.modules.get(kind.__module__))


def closure(function: FunctionType) -> dict[str, Any]:
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A cell that is not filled yet.
            held[name] = cell.cell_contents
    return held


def uses(function: FunctionType, own: Ownership) -> Iterator[Use]:
    """Each mention of a global, a builtin, a closed-over value, a default or an import."""
    code, held = function.__code__, closure(function)
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    shared = vars(builtins) | function.__globals__

    def within(code: CodeType, given: Mapping[str, list[Any]], free: set[str]) -> Iterator[Use]:
        bound = dict(given)
        for statement in bytecode.imports(code):
            found = _imported(statement, shared.get("__package__"), own)
            bound[statement.stored_as] = [*bound.get(statement.stored_as, ()), *found]
        for reference in bytecode.references(code):
            (name, is_global), key = reference.name, reference.key
            if isinstance(key, Name):
                is_fixed = key.is_global or key.text in free
                key = (shared if key.is_global else held).get(key.text) if is_fixed else None
            if reference.is_assigned:
                values = [None] if is_global or name in free else []
            else:
                values = [shared[name]] if is_global and name in shared else bound.get(name, [])
            for value in values:
                yield Use(reference, value, key if isinstance(key, str) else None)
        for inner in bytecode.nested(code):
            passed = {name: bound[name] for name in inner.co_freevars if name in bound}
            yield from within(inner, passed, free & set(inner.co_freevars))

    return within(code, {name: [value] for name, value in (held | defaults).items()}, set(held))


@lru_cache(maxsize=4096)
def _is_installed(top: str, file: str) -> bool:
    """Whether the file belongs to an installed package, also under `pip install --target`."""
    if "site-packages" in file or "dist-packages" in file:
        return True
    path = Path(file)
    tops = (each for each in (path, *path.parents) if each.name.split(".")[0] == top)
    return any(each.name in _installed_in(each.parent) for each in tops if top)


@lru_cache(maxsize=256)
def _installed_in(folder: Path) -> set[str]:
    records = (each.read_text("RECORD") or "" for each in distributions(path=[str(folder)]))
    return {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}


def _imported(statement: Import, package: str | None, own: Ownership) -> list[Any]:
    try:
        name = resolve_name(statement.module, package)
        top = name.split(".")[0]
        if not (top in sys.modules or top in sys.stdlib_module_names or is_pure(f"{name}.name")):
            if (spec := find_spec(top)) is None:
                return []
            if not own.has(top, spec.origin or ""):
                return [Unimported(".".join([name, *statement.attributes[-1:]]))]
        module = __import__(name, fromlist=statement.members)
        return [reduce(getattr, statement.attributes, module)]
    except (ImportError, ValueError, AttributeError):
        return []
