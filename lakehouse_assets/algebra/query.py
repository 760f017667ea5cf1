"""A dataset's function, called on placeholders and read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from lakehouse_assets.algebra.dsl.canonical import Digests
from lakehouse_assets.algebra.dsl.codec import (
    PLACEHOLDER,
    calls_python,
    decode_plan,
    placeholder,
    reads_files,
)
from lakehouse_assets.algebra.dsl.plans import PlanReader
from lakehouse_assets.algebra.nodes import Node
from lakehouse_assets.algebra.unprovable import Unprovable
from lakehouse_assets.errors import DeclarationError

Function = Callable[..., Any]
Then = Callable[[pl.LazyFrame], pl.LazyFrame]


@dataclass(frozen=True)
class Query:
    fingerprint: str
    """Changes with the logic and the values that it closes over, and with nothing else."""
    root: Node | None
    obstacle: str | None = None
    """Why there is no `root`."""
    reads_files: bool = False
    calls_python: bool = True


def call(function: Function, inputs: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    result = function(*inputs)
    if not isinstance(result, pl.LazyFrame | pl.DataFrame):
        given = "nothing" if result is None else f"a {type(result).__name__}"
        advice = " Is a return missing?" if result is None else ""
        raise DeclarationError(
            f"its function returned {given}, and must return a Polars LazyFrame.{advice}"
        )
    return result.lazy()


def digests_for(function: Function) -> Digests:
    return Digests((getattr(function, "__module__", None) or "").split(".")[0])


def _same(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows


def read_query(function: Function, schemas: Sequence[pl.Schema], then: Then = _same) -> Query:
    """Raises what the function raises, unless it only failed for want of data."""
    digests = digests_for(function)
    try:
        frame, schema = _trace(function, [placeholder(s, n) for n, s in enumerate(schemas)], then)
        plan = decode_plan(frame)
    except Unprovable as obstacle:
        return Query(digests.of_value(function), None, str(obstacle))
    try:
        root = _checked(PlanReader(list(schemas), lookups=False).read(plan), schema)
    except Unprovable as obstacle:
        return Query(digests.of_plan(plan), None, str(obstacle), reads_files(plan))
    return Query(digests.of_plan(plan), root, calls_python=calls_python(plan))


def read_with_lookups(
    function: Function, first: pl.Schema, lookups: Sequence[pl.LazyFrame]
) -> Node:
    """The plan over its first input alone. Raises `Unprovable`."""
    frame, schema = _trace(function, [placeholder(first), *lookups])
    reader = PlanReader([first], lookups=True)
    return _checked(reader.read(decode_plan(frame)), schema)


def _trace(
    function: Function, inputs: Sequence[pl.LazyFrame], then: Then = _same
) -> tuple[pl.LazyFrame, pl.Schema]:
    try:
        frame = then(call(function, inputs))
        return frame, frame.collect_schema()
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, OSError) and PLACEHOLDER in str(cause):
                raise Unprovable(
                    "it collects data inside the function; keep it lazy, with a join in place "
                    "of the collected value"
                ) from None
            cause = cause.__cause__ or cause.__context__
        raise


def _checked(root: Node, schema: pl.Schema) -> Node:
    if list(root.schema.items()) != list(schema.items()):
        raise Unprovable("its plan does not read back to the same columns")
    return root
