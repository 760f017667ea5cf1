"""Comparing a streaming table with a replay of the input that it has consumed.

Rows that equal the replay are right, whatever has happened. Some things make a table differ from a
replay by design. After one of those, a difference is a fault only if that cannot explain it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.expiry_note import first_unread
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.errors import DataError, DeclarationError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import Change, having_keys, lacking_keys
from lakehouse_assets.ivm.algebra.rounding import exact_columns
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.expectations import FAILED, Rules
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_of
from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, ByKey, Scd2, Upsert
from lakehouse_assets.refresh.steps.comparison import Verdict, difference, failed, not_compared
from lakehouse_assets.refresh.steps.slices import Slice, cut, values_in
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import replay_basis
from lakehouse_assets.refresh.streaming.erased_events import ErasedEvents
from lakehouse_assets.refresh.streaming.files.landed import Landed
from lakehouse_assets.refresh.streaming.files.snapshot_events import of_dumps
from lakehouse_assets.refresh.streaming.replay_basis import ERASURE, LOOKUPS, REMOVED
from lakehouse_assets.refresh.streaming.signature import (
    check_columns_kept,
    signature,
    table_alteration,
)
from lakehouse_assets.refresh.verify.replay.digests import MOST, digests, having_digests
from lakehouse_assets.refresh.verify.replay.events import plain_events
from lakehouse_assets.refresh.verify.replay.files import ReplayedFiles
from lakehouse_assets.refresh.verify.replay.findings import Findings
from lakehouse_assets.refresh.verify.replay.function import Replay, Run
from lakehouse_assets.refresh.verify.replay.input import WAS_TAKEN, Consumed, consumed_rows
from lakehouse_assets.refresh.verify.replay.modes import (
    IS_SURE,
    Appended,
    Doubt,
    Latest,
    Mode,
    Spans,
    since_last_missing,
)
from lakehouse_assets.state.tables import StreamingState

_FAILURES = (DataError, DeclarationError, Unprovable, pl.exceptions.PolarsError)


def verdicts(
    target: Target, inputs: Sequence[Snapshot], held: Snapshot | None, turn: int | None
) -> dict[str, Verdict]:
    """For the table, and for `held`, its quarantine table."""
    assert target.snapshot is not None
    dataset, stored = target.dataset, target.standing.content
    names = [each.name for each in (target.snapshot, held) if each]
    if not isinstance(stored, StreamingState) or stored.write != signature(dataset):
        return dict.fromkeys(names, not_compared("it was not accumulated as it is declared now"))
    consumed, lookups = _consumed(target, stored, inputs)
    try:
        replay = Replay(target, stored, consumed, lookups)
        if not _has_its_columns(replay):
            cause = "its function does not give its columns, as a refresh will explain"
            return dict.fromkeys(names, not_compared(cause))
        return _Check(target.snapshot, held, replay, inputs[0]).verdicts(turn)
    except _FAILURES:
        # Today's function need not cope with rows that it was never given.
        if not (breaks := consumed.basis.breaks):
            raise
        causes = replay_basis.in_words(breaks)
        return dict.fromkeys(names, not_compared(f"{causes}, and the replay now fails"))


def doubtful(
    target: Target,
    stored: StreamingState,
    inputs: Sequence[Snapshot],
    held: Snapshot | None,
    *,
    is_input_cut: bool = False,
) -> set[int] | None:
    """Digests of what fails with the state `stored`, or would after a late event.

    None if the table cannot be compared, or they are too many.
    """
    assert target.snapshot is not None
    with suppress(*_FAILURES):
        replay = Replay(target, stored, *_consumed(target, stored, inputs, is_cut=is_input_cut))
        if _has_its_columns(replay):
            check = _Check(target.snapshot, held, replay, inputs[0], doubted=[])
            check.verdicts(None)
            return check.digests()
    return None


def _consumed(
    target: Target, stored: StreamingState, inputs: Sequence[Snapshot], *, is_cut: bool = False
) -> tuple[Consumed, list[Snapshot]]:
    dataset, lookups = target.dataset, list(_as_consumed(inputs[1:], stored))
    basis = replay_basis.basis_of(dataset, [inputs[0], *lookups], stored.position)
    basis = replay_basis.following(basis, stored)
    as_feed = dataset.reads_feed
    return consumed_rows(inputs[0], stored, basis, as_feed=as_feed, is_cut=is_cut), lookups


def _has_its_columns(replay: Replay) -> bool:
    """Not while a rename or a drop has reached only one of the table and its function."""
    target, stored, given = replay.target, replay.state, replay.schema
    try:
        check_columns_kept(target, stored, given, table_alteration(target, stored), input_grew=True)
    except DeclarationError:
        return False
    return True


def _as_consumed(lookups: Sequence[Snapshot], stored: StreamingState) -> Iterator[Snapshot]:
    """Each as the last refresh saw it, if that version is still there."""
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


@dataclass(frozen=True, eq=False)
class _Check:
    table: Snapshot
    held: Snapshot | None
    replay: Replay
    source: Snapshot
    doubted: list[pl.DataFrame | None] | None = None
    """If given, it gets the keys or rows for `doubtful`, and None for a slice that was not run."""

    def digests(self) -> set[int] | None:
        found = [it for it in self.doubted or () if it is not None]
        if len(found) < len(self.doubted or ()) or sum(it.height for it in found) > MOST:
            return None
        return {each for it in found for each in digests(it)}

    def verdicts(self, turn: int | None) -> dict[str, Verdict]:
        found = {self.table.name: Findings(self.table)}
        if self.held:
            # People may delete the rows of a quarantine that they have dealt with.
            is_cleared = bool(standing(self.held).edited)
            found[self.held.name] = Findings(self.held, is_cleared=is_cleared)
        for chosen in self._slices(turn):
            run = self.replay.run(chosen, self.table.metadata.schema)
            if run.misread:
                if self.doubted is not None:
                    self.doubted.append(None)
                sentence = "Polars alone gives other rows for its function than refreshes do."
                return dict.fromkeys(found, not_compared("the replay is in doubt")) | {
                    self.table.name: (sentence, failed(run.misread)[1])
                }
            self._compare(found[self.table.name], chosen, run, *self._events(chosen, run))
            if self.held:
                self._compare(found[self.held.name], chosen, run, *self._set_aside(self.held, run))
        named = Slice().named if turn is None else chosen.named
        results = {name: each.verdict() for name, each in found.items()}
        return {name: (named(sentence), rows) for name, (sentence, rows) in results.items()}

    @property
    def _write(self) -> object:
        return self.replay.target.dataset.write

    @property
    def _breaks(self) -> Mapping[str, int]:
        return self.replay.consumed.basis.breaks

    @property
    def _rules(self) -> Rules:
        return Rules(self.table.name, self.replay.target.dataset.expect)

    def _slices(self, turn: int | None) -> list[Slice]:
        schema, write, replay = self.table.metadata.schema, self._write, self.replay
        held = self.held.metadata.schema if self.held else schema
        names = write.keys if isinstance(write, ByKey) else exact_columns(schema)
        by = [name for name in names if name in replay.schema and held.get(name) == schema[name]]
        values = values_in(self.table) + 2 * replay.consumed.values
        return cut(self.table, by, values, turn, [name for name in by if name in replay.passed])

    def _events(self, chosen: Slice, run: Run) -> tuple[Mode, pl.DataFrame]:
        """The rows that the rules let through, in the types that are stored."""
        write, schema = self._write, self.table.metadata.schema
        events = self._rules.kept(run.flagged)
        if not isinstance(write, ByKey):
            return Appended(), _fitted(self.table, events)
        keys, sequence = list(write.keys), list(write.sequence_by)
        columns = [name for name in schema if name not in (VALID_FROM, VALID_TO)]
        files, truncates = self._files, self.replay.truncates
        if files and write.snapshot and isinstance(write, Scd2):
            return Spans(write, columns), chosen.of(files.history_events.lazy()).collect()
        events = self._with_erased(events.drop_nulls([*keys, *sequence]))
        if files and not write.snapshot:
            events = files.in_rank(events)
            truncates = None if truncates is None else files.ranked_truncates(truncates)
        events = plain_events(write, events, truncates, has_breaks=bool(self._breaks))
        if isinstance(write, Scd2):
            moment = pl.col(sequence[0]) if len(sequence) == 1 else pl.struct(sequence)
            events = events.drop(write.exclude).hstack(events.select(moment.alias(VALID_FROM)))
            return Spans(write, columns), _fitted(self.table, events)
        assert isinstance(write, Upsert)
        events = events.drop(name for name in write.exclude if name not in sequence)
        events, complete = _fitted(self.table, events), None
        if files and write.snapshot:
            stamps = pl.Series([it.stamp for it in files.dumps], dtype=pl.Int64)
            listed = _fitted(self.table, run.flagged.select(*keys, BATCH)).select(*keys, BATCH)
            listed = of_dumps(listed.drop_nulls(), files.dumps).unique()
            lasting = since_last_missing(listed, keys, stamps)
            events = having_keys(of_dumps(events, files.dumps), lasting)
            if files.sequencing.arrival and not files.sequencing.own:
                events = events.filter(pl.col(BATCH) == pl.col(BATCH).max().over(keys))
            if max(stamps, default=0) > max(self._breaks.values(), default=0):
                complete = lasting.select(keys)
        tombstones = None
        if self._breaks and (parts := self.replay.state.tombstones):
            tombstones = chosen.of(KeyedRows(self.table.log, keys, parts).scan()).collect()
        return Latest(write, tombstones, complete), events

    def _with_erased(self, events: pl.DataFrame) -> pl.DataFrame:
        """The deletes that stand for erased events count as events that may have been taken."""
        own = events.with_columns(pl.col(WAS_TAKEN).alias(IS_SURE))
        both = ErasedEvents.of(self.replay.target).added_to(own)
        return both.with_columns(pl.col(IS_SURE).fill_null(0).alias(WAS_TAKEN)).drop(IS_SURE)

    @cached_property
    def _files(self) -> ReplayedFiles | None:
        target = self.replay.target
        landed = Landed.of(target.dataset, self.source, self.replay.state)
        return ReplayedFiles(self.replay, landed) if landed else None

    def _set_aside(self, held: Snapshot, run: Run) -> tuple[Mode, pl.DataFrame]:
        renamed = {name: f"_input{name}" for name in FEED_COLUMNS}
        rows = self._rules.set_aside(run.flagged).rename(renamed, strict=False)
        return Appended(), _fitted(held, rows)

    def _compare(
        self, found: Findings, chosen: Slice, run: Run, mode: Mode, events: pl.DataFrame
    ) -> None:
        stored = chosen.of(scan(found.table)).collect()
        unsteady = [name for name in run.unsteady if name in stored.columns]
        breaks = dict(self._breaks)
        if len(unsteady) == stored.width or {*run.unsteady} & {*mode.decisive, *self._deciding}:
            unsteady, breaks = [], breaks | {"unsteady": self.replay.consumed.basis.position}
        stored = stored.drop(unsteady)
        # Rows that the input has replaced are left out first, as a first load leaves them out.
        for taken in (events.filter(pl.col(WAS_TAKEN) == 1), events):
            expected = mode.rows(taken)
            change = difference(expected.select(stored.columns), stored)
            if change.is_empty or taken.height == events.height:
                break
        found.count(stored.height, change, unsteady, breaks)
        if self.doubted is not None and mode.identity:
            # The table forgets the deletes of a key that has no other event left.
            keys = self._naming(mode, stored)
            bare = lacking_keys(events.select(keys).unique(), events.remove(IS_DELETE).select(keys))
            self.doubted.append(bare.filter(~self._is_erased(mode, bare)))
        if change.is_empty:
            return
        faults = self._unexplained(mode, change, events, expected, stored, breaks)
        if any(it.height for it in faults):
            both = change.both
            if (erased := both.filter(self._is_erased(mode, both))).height:
                found.excuse(ERASURE)
                named, basis = self._naming(mode, stored), self.replay.consumed.basis
                faults = [_without(it, erased.select(named)) for it in faults]
                breaks[ERASURE] = max(basis.erased_at, basis.start, breaks.get(ERASURE, 0))
                faults += self._unexplained(mode, change, events, expected, stored, breaks)
        wrong = found.judge(change, faults, chosen, mode.identity, stored).both
        if self.doubted is not None:
            self.doubted.append(wrong.select(self._naming(mode, stored)).unique())

    def _naming(self, mode: Mode, rows: pl.DataFrame) -> list[str]:
        """The columns by which a difference is known again: the keys, or all that cannot drift."""
        if mode.identity and isinstance(self._write, ByKey):
            return list(self._write.keys)
        drifting = self._only_looked_up(mode)
        return [it for it in exact_columns(rows.schema) if it not in drifting] or rows.columns

    def _is_erased(self, mode: Mode, rows: pl.DataFrame) -> pl.Series:
        """Whether an erasure has made this key or row differ from the replay."""
        values = rows.select(self._naming(mode, rows))
        found = having_digests(values, self.replay.consumed.basis.erased)
        if mode.identity and (known := ErasedEvents.of(self.replay.target)).parts:
            # A reset keeps these keys out, although the input may have them.
            keys = known.read().select(values.columns).cast(values.schema, strict=False)
            found |= values.to_struct().is_in(keys.to_struct().implode())
        return found

    def _unexplained(
        self,
        mode: Mode,
        change: Change,
        events: pl.DataFrame,
        expected: pl.DataFrame,
        stored: pl.DataFrame,
        breaks: dict[str, int],
    ) -> list[pl.DataFrame]:
        faults = [*self._faults(mode, change, events, stored, breaks)]
        if LOOKUPS in breaks and (blind := self._only_looked_up(mode)):
            # A lookup may once have had a key twice, so only distinct rows count here.
            others, own = breaks.copy(), stored.drop(blind, strict=False)
            del others[LOOKUPS]
            rest = difference(expected.select(own.columns).unique(), own.unique())
            once = events.unique(own.columns, keep="last") if not mode.identity else events
            faults += self._faults(mode, rest, once, own.unique(), others)
        return faults

    def _faults(
        self,
        mode: Mode,
        change: Change,
        events: pl.DataFrame,
        stored: pl.DataFrame,
        breaks: dict[str, int],
    ) -> Iterator[pl.DataFrame]:
        # The rows that are left of a snapshot do not say which keys it lacked.
        is_snapshot = not isinstance(mode, Appended) and mode.write.snapshot
        altered = [at for cause, at in breaks.items() if cause != REMOVED or is_snapshot]
        is_sure = (pl.col(WAS_TAKEN) == 1) & (pl.col(BATCH) > max(altered, default=-1))
        doubt = Doubt(max(breaks.values(), default=None), self.replay.consumed.unordered)
        return mode.faults(change, events.with_columns(is_sure.alias(IS_SURE)), stored, doubt)

    @cached_property
    def _deciding(self) -> set[str]:
        """The columns that say whether an event is a delete, or is let through."""
        conditions = [
            rule.expr for rule in self._rules.all if rule.action in ("drop", "quarantine")
        ]
        if isinstance(write := self._write, ByKey):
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


def _fitted(table: Snapshot, rows: pl.DataFrame) -> pl.DataFrame:
    """With all of the table's columns, in its types. The others stay as they are."""
    schema = table.metadata.schema
    known = [name for name in rows.columns if name in schema]
    return fit(table.name, rows.select(known), schema).hstack(rows.drop(known))
