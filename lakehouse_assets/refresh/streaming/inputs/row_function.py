"""A streaming table's function, run by its parsed plan if that is sound, else by calling it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.algebra.nodes import Constant, Node, Source, bottom_up
from lakehouse_assets.ivm.errors import Unprovable, Unreadable
from lakehouse_assets.ivm.query import Function, call, read_with_lookups
from lakehouse_assets.ivm.streaming.arrival import (
    ARRIVAL,
    ParsedFunction,
    RowFunction,
    check_splittable,
)
from lakehouse_assets.ivm.streaming.opaque import OpaqueFunction, agree
from lakehouse_assets.refresh.streaming.events.placeholders import without_placeholders
from lakehouse_assets.state.streaming import PlanCheck

_SAMPLE_ROWS = 200


def read_function(
    function: Function, first: pl.Schema, lookups: Sequence[pl.LazyFrame]
) -> RowFunction:
    """Raises `Unprovable` if its plan shows that it looks at several rows."""
    try:
        root = read_with_lookups(function, first, lookups)
    except Unreadable:
        return OpaqueFunction(function, first, lookups)
    check_splittable(root)
    return ParsedFunction(root)


class Reading:
    """Checks the parsed plan against plain Polars on real rows, once for each `subject` digest."""

    def __init__(self, function: Function, subject: str, stored: PlanCheck) -> None:
        self._function, self._subject, self.state = function, subject, stored
        self.note = ""

    def checked(
        self,
        new: pl.LazyFrame,
        held: Callable[[], pl.LazyFrame],
        lookups: Sequence[pl.LazyFrame],
        read: RowFunction | None = None,
    ) -> RowFunction:
        """`new` has `ARRIVAL`. `held` gives other rows of the input, for a trial.

        Pass the function as `read` if its plan has been read with these inputs already.
        """
        first = new.drop(ARRIVAL).collect_schema()
        function = read or read_function(self._function, first, lookups)
        if isinstance(function, ParsedFunction):
            is_due = self.state.of != self._subject
            if is_due and (sample := without_placeholders(new.head(_SAMPLE_ROWS)).collect()).height:
                misread = _is_misread(self._function, sample, lookups)
                self.state = PlanCheck(of=self._subject, misread=misread)
            if self.state != PlanCheck(of=self._subject, misread=True):
                return function
        called = OpaqueFunction(self._function, first, lookups)
        samples = (rows.select(*first).head(_SAMPLE_ROWS) for rows in (new, held()))
        called.try_on(pl.concat(samples).collect())
        self.note = (
            f" We {'misread' if isinstance(function, ParsedFunction) else 'cannot read'} its plan "
            f"on Polars {pl.__version__}, so its function was called as it is."
        )
        return called


def _is_misread(function: Function, sample: pl.DataFrame, lookups: Sequence[pl.LazyFrame]) -> bool:
    """Whether our reading of its plan gives other rows than plain Polars does."""
    rows = pl.concat([sample, sample.head(1)]).lazy()
    first = rows.drop(ARRIVAL)

    def plain() -> pl.DataFrame:
        return call(function, [first, *lookups]).collect()

    def ours() -> pl.DataFrame:
        try:
            read = ParsedFunction(read_with_lookups(function, first.collect_schema(), lookups))
            return read.marked(rows, ()).drop(ARRIVAL).collect()
        except (Unprovable, pl.exceptions.PolarsError):
            return pl.DataFrame()

    return not agree(plain, ours)


def carrying(root: Node, columns: set[str]) -> Iterator[tuple[Node, set[str], bool]]:
    """Follow these input columns up the plan.

    Gives each node, its columns that come of them, and whether it uses one, as in a filter.
    """
    holding: dict[Node, set[str]] = {}
    for node in bottom_up(root):
        if isinstance(node, Source | Constant):
            holding[node] = columns if isinstance(node, Source) else set()
            yield node, holding[node], False
            continue
        given = {(n, name) for n, child in enumerate(node.inputs) for name in holding[child]}
        holding[node] = {name for name, origins in node.lineage.items() if origins & given}
        yield node, holding[node], bool(node.uses & given)


@contextmanager
def row_by_row(table: str) -> Iterator[None]:
    """Turns `Unprovable` into the error for a function that looks at several rows."""
    try:
        yield
    except Unprovable as obstacle:
        raise DeclarationError(
            f"{table}: the function gets only new rows, so it must treat each row of its first "
            f"input on its own, but {obstacle}. Leave out write= to make it a view, or let "
            "lh.Upsert's keys and sequence_by keep one row for each key."
        ) from None
