"""Traces a dataset's function, then parses and fingerprints its plan."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Node
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.ivm.errors import Unprovable, Unreadable
from lakehouse_assets.ivm.fingerprint.dependencies import Dependencies
from lakehouse_assets.ivm.polars_plan.format.codec import Subplan, calls_python
from lakehouse_assets.ivm.polars_plan.format.days import frame_on_this_day, on_this_day
from lakehouse_assets.ivm.polars_plan.format.digests import Digests
from lakehouse_assets.ivm.polars_plan.format.round_trip import (
    check_round_trip,
    decode_checked,
    serialized,
)
from lakehouse_assets.ivm.polars_plan.format.tracing import (
    COLLECTS,
    Function,
    Parts,
    Then,
    built_once,
    call,
    trace,
)
from lakehouse_assets.ivm.polars_plan.format.unreadable import reading, unreadable
from lakehouse_assets.ivm.polars_plan.operators.lookup_sides import LookupReader
from lakehouse_assets.ivm.polars_plan.operators.plans import PlanReader, idle_feed

__all__ = [
    "FINGERPRINTED_BY",
    "Function",
    "Query",
    "Then",
    "built_once",
    "call",
    "digests_for",
    "idle_feed",
    "read_query",
    "read_with_lookup_sides",
    "read_with_lookups",
]

FINGERPRINTED_BY = f"2, Python 3.{sys.version_info.minor}, Polars {pl.__version__}"
"""Two fingerprints are comparable only if this was the same for both."""


@dataclass(frozen=True, kw_only=True)
class Query:
    fingerprint: str
    """Changes with the logic and the values that it closes over, and with nothing else."""
    as_written: str
    """The fingerprint without normalized orders, which the first release stored."""
    outside: Dependencies
    root: Node | None = None
    obstacle: str | None = None
    """Why there is no `root`."""
    is_unreadable: bool = False
    """The obstacle is this Polars release's plan format, and not the function."""
    is_revised: bool = True
    """The first release gave this function another fingerprint."""
    has_loose_day: bool = False
    """It holds a `today` that was made outside this refresh, and so may be another day."""
    plan: Subplan | None = field(default=None, compare=False, repr=False)
    """What `root` was read from."""
    data: bytes = field(default=b"", compare=False, repr=False)
    """The plan as Polars wrote it, with its inputs' columns."""
    parts: Mapping[Hashable, pl.LazyFrame] = field(default_factory=dict, compare=False, repr=False)
    read_on: object = None
    """The rest of what the reading follows from."""

    @cached_property
    def calls_python(self) -> bool:
        return self.plan is None or calls_python(self.plan)

    @property
    def is_reusable(self) -> bool:
        """Whether the same plan would read alike now. A UDF's bytes may only name it."""
        is_plain = not (self.calls_python or self.outside.unseen)
        return is_plain and self.read_on == _circumstances(self.outside)

    def dated(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """The function's result over real inputs, with the days of the refresh throughout."""
        return frame_on_this_day(frame) if self.has_loose_day else frame


def digests_for(function: Function, *, normalized: bool = False) -> Digests:
    package = (getattr(function, "__module__", None) or "").split(".")[0]
    return Digests(package, normalized=normalized)


def read_query(
    function: Function,
    schemas: Sequence[pl.Schema],
    then: Then | None = None,
    known: Query | None = None,
) -> Query:
    """Parse and fingerprint a function. Its own errors propagate, unless it tried to collect.

    `known` is an earlier reading, which is returned if the function has built that plan again.
    """
    known = known if known and known.is_reusable else None
    parts = Parts(known.parts if known else {})
    try:
        frame, schema = trace(function, schemas, then=then, parts=parts)
        with reading("its steps"):
            if known and known.data == serialized(frame):
                is_same = parts.made.keys() == known.parts.keys()
                return known if is_same else replace(known, parts=parts.made)
            return replace(_by_plan(function, frame, schemas, schema), parts=parts.made)
    except Unprovable as obstacle:
        digests = digests_for(function, normalized=True)
        fingerprint = digests.of_value(function)
        return Query(
            fingerprint=fingerprint,
            as_written=fingerprint,
            outside=digests.outside,
            obstacle=str(obstacle),
            is_unreadable=isinstance(obstacle, Unreadable),
        )


def read_with_lookups(
    function: Function, first: pl.Schema | list[pl.Schema], lookups: Sequence[pl.LazyFrame]
) -> Node:
    """Parse a streaming table's function, with its lookups as constants. May raise `Unprovable`.

    `first` is a list for several feeds.
    """
    feeds = first if isinstance(first, list) else [first]
    frame, schema = trace(function, feeds, lookups)
    with reading("its steps"):
        return _read(PlanReader(feeds, lookups=True), on_this_day(decode_checked(frame)), schema)


def read_with_lookup_sides(
    function: Function, schemas: Sequence[pl.Schema], bind: Callable[[Node], Node]
) -> Node:
    """As `read_with_lookups`, but the steps over lookups are parsed too, and handed to `bind`."""
    frame, schema = trace(function, schemas)
    with reading("its steps"):
        plan = on_this_day(decode_checked(frame))
        if calls_python(plan):
            (digests := digests_for(function)).of_plan(plan)
            if digests.holds_input:
                raise Unprovable(COLLECTS)
        return _read(LookupReader(list(schemas), bind), plan, schema)


def _by_plan(
    function: Function, frame: pl.LazyFrame, schemas: Sequence[pl.Schema], schema: pl.Schema
) -> Query:
    """Fingerprint by the plan. Raises `Unprovable` if it hides part of what the function does."""
    plan, digests = decode_checked(frame), digests_for(function, normalized=True)
    fingerprint = digests.of_plan(plan)
    if digests.holds_input:
        raise Unprovable(COLLECTS)
    root, obstacle, dated = None, None, on_this_day(plan) if digests.outside.zones else plan
    try:
        root = _read(PlanReader(list(schemas), lookups=False), dated, schema)
    except Unprovable as error:
        check_round_trip(plan, frame)
        obstacle = error
    has_other = digests.has_reordered and not digests.is_revised
    return Query(
        fingerprint=fingerprint,
        as_written=digests_for(function).of_plan(plan) if has_other else fingerprint,
        outside=digests.outside,
        root=root,
        obstacle=None if obstacle is None else str(obstacle),
        is_unreadable=isinstance(obstacle, Unreadable),
        is_revised=digests.is_revised,
        has_loose_day=dated is not plan,
        plan=None if root is None else dated,
        data=b"" if root is None else serialized(frame),
        read_on=_circumstances(digests.outside),
    )


def _circumstances(outside: Dependencies) -> object:
    return [Calendar.current().day(zone) for zone in sorted(outside.zones)], pl.__version__


def _read(reader: PlanReader, plan: Subplan, schema: pl.Schema) -> Node:
    root = reader.read(plan)
    if list(root.schema.items()) != list(schema.items()):
        raise unreadable("its columns")
    return root
