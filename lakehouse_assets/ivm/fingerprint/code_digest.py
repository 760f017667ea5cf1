"""Hashes Python code and the values that it uses, with the same result in every process."""

import copyreg
import functools
import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import polars as pl

from lakehouse_assets.ivm.fingerprint import bytecode
from lakehouse_assets.ivm.fingerprint.declared import Declared
from lakehouse_assets.ivm.fingerprint.dependencies import Dependencies
from lakehouse_assets.ivm.fingerprint.mutation import Mutations, changes_itself
from lakehouse_assets.ivm.fingerprint.purity import CLOCK, LOCAL_ZONE, SQL_READS
from lakehouse_assets.ivm.fingerprint.scopes import Ownership, Unimported, Use, closure, uses
from lakehouse_assets.model.dataset import Dataset, SqlText

_SCALARS = (type(None), bool, str, bytes, int, float, complex)
_BOOKKEEPING = re.compile(
    r"__(doc|module|dict|weakref|annotat\w+|firstlineno|static_attributes|slotnames|orig_bases"
    r"|parameters|dataclass_\w+|abstractmethods|protocol_attrs|signature)__|_abc_impl"
)
_CACHED = type(functools.cache(len))


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


class CodeDigest:
    """Describes the user's code in full, and a library's by name, which it records in `outside`."""

    def __init__(
        self, own_package: str, describe_polars: Callable[[Any], object], outside: Dependencies
    ) -> None:
        self._own, self._describe_polars = Ownership(own_package), describe_polars
        self._outside, self._mutations = outside, Mutations(outside)
        self._open: list[int] = []
        self._met: dict[Any, int] = {}
        self._runs_sql = self._holds_reading_sql = False

    def describe(self, value: Any) -> object:
        if self._open:
            return self._value(value)
        self._met = {}
        try:
            described = self._value(value)
        except Exception as error:  # Too deep, or an object that fails when it is looked at.
            self._outside.cannot_see(f"holds a value that cannot be read ({type(error).__name__})")
            return None
        if self._runs_sql and self._holds_reading_sql:
            self._outside.cannot_see("reads a file or the clock in SQL")
        return described

    def _value(self, value: Any) -> object:
        if type(value) is str and not value.isidentifier() and SQL_READS.search(value):
            self._holds_reading_sql = True
        if type(value) in _SCALARS:
            return value
        if isinstance(value, FunctionType | type | ModuleType):
            if value in self._met:
                return "again", self._met[value]
            self._met[value] = len(self._met)
        if id(value) in self._open:
            return "above", self._open[::-1].index(id(value))
        self._open.append(id(value))
        try:
            return self._describe(value)
        finally:
            self._open.pop()

    def _describe(self, value: Any) -> object:
        kind = type(value)
        if kind in (list, tuple, set, frozenset, dict, MappingProxyType):
            # Code can tell a list from a tuple, and a declaration cannot.
            return (kind.__name__, self._items(value)) if self._met else self._items(value)
        match value:
            case pl.Series():
                return self._series(value)
            case pl.DataFrame():
                return [self._value(column) for column in value.iter_columns()]
            case pl.Expr() | pl.LazyFrame():
                return self._describe_polars(value)
            case Dataset():  # Called as its plain function; where it is declared does not count.
                return self._value(value.function)
            case Declared():
                return self._declared(value)
            case SqlText():
                self._runs_sql = True
                return "SQL", self._value(value.logic)
            case re.Pattern():
                return value.pattern, value.flags
            case CodeType():
                steps = [(name, self._value(argument)) for name, argument in bytecode.steps(value)]
                return bytecode.parameters(value), steps
            case FunctionType():
                return self._function(value)
            case MethodType():
                return self._value([value.__func__, value.__self__])
            case BuiltinFunctionType():
                return self._builtin(value)
            case staticmethod() | classmethod():
                return kind.__name__, self._value(value.__func__)
            case property():
                return self._value([value.fget, value.fset, value.fdel])
            case functools.cached_property():
                return self._value([value.func])
            case ModuleType() if self._own.has_module(value):
                return self._value({k: v for k, v in vars(value).items() if k[:2] != "__"})
            case ModuleType():
                return self._library(value.__name__)
            case Unimported():
                return self._library(value.name)
            case type():
                return self._class(value)
            case Enum():
                return self._value([kind, value.name, value.value])
            case logging.Logger():
                return "a logger"
            case PurePath():
                return self._library(f"pathlib.{kind.__name__}"), str(value)
        return self._value([value.__wrapped__]) if kind is _CACHED else self._object(value)

    def _declared(self, function: Declared) -> str:
        library, version = function.library
        self._outside.values[f"the version of {library}"] = version
        if function.unseen:
            self._outside.cannot_see(function.unseen)
        return digest_of(function)

    def _items(self, items: Any) -> object:
        if isinstance(items, list | tuple):
            return [self._value(item) for item in items]
        if isinstance(items, set | frozenset):
            return sorted(repr(self._value(item)) for item in sorted(items, key=repr))
        return [(self._value(key), self._value(item)) for key, item in items.items()]

    def _series(self, series: pl.Series) -> object:
        values: Any = series.to_list()
        if series.dtype == pl.Object:
            values = self._value(values)
        elif series.dtype.is_temporal():
            # Python's times end at microseconds.
            exact = series.to_physical()
            if not pl.Series(values=values, dtype=series.dtype).to_physical().equals(exact):
                values = exact.to_list()
        return digest_of((series.name, series.dtype, values))

    def _function(self, function: FunctionType) -> object:
        code = function.__code__
        # Not __module__: a decorator copies that from the function which it wraps.
        module = function.__globals__.get("__name__")
        file = function.__globals__.get("__file__") or code.co_filename  # Pickling hides that.
        held = [function.__defaults__, function.__kwdefaults__, _members(function)]
        if not self._own.has(module, file):
            if not self._outside.uses(name := f"{module}.{code.co_qualname}"):
                return name, self._value(vars(function).get("__wrapped__"))
            if registry := vars(function).get("registry"):  # singledispatch, less its cache.
                return name, self._value(registry)
            return name, self._value([closure(function), *held])
        self._note_methods(code)
        mentioned: dict[int, object] = {}
        used = [self._use(use, code.co_name, mentioned) for use in uses(function, self._own)]
        return self._value([code, *held]), used

    def _use(self, use: Use, user: str, mentioned: dict[int, object]) -> object:
        """Describe only the attribute that a reference reads, if reaching it runs no code."""
        value, rest = use.value, list(use.reference.attributes)
        while rest and not _is_environment(value):
            if isinstance(value, ModuleType):
                member = getattr(value, rest[0], None)
                is_followed = isinstance(member, (ModuleType, *_SCALARS)) or _is_environment(member)
                if not (is_followed or self._own.has_module(value)):
                    return self._library(".".join([value.__name__, *rest]))
            elif isinstance(value, type) and not self._own.has_class(value):
                return self._library(".".join([value.__module__, value.__qualname__, *rest]))
            elif _has_plain_attribute(value, rest[0]):
                member = vars(value)[rest[0]]
            else:
                break
            value, rest = member, rest[1:]
        if _is_environment(value) and use.key is not None and rest in ([], ["get"]):
            self._outside.values[f"the environment variable {use.key}"] = os.environ.get(use.key)
            return "environment", use.key
        if value is hash and user == "__hash__":
            return "hash"
        self._mutations.note(use.reference, value, rest)
        if type(value) not in (*_SCALARS, tuple):  # Equal ones of these may or may not be shared.
            if id(value) in mentioned:
                return "as mentioned", list(mentioned).index(id(value))
            mentioned[id(value)] = value
        return self._value(value)

    def _note_methods(self, code: CodeType) -> None:
        """Detect impure calls by method name, for values that exist only at run time."""
        called, texts = bytecode.methods(code), bytecode.texts(code)
        takes_names = {"getattr", "methodcaller", "datetime64", "Timestamp", "to_datetime"}
        if takes_names.intersection(code.co_names):
            called |= texts
        for name in sorted(called & CLOCK):
            self._outside.cannot_see(f"reads the clock, with {name}()")
        for name in sorted({"__globals__", "__subclasses__"}.intersection(code.co_names)):
            self._outside.cannot_see(f"uses {name}")
        self._runs_sql |= "sql" in called
        if "query" in called or {"eval", "to_pandas"} <= called:
            named = set(re.findall(r"(?<!\w)@(\w+)", " ".join(texts)))
            for name in sorted(named.difference(code.co_varnames, code.co_cellvars)):
                self._outside.cannot_see(f"has pandas look up @{name}")
        if LOCAL_ZONE.intersection(code.co_names):
            self._outside.values["the machine's time zone"] = time.tzname, time.timezone
        for inner in bytecode.nested(code):
            self._note_methods(inner)

    def _builtin(self, function: BuiltinFunctionType) -> object:
        owner = function.__self__
        if owner is None or isinstance(owner, ModuleType):
            module = function.__module__ or getattr(owner, "__name__", "builtins")
            return self._library(f"{module}.{function.__name__}")
        if function.__name__ in CLOCK:
            self._outside.cannot_see(f"reads the clock, with {function.__name__}()")
        return function.__name__, self._value(owner)

    def _class(self, kind: type) -> object:
        if not self._own.has_class(kind):
            return self._library(f"{kind.__module__}.{kind.__qualname__}")
        members = dict(sorted(_members(kind).items()))
        if issubclass(kind, Enum):
            kept = {k: v for k, v in members.items() if isinstance(v, FunctionType) or k[-1] != "_"}
            members = {**kept, **kind.__members__}
        return self._value([kind.__qualname__, type(kind), kind.__bases__, members])

    def _object(self, value: Any) -> object:
        kind = type(value)
        name = f"{kind.__module__}.{kind.__qualname__}"
        if kind.__name__ == "cython_function_or_method":
            return self._library(f"{value.__module__}.{value.__qualname__}")
        if not (self._own.has_class(kind) or self._outside.uses(name)):
            return name
        if isinstance(value, Iterator) or (self._own.has_class(kind) and changes_itself(kind)):
            self._outside.cannot_see(f"keeps state from call to call in a {kind.__name__}")
            return self._value(kind)
        if name.startswith("_thread."):  # A lock.
            return name
        try:
            # What pickle would keep, without pickle's dependence on set order and identity.
            reducer = copyreg.dispatch_table.get(kind)
            kept = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            self._outside.cannot_see(f"holds a {kind.__name__}, whose content cannot be read")
            return self._value(kind)
        if isinstance(kept, str):
            if not self._own.has_class(kind):
                self._outside.uses(f"{getattr(value, '__module__', kind.__module__)}.{kept}")
            return self._value([kind, kept, _members(value)])
        parts = [list(part) if isinstance(part, Iterator) else part for part in kept]
        if isinstance(value, set | frozenset):
            parts[1] = set(value)
        # An own class may leave out of its pickle what its methods use.
        return self._value([kind, parts, _members(value) if self._own.has_class(kind) else None])

    def _library(self, name: str) -> str:
        self._outside.uses(name)
        return name


def _members(value: object) -> dict[str, Any]:
    members = getattr(value, "__dict__", {}).items()
    return {name: member for name, member in members if not _BOOKKEEPING.fullmatch(name)}


def _has_plain_attribute(value: object, name: str) -> bool:
    kind = type(value)
    is_plain = kind.__getattribute__ is object.__getattribute__ and not hasattr(kind, name)
    return is_plain and name in getattr(value, "__dict__", ())


def _is_environment(value: object) -> bool:
    return isinstance(value, type(os.environ)) or value is os.getenv
