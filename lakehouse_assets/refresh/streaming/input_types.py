"""A streaming table whose feed has changed a column's type.

It goes on if the rows that it took in would come out the same now, if need be in wider types.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.retyping import (
    CHANGE_COLUMN,
    described,
    rewrite,
    widened,
)
from lakehouse_assets.delta.operations.state_parts import put_part, scan_part
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.protocol.widening import overlaid, retyped, stored_type, wider
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.errors import DataError, DeclarationError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import is_among
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.query import call, read_with_lookups
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO
from lakehouse_assets.refresh.bronze.staging import retyping_transaction
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.steps.renames import Alteration, listed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.events.placeholders import without_placeholders
from lakehouse_assets.refresh.streaming.inputs.new_rows import held_rows
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.refresh.streaming.late_columns import only_hands_on, outcome, padded
from lakehouse_assets.refresh.streaming.signature import table_alteration
from lakehouse_assets.state.records import Part
from lakehouse_assets.state.streaming import StreamingState

_SAMPLE_ROWS = 100


def in_earlier_types(now: pl.Schema, altered: Alteration) -> pl.Schema:
    was = {altered.renamed(name): it for name, it in altered.schema_before.items()}
    return pl.Schema({k: overlaid(v, was.get(k, v)) for k, v in now.items()})


class InputTypes:
    """`types` has the function's columns that must widen. Raises if some cannot.

    `earlier` is the function beside the other feeds as they were.
    """

    def __init__(
        self,
        target: Target,
        first: Input,
        altered: Alteration,
        lookups: Sequence[Snapshot],
        earlier: Callable[..., Any],
    ) -> None:
        assert target.snapshot is not None
        self._earlier = earlier
        self._target, self._first, self._altered = target, first, altered
        stored = target.standing.content
        assert isinstance(stored, StreamingState)
        self._stored = stored
        self._table, self._lookups = target.snapshot, [*map(scan, lookups)]
        self._now = self._rows(first.snapshot).collect_schema()
        was = {altered.renamed(name): it for name, it in altered.schema_before.items()}
        self._then = in_earlier_types(self._now, altered)
        self._changed = [name for name, it in self._now.items() if was.get(name, it) != it]
        self._given = self._called(pl.LazyFrame(schema=self._now)).collect_schema()
        self._gave = self._earlier_columns()
        self.types = self._wider_types()
        widening = described(self._gave or {}, self.types)
        self.reason = f"It is rewritten to widen {widening}." if widening else ""

    def check(self) -> None:
        if self._gave is not None and not self._is_plainly_same():
            self._compare()

    def widen(self) -> Snapshot:
        target = self._target
        if not self.types:
            return self._table
        try:
            if self._stored.quarantine:
                _widen(Quarantine.of(target).table, self.types)
            return _widen(target, self.types | self._of_the_history()) or self._table
        except DataError as error:
            raise self._refusal("a stored value does not fit the wider type") from error

    def _rows(self, snapshot: Snapshot) -> pl.LazyFrame:
        return held_rows(snapshot, as_feed=self._target.dataset.reads_feed)

    def _called(self, rows: pl.LazyFrame, *, as_then: bool = False) -> pl.LazyFrame:
        function = self._earlier if as_then else self._target.dataset.function
        assert function is not None
        return call(function, [without_placeholders(rows), *self._lookups])

    def _earlier_columns(self) -> pl.Schema | None:
        """The function's columns for the old types. None if it was rewritten for the new ones."""
        held = self._table.metadata.schema
        try:
            gave = self._called(pl.LazyFrame(schema=self._then), as_then=True).collect()
            added_columns(self._target, gave.schema)
        except Exception:
            return None
        for name in (it for it in gave.columns if it in held):
            was, now = gave.schema[name], self._given.get(name)
            if not _fits(was, held[name]) and now is not None and _fits(now, held[name]):
                return None
        return gave.schema

    def _wider_types(self) -> dict[str, pl.DataType]:
        held, gave, types = self._table.metadata.schema, self._gave or pl.Schema(), {}
        for name in (it for it in retyped(gave, self._given) if it not in self._unused):
            given, stored = stored_type(self._given[name]), held.get(name, stored_type(gave[name]))
            wide = wider(stored, given)
            if overlaid(wide, wider(given, wide)) != wide:
                raise self._refusal(f'its function gives "{name}" as {given}, not as {stored}')
            if wide != stored:
                types[name] = wide
        if types and not table_alteration(self._target, self._stored).only_adds:
            raise self._refusal("its own columns were renamed or dropped at the same time")
        return types

    @property
    def _unused(self) -> Collection[str]:
        """The function's columns that are stored nowhere."""
        dataset = self._target.dataset
        return dataset.write.unstored if dataset.write and not dataset.quarantine else ()

    def _of_the_history(self) -> dict[str, pl.DataType]:
        """The wider type of `valid_from` and `valid_to`."""
        if not ((write := self._target.dataset.write) and write.keeps_history):
            return {}
        moment, names = self._table.metadata.schema[VALID_FROM], write.sequence_by
        parts = {name: self.types[name] for name in names if name in self.types}
        wide = overlaid(moment, pl.Struct(parts)) if len(names) > 1 else parts.get(names[0], moment)
        return dict.fromkeys((VALID_FROM, VALID_TO), wide)

    def _is_plainly_same(self) -> bool:
        """Whether the plan ignores the changed columns, or only hands on ones that widened."""
        assert self._target.dataset.function is not None
        try:
            root = read_with_lookups(self._target.dataset.function, self._now, self._lookups)
        except Unprovable:
            return False
        if self._keeps_values:
            return only_hands_on(self._target, root, set(self._changed))
        read = {name for it in ViewPlan(root).source_columns.values() for name in it}
        return read.isdisjoint([*self._changed, "_rescued"]) and self._gave == self._given

    @property
    def _keeps_values(self) -> bool:
        """Whether the input's rows were only cast up."""
        try:
            self._first.changes.check(self._changed)
        except HistoryError:
            return False
        return not self._first.retypings

    def _compare(self) -> None:
        """Run the function on the rows as they were and as they are, and compare digests."""
        earlier = self._as_consumed()

        def as_they_were() -> Iterator[pl.DataFrame]:
            for rows in batches(self._rows(earlier)):
                yield padded(self._altered.applied(rows).lazy(), self._then).collect()

        def as_they_are() -> Iterator[pl.DataFrame]:
            if self._keeps_values or not self._stored.deliveries:
                return (widened("", rows, self._now) for rows in as_they_were())
            is_taken = is_among(scan(earlier, ["_delivery"]).unique().collect().to_series())
            return batches(self._rows(self._first.snapshot).filter(is_taken))

        try:
            old = self._digest(self._called(it.lazy(), as_then=True) for it in as_they_were())
            new = self._digest(self._called(it.lazy()) for it in as_they_are())
        except (DataError, pl.exceptions.PolarsError) as error:
            raise self._refusal("the rows that it has taken in do not all fit now") from error
        if old != new:
            raise self._refusal("the rows that it has taken in would come out otherwise now")

    def _as_consumed(self) -> Snapshot:
        """The input's last version with the consumed rows, which a vacuum keeps."""
        first = self._first
        try:
            return past_snapshot(first.snapshot.log, first.last_unchanged, None)
        except HistoryError:
            raise self._refusal("the version to compare its rows with is gone") from None

    def _digest(self, results: Iterator[pl.LazyFrame]) -> tuple[int, int]:
        """The number of rows that come out, and a sum of their hashes."""
        count = total = 0
        for rows in results:
            given = self._outcome(rows)
            count += given.height
            total += int(given.hash_rows().cast(pl.Int128).sum())
        return count, total

    def _outcome(self, given: pl.LazyFrame) -> pl.DataFrame:
        """What reaches the table or its quarantine, in the types that it will have."""
        held, changed = self._table.metadata.schema, retyped(self._gave or {}, self._given)
        types = {
            name: self.types.get(name) or held.get(name) or self._gave[name]
            for name in changed
            if self._gave and name not in self._unused
        }
        # The rules and delete_when see the function's own types.
        found = outcome(self._target, given, given.collect_schema(), ())
        return widened(self._target.name, found.drop(self._unsteady, strict=False), types)

    @cached_property
    def _unsteady(self) -> list[str]:
        """The columns that differ at every call, as a clock's."""
        rows = self._rows(self._first.snapshot).head(_SAMPLE_ROWS).collect().lazy()
        one, other = (self._called(rows).collect() for _ in range(2))
        return [it.name for it in one if not it.hash().sort().equals(other[it.name].hash().sort())]

    def _refusal(self, cause: str) -> DeclarationError:
        name, source = self._target.name, self._first.snapshot.name
        change = described(self._then, self._now) or f"the fields of {listed(self._changed)}"
        return DeclarationError(
            f"{name}: {source} has changed {change}, and {cause}. {reset_advice(name)}"
        )


