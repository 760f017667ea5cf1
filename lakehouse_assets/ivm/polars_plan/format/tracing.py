"""Calls a dataset's function on placeholders, to get its plan without reading data."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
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
    with suppress(Exception, pl.exceptions.PanicException):
        function(*inputs, *others)
    return bool(asked)


def trace(
    function: Function,
    schemas: Sequence[pl.Schema],
    others: Sequence[pl.LazyFrame] = (),
    then: Then | None = None,
) -> tuple[pl.LazyFrame, pl.Schema]:
    """The function's plan and schema over placeholders. Raises `Unprovable` if it collects."""
    if collects(function, schemas, others):
        raise Unprovable(COLLECTS)
    inputs = [placeholder(schema, number) for number, schema in enumerate(schemas)]
    try:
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
