"""Comparing a streaming table with a replay of the input that it has consumed.

Rows that equal the replay are right, whatever has happened. Some things make a table differ from a
replay by design. After one of those, a difference is a fault only if that cannot explain it.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.expiry_note import first_unread
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.errors import DataError, DeclarationError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import Change, lacking_keys
from lakehouse_assets.ivm.algebra.rounding import exact_columns
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.expectations import FAILED
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_of
from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.refresh.steps.slices import Slice, cut, size_of
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import replay_basis
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.feeds.flows import flows_of
from lakehouse_assets.refresh.streaming.files.file_input import FileInput
from lakehouse_assets.refresh.streaming.replay_basis import ERASURE, LOOKUPS, REMOVED
from lakehouse_assets.refresh.streaming.signature import (
    check_columns_kept,
    signature,
    table_alteration,
)
from lakehouse_assets.refresh.verify.comparison import Verdict, difference, failed, not_compared
from lakehouse_assets.refresh.verify.replay.by_mode import REPLAYS, fitted
from lakehouse_assets.refresh.verify.replay.digests import MOST, digests, having_digests
from lakehouse_assets.refresh.verify.replay.files import ReplayedFiles
from lakehouse_assets.refresh.verify.replay.findings import Findings
from lakehouse_assets.refresh.verify.replay.function import Replay, Run
from lakehouse_assets.refresh.verify.replay.input import WAS_TAKEN, consumed_rows
from lakehouse_assets.refresh.verify.replay.merged import Merged, Part
from lakehouse_assets.refresh.verify.replay.modes import IS_SURE, Appended, Doubt, Latest, Mode
from lakehouse_assets.state.streaming import StreamingState

_Sides = tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame, Change]
"""The events, the rows that they give, the stored rows, and the difference between those two."""
_FAILURES = (DataError, DeclarationError, Unprovable, pl.exceptions.PolarsError)


def verdicts(
    target: Target, inputs: Sequence[Snapshot], held: Snapshot | None, turn: int | None
) -> dict[str, Verdict]:
    """Compare the table, and `held`, its quarantine table."""
    assert target.snapshot is not None
    stored = target.standing.content
    names = [each.name for each in (target.snapshot, held) if each]
    if not isinstance(stored, StreamingState) or not _is_as_declared(target, stored, inputs):
        return dict.fromkeys(names, not_compared("it was not built as it is declared now"))
    replay = _replay(target, stored, inputs)
    try:
        if not _has_its_columns(replay):
            cause = "its function does not give its columns, as a refresh will explain"
            return dict.fromkeys(names, not_compared(cause))
        return _Comparison(replay, inputs[0], held).verdicts(turn)
    except _FAILURES:
        # Today's function need not cope with rows that it was never given.
        if not replay.breaks:
            raise
        causes = replay_basis.in_words(replay.breaks)
        return dict.fromkeys(names, not_compared(f"{causes}, and the replay now fails"))


def differing_digests(
    target: Target,
    stored: StreamingState,
    inputs: Sequence[Snapshot],
    held: Snapshot | None,
    *,
    shorn: Collection[str] = (),
) -> set[int] | None:
    """Digests of the keys or rows that fail with the state `stored`, or would after a late event.

    None if the table cannot be compared, or they are too many. The feeds in `shorn` are read as
    they will be without their earlier versions.
    """
    with suppress(*_FAILURES):
        replay = _replay(target, stored, inputs, shorn)
        found: list[pl.DataFrame] = []
        if _has_its_columns(replay):
            comparison = _Comparison(replay, inputs[0], held, found)
            comparison.verdicts(None)
            if not comparison.is_misread and sum(it.height for it in found) <= MOST:
                return {each for it in found for each in digests(it)}
    return None


def _is_as_declared(target: Target, stored: StreamingState, inputs: Sequence[Snapshot]) -> bool:
    flows = flows_of(target, inputs, stored)
    return all(it.stored and it.stored.write == signature(it.target.dataset) for it in flows)


def _replay(
    target: Target, stored: StreamingState, inputs: Sequence[Snapshot], shorn: Collection[str] = ()
) -> Replay:
    if not stored.feeds:
        return _of_one_feed(target, stored, inputs, is_cut=inputs[0].name in shorn)
    parts = []
    for flow in flows_of(target, inputs, stored):
        assert flow.stored is not None
        replay = _of_one_feed(
            flow.target, flow.stored, flow.inputs, is_cut=flow.source.name in shorn
        )
        feed = next(it for it in stored.all_feeds if it.input == flow.stored.input)
        parts.append(
            Part(replay, feed, FileInput.of(flow.target.dataset, flow.source, flow.stored))
        )
    return Merged.of(target, stored, parts)


def _of_one_feed(
    target: Target, stored: StreamingState, inputs: Sequence[Snapshot], *, is_cut: bool
) -> Replay:
    dataset, lookups = target.dataset, list(lookups_as_consumed(inputs[1:], stored))
    assert target.snapshot is not None
    assert dataset.write is not None
    basis = replay_basis.basis_of(dataset, [inputs[0], *lookups], stored.position)
    basis = replay_basis.following(basis, stored)
    consumed = consumed_rows(inputs[0], stored, basis, as_feed=dataset.reads_feed, is_cut=is_cut)
    return Replay(target, stored, consumed, lookups, target.snapshot, dataset.write)


def _has_its_columns(replay: Replay) -> bool:
    """False while a rename or a drop has reached only one of the table and its function."""
    target, stored, given = replay.target, replay.state, replay.schema
    try:
        check_columns_kept(target, stored, given, table_alteration(target, stored), input_grew=True)
    except DeclarationError:
        return False
    return True


def lookups_as_consumed(lookups: Sequence[Snapshot], stored: StreamingState) -> Iterator[Snapshot]:
    """Each lookup as the last refresh saw it, if that version can still be read."""
    seen = {it.id: it.version for it in stored.replay.lookups} if stored.replay else {}
    for latest in lookups:
        found = latest
        if seen.get(latest.metadata.id, latest.version) < latest.version:
            with suppress(HistoryError):
                # The last version with those rows outlasts a vacuum.
                start = first_unread(latest, seen[latest.metadata.id], None)
                if later := Changes(latest, start).data_commits:
                    found = past_snapshot(latest.log, later[0].version - 1, None)
        yield found


@dataclass(eq=False)
class _Comparison:
    replay: Replay
    source: Snapshot
    held: Snapshot | None
    """The quarantine table."""
    differing: list[pl.DataFrame] | None = None
    """If given, it collects the keys or rows for `differing_digests`."""
    is_misread: bool = False

    def verdicts(self, turn: int | None) -> dict[str, Verdict]:
        replay, table, held = self.replay, self.replay.table, self.held
        found = {table.name: Findings(table)}
        if held:
            # People may delete the rows of a quarantine that they have dealt with.
            found[held.name] = Findings(held, is_cleared=bool(standing(held).edited))
        for chosen in self._slices(turn):
            run = replay.run(chosen)
            if run.misread:
                self.is_misread = True
                sentence = "Polars alone gives other rows for its function than refreshes do."
                return dict.fromkeys(found, not_compared("the replay is in doubt")) | {
                    table.name: (sentence, failed(run.misread)[1])
                }
            mode, events = REPLAYS[replay.write.name](replay, self._files, chosen, run.flagged)
            self._compare(found[table.name], chosen, run, mode, events)
            if held:
                renamed = {name: f"_input{name}" for name in FEED_COLUMNS}
                rows = replay.rules.set_aside(run.flagged).rename(renamed, strict=False)
                self._compare(found[held.name], chosen, run, Appended(), fitted(held, rows))
        named = Slice().named if turn is None else chosen.named
        results = {name: each.verdict() for name, each in found.items()}
        return {name: (named(sentence), rows) for name, (sentence, rows) in results.items()}

    def _slices(self, turn: int | None) -> list[Slice]:
        replay, schema = self.replay, self.replay.table.metadata.schema
        held = self.held.metadata.schema if self.held else schema
        names = replay.write.keys or exact_columns(schema)
        by = [name for name in names if name in replay.schema and held.get(name) == schema[name]]
        size = size_of(replay.table) + 2 * replay.consumed.size
        return cut(replay.table, by, size, turn, [name for name in by if name in replay.passed])

    @cached_property
    def _files(self) -> ReplayedFiles | None:
        if isinstance(self.replay, Merged):
            return None
        files = FileInput.of(self.replay.target.dataset, self.source, self.replay.state)
        return ReplayedFiles(self.replay, files) if files else None

    def _compare(
        self, found: Findings, chosen: Slice, run: Run, mode: Mode, events: pl.DataFrame
    ) -> None:
        stored = chosen.of(scan(found.table)).collect()
        unsteady = [name for name in run.unsteady if name in stored.columns]
        breaks = dict(self.replay.breaks)
        if len(unsteady) == stored.width or {*run.unsteady} & {*mode.decisive, *self._deciding}:
            unsteady, breaks = [], breaks | {"unsteady": self.replay.consumed.basis.position}
        stored = stored.drop(unsteady)
        # Rows that the input has replaced are left out first, as a first load leaves them out.
        for taken in (events.filter(pl.col(WAS_TAKEN) == 1), events):
            expected = mode.rows(taken)
            if isinstance(mode, Latest) and mode.provenance:
                expected = mode.provenance.taken_from(stored, expected, mode.identity)
            change = difference(expected.select(stored.columns), stored, mode.identity)
            if change.is_empty or taken.height == events.height:
                break
        found.count(stored.height, change, unsteady, breaks)
        if self.differing is not None and mode.identity:
            # The table forgets the deletes of a key that has no other event left.
            keys = self._identifying(mode, stored)
            bare = lacking_keys(events.select(keys).unique(), events.remove(IS_DELETE).select(keys))
            self.differing.append(bare.filter(~self._is_erased(mode, bare)))
        if change.is_empty:
            return
        sides = (events, expected, stored, change)
        faults = [*self._unexplained(mode, sides, breaks)]
        if any(it.height for it in faults):
            both = change.both
            if (erased := both.filter(self._is_erased(mode, both))).height:
                found.excuse(ERASURE)
                named, basis = self._identifying(mode, stored), self.replay.consumed.basis
                faults = [_without(it, erased.select(named)) for it in faults]
                breaks[ERASURE] = max(basis.erased_at, basis.start, breaks.get(ERASURE, 0))
                faults += self._unexplained(mode, sides, breaks)
        wrong = found.judge(change, faults, chosen, mode.identity, stored).both
        if self.differing is not None:
            self.differing.append(wrong.select(self._identifying(mode, stored)).unique())

    def _identifying(self, mode: Mode, rows: pl.DataFrame) -> list[str]:
        """The columns that identify a difference later: the keys, or all that cannot drift."""
        if mode.identity:
            return list(self.replay.write.keys)
        drifting = self._only_looked_up(mode)
        return [it for it in exact_columns(rows.schema) if it not in drifting] or rows.columns

    def _is_erased(self, mode: Mode, rows: pl.DataFrame) -> pl.Series:
        """Whether an erasure has made this key or row differ from the replay."""
        values = rows.select(self._identifying(mode, rows))
        found = having_digests(values, self.replay.consumed.basis.erased)
        if mode.identity and (known := ErasedEvents.of(self.replay.target)).parts:
            # A reset keeps these keys out, although the input may have them.
            keys = known.read().select(values.columns).cast(values.schema, strict=False)
            found |= values.to_struct().is_in(keys.to_struct().implode())
        return found

    def _unexplained(
        self, mode: Mode, sides: _Sides, breaks: dict[str, int]
    ) -> Iterator[pl.DataFrame]:
        """Yield keys or rows that pick out the differences which no break explains."""
        events, expected, stored, change = sides
        # The rows that are left of a snapshot do not say which keys it lacked.
        is_snapshot = mode.identity and self.replay.write.snapshot
        altered = [at for cause, at in breaks.items() if cause != REMOVED or is_snapshot]
        is_sure = (pl.col(WAS_TAKEN) == 1) & (pl.col(BATCH) > max(altered, default=-1))
        doubt = Doubt(max(breaks.values(), default=None), self.replay.consumed.unordered)
        yield from mode.faults(change, events.with_columns(is_sure.alias(IS_SURE)), stored, doubt)
        if LOOKUPS in breaks and (blind := self._only_looked_up(mode)):
            # A lookup may once have had a key twice, so only distinct rows count here.
            own = stored.drop(blind, strict=False).unique()
            rest = difference(expected.select(own.columns).unique(), own)
            once = events if mode.identity else events.unique(own.columns, keep="last")
            others = {cause: at for cause, at in breaks.items() if cause != LOOKUPS}
            yield from self._unexplained(mode, (once, expected, own, rest), others)

    @cached_property
    def _deciding(self) -> set[str]:
        """The columns that say whether an event is a delete, or is let through."""
        write, rules = self.replay.write, self.replay.rules.all
        conditions = [rule.expr for rule in rules if rule.action in ("drop", "quarantine")]
        conditions += [it for it in (write.delete_when, write.truncate_when) if it is not None]
        return {name for each in conditions for name in columns_of(each, self.replay.schema)}

    def _only_looked_up(self, mode: Mode) -> list[str]:
        """The columns that a lookup gives, if a change to it can affect no other."""
        columns = self.replay.looked_up()
        if not columns or {*columns} & {*mode.decisive, *self._deciding}:
            return []
        return [*columns, FAILED]


def _without(faults: pl.DataFrame, excused: pl.DataFrame) -> pl.DataFrame:
    shared = [name for name in excused.columns if name in faults.columns]
    return lacking_keys(faults, excused.select(shared)) if shared else faults