def _fits(given: pl.DataType, stored: pl.DataType) -> bool:
    """Whether the table takes such a column, if its values allow."""
    given = overlaid(stored, given)
    try:
        fit("", pl.DataFrame(schema={"value": given}), {"value": stored})
    except DataError:
        return wider(given, stored) == stored
    return True


def _widen(target: Target, types: Mapping[str, pl.DataType]) -> Snapshot | None:
    """Widen the table and the parts of its state, in one commit."""
    if (snapshot := target.snapshot) is None:
        return None
    held = snapshot.metadata.schema
    own = {name: wider(held[name], dtype) for name, dtype in types.items() if name in held}
    with retyping_transaction(target, own) as transaction:
        stated = rewrite(transaction) if retyped(held, own) else {}
        if state := carried_over(snapshot):
            content = state.content
            if isinstance(content, StreamingState):
                keys = content.write.keys
                content = content.with_parts(partial(_wider_part, transaction, types, keys))
                now = {it["name"]: it for it in transaction.metadata.struct["fields"]}
                columns = content.columns and tuple(now[it["name"]] for it in content.columns)
                content = structs.replace(content, columns=columns)
            if stated or content != state.content:
                transaction.state = replace(state, content=content)
        return transaction.commit(CHANGE_COLUMN, stated)


def _wider_part(
    transaction: Transaction, types: Mapping[str, pl.DataType], keys: Sequence[str], part: Part
) -> Part:
    rows = scan_part(transaction.log, part)
    held = rows.collect_schema()
    wide = {name: wider(held[name], dtype) for name, dtype in types.items() if name in held}
    if not retyped(held, wide):
        return part
    indexed = [name for name in keys if name in held] if part.index else []
    return put_part(transaction, widened(transaction.log.name, rows.collect(), wide), indexed)
