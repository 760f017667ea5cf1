"""Calls a dataset's function on placeholders, to get its plan without reading data."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.format.codec import PLACEHOLDER, placeholder

Function = Callable[..., Any]
Then = Callable[[pl.LazyFrame], pl.LazyFrame]

COLLECTS = (
    "it collects data inside the function; keep it lazy, with a join in place of the collected "
    "value"
)


@dataclass
class Parts:
    """The frames that `built_once` made in one trace of a function, and in an `earlier` one."""

    earlier: Mapping[Hashable, pl.LazyFrame] = field(default_factory=dict)
    made: dict[Hashable, pl.LazyFrame] = field(default_factory=dict)


_Builder = Callable[[Hashable, Sequence[pl.LazyFrame], Callable[[], pl.LazyFrame]], pl.LazyFrame]
_builder: ContextVar[_Builder | None] = ContextVar("builder", default=None)


def built_once(
    key: Hashable, frames: Sequence[pl.LazyFrame], build: Callable[[], pl.LazyFrame]
) -> pl.LazyFrame:
    """`build()`, which is slow, reads no rows, and follows from `key` and `frames` alone.

    Every refresh calls a function twice before it reads a row. Those calls need not build again.
    """
    builder = _builder.get()
    return builder(key, frames, build) if builder else build()


@contextmanager
def _building(builder: _Builder) -> Iterator[None]:
    token = _builder.set(builder)
    try:
        yield
    finally:
        _builder.reset(token)


def _deferred(_key: Hashable, _frames: object, build: Callable[[], pl.LazyFrame]) -> pl.LazyFrame:
    built = cache(build)
    return pl.defer(lambda: built().collect(), schema=lambda: built().collect_schema())


def _reusing(
    parts: Parts, inputs: Sequence[pl.LazyFrame], schemas: Sequence[pl.Schema]
) -> _Builder:
    shapes = {id(frame): (n, *schemas[n].items()) for n, frame in enumerate(inputs)}

    def builder(
        key: Hashable, frames: Sequence[pl.LazyFrame], build: Callable[[], pl.LazyFrame]
    ) -> pl.LazyFrame:
        if not all(id(frame) in shapes for frame in frames):
            return build()
        whole = key, repr([shapes[id(frame)] for frame in frames])
        parts.made[whole] = parts.earlier[whole] if whole in parts.earlier else build()
        return parts.made[whole]

    return builder


def call(function: Function, inputs: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    result = function(*inputs)
    if not isinstance(result, pl.LazyFrame | pl.DataFrame):
        given = "nothing" if result is None else f"a {type(result).__name__}"
        advice = " Is a return missing?" if result is None else ""
        raise DeclarationError(
            f"its function returned {given}, and must return a Polars LazyFrame.{advice}"
        )
    return result.lazy()


def collects(
    function: Function, schemas: Sequence[pl.Schema], others: Sequence[pl.LazyFrame] = ()
) -> bool:
    """Whether the function tries to read rows of its first inputs, even if it catches the error."""
    asked = []

    def refuse(*_: object) -> Iterator[pl.DataFrame]:
        asked.append(True)
        raise FileNotFoundError("the function is being read, and its inputs have no rows yet")

    inputs = [register_io_source(refuse, schema=schema) for schema in schemas]
    # Any other failure comes again when it is traced.
    with suppress(Exception, pl.exceptions.PanicException), _building(_deferred):
        function(*inputs, *others)
    return bool(asked)


def trace(
    function: Function,
    schemas: Sequence[pl.Schema],
    others: Sequence[pl.LazyFrame] = (),
    then: Then | None = None,
    parts: Parts | None = None,
) -> tuple[pl.LazyFrame, pl.Schema]:
    """The function's plan and schema over placeholders. Raises `Unprovable` if it collects."""
    if collects(function, schemas, others):
        raise Unprovable(COLLECTS)
    inputs = [placeholder(schema, number) for number, schema in enumerate(schemas)]
    try:
        with _building(_reusing(parts or Parts(), inputs, schemas)):
            frame = call(function, [*inputs, *others])
        frame = then(frame) if then else frame
        return frame, frame.collect_schema()
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, OSError) and PLACEHOLDER in str(cause):
                raise Unprovable(COLLECTS) from None
            cause = cause.__cause__ or cause.__context__
        raise
