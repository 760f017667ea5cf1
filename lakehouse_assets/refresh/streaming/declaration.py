"""Checking a streaming table's declaration against the rows and the state that it has stored."""

from collections.abc import Callable, Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import MissingStateError
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.streaming.arrival import ParsedFunction, RowFunction
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function, row_by_row
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.refresh.streaming.late_columns import check_same_outcome
from lakehouse_assets.refresh.streaming.signature import (
    FunctionChange,
    alteration_since,
    check_columns_kept,
    check_signature,
    signature,
    table_alteration,
)
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import NoState


def stored_state(target: Target, *, reset: bool) -> StreamingState | None:
    """The state to build on, or None if the table starts over."""
    try:
        stored = target.standing.content
    except MissingStateError:
        if reset:
            return None
        raise
    if reset or target.snapshot is None or not (stored or target.snapshot.files):
        return None
    if isinstance(stored, NoState) and stored.starts_over:
        return None
    if not isinstance(stored, StreamingState):
        raise DeclarationError(
            f"{target.name}: it holds rows that were not written by this dataset. "
            + reset_advice(target.name)
        )
    return stored


def has_grown(feed: Input) -> bool:
    """Whether it has gained columns since it was read, and has had no other change to them."""
    if not (feed.stored and feed.is_same_table):
        return False
    altered = alteration_since(feed.snapshot, feed.stored.columns, feed.consumed)
    return altered.only_adds and not altered.is_none


class Declaration:
    """What has changed since `stored`. Raises if the table cannot carry on without a reset.

    `grew` says that another of its feeds has gained columns.
    """

    def __init__(
        self,
        target: Target,
        first: Input,
        lookups: Sequence[Snapshot],
        stored: StreamingState | None,
        *,
        grew: bool = False,
    ) -> None:
        self._target, self._lookups, self._stored = target, lookups, stored
        self.schemas = input_schemas(target.dataset, [first.snapshot, *lookups])
        self.logic = FunctionChange(target.dataset, self.schemas, stored)
        self.altered = table_alteration(target, stored)
        self.input_altered = Alteration((), ())
        self.unfilled: Sequence[str] = ()
        """The stored columns that the function leaves null."""
        self.warnings: list[str] = []
        self.function = function = self._read_function()
        if stored is None:
            return
        if first.is_same_table:
            self.input_altered = alteration_since(
                first.snapshot, stored.input.columns, first.consumed
            )
        if stored.write.mode != signature(target.dataset).mode:
            check_signature(target, stored, self.altered)
        input_grew = grew or (self.input_altered.only_adds and not self.input_altered.is_none)
        self.unfilled, warnings = check_columns_kept(
            target, stored, function.schema, self.altered, input_grew=input_grew
        )
        check_signature(target, stored, self.altered)
        if self.logic.has_changed:
            self.warnings.append(
                f"{target.name}: its function has changed, and applies to new rows only. "
                + reset_advice(target.name)
            )
        self.warnings += warnings

    def check_late_columns(self, function: RowFunction, held: Callable[[], pl.LazyFrame]) -> None:
        """Raise if the input's new columns change what its earlier rows, `held`, would give."""
        source = self.input_altered
        if source.is_none or (self._stored and self._stored.input.rows == 0):
            return
        # A function that was adapted to a renamed column is not meant for the old names.
        if source.only_adds or self.logic.is_as_last_time:
            root = function.root if isinstance(function, ParsedFunction) else None
            lookups = [*map(scan, self._lookups)]
            check_same_outcome(self._target, held(), lookups, root, source, self.altered)

    def _read_function(self) -> RowFunction:
        """Raises if the write mode or an expectation does not fit the function's columns."""
        first, *others = self.schemas

        def read(lookups: Sequence[pl.LazyFrame]) -> RowFunction:
            assert self._target.dataset.function is not None
            function = read_function(self._target.dataset.function, first, lookups)
            added_columns(self._target, function.schema)
            return function

        with row_by_row(self._target.name):
            try:
                return read([pl.LazyFrame(schema=schema) for schema in others])
            except Exception:  # It may need a lookup's rows, which it is free to collect.
                return read([*map(scan, self._lookups)])
