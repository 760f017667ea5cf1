"""What the comparison of a table with a replay has found, slice by slice, and its verdict."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ivm.algebra.multisets import (
    Change,
    consolidate,
    having_keys,
    lacking_keys,
    take_matching,
)
from lakehouse_assets.refresh.steps.renames import listed
from lakehouse_assets.refresh.steps.slices import Slice
from lakehouse_assets.refresh.streaming.replay_basis import in_words
from lakehouse_assets.refresh.verify.comparison import (
    Verdict,
    difference,
    failed,
    together,
    unsteady_columns,
    unsteady_note,
)

_OUR_WRITES = ("REFRESH", "QUARANTINE", "ERASE")
_INDEX = "__lh_index"


class Findings:
    """The differences in one table. With `is_cleared`, a missing row is no fault."""

    def __init__(self, table: Snapshot, *, is_cleared: bool = False) -> None:
        self.table, self._is_cleared = table, is_cleared
        self._rows = self._only_stored = self._only_replayed = 0
        self._causes: dict[str, None] = {}
        self._unsteady: dict[str, None] = {}
        self._columns: dict[str, None] | None = {}
        """The columns to which the excused differences are confined, if they are."""
        self._faults: list[Change] = []

    def count(
        self, rows: int, change: Change, unsteady: Sequence[str], causes: Iterable[str]
    ) -> None:
        """Count a slice of `rows` stored rows, compared in all but the `unsteady` columns."""
        self._rows += rows
        self._unsteady |= dict.fromkeys(unsteady if rows else ())
        if change.is_empty:
            return
        self._causes |= dict.fromkeys(causes)
        self._only_stored += change.removed.height
        self._only_replayed += change.added.height
        if self._columns is not None:
            columns = list(unsteady_columns(change))
            rest = change.added.drop(columns)
            is_confined = rest.width and difference(rest, change.removed).is_empty
            self._columns = self._columns | dict.fromkeys(columns) if is_confined else None

    def judge(
        self,
        change: Change,
        faults: Sequence[pl.DataFrame],
        chosen: Slice,
        identity: Sequence[str],
        stored: pl.DataFrame,
    ) -> Change:
        """Record the rows of `change` that match one of `faults`, or are another writer's."""
        columns, edits = stored.columns, self._edits
        put, taken = (
            chosen.of(it.lazy()).select(columns).collect() for it in (edits.added, edits.removed)
        )
        lost = lacking_keys(taken.select(identity), stored.select(identity)) if identity else taken
        missing = _among(change.added, [*faults, lost], change.added.clear())
        found = Change(missing, _among(change.removed, faults, put))
        if found.is_empty and not identity and change.added.height > change.removed.height:
            found = Change(taken, found.removed)  # The replay now gives those rows otherwise.
        if self._is_cleared and found.added.height:
            found, self._causes["cleared"] = Change(found.added.clear(), found.removed), None
        if not found.is_empty:
            self._faults.append(found)
        return found

    def excuse(self, cause: str) -> None:
        self._causes[cause] = None

    def verdict(self) -> Verdict:
        if self._faults:
            shared = [name for name in self._faults[0].added.columns if name not in self._unsteady]
            return failed(
                together([Change(it.added[shared], it.removed[shared]) for it in self._faults])
            )
        return self._sentence() + unsteady_note(list(self._unsteady)), None

    def _sentence(self) -> str:
        rows, others = self._rows, self._only_stored
        if not (others or self._only_replayed):
            return f"Its {rows:,} row(s) equal a replay of its input."
        why = f"not compared, since {in_words(self._causes or ['replaced'])}."
        if self._columns:
            return (
                f"Its {rows:,} row(s) agree with a replay of its input, but in {others:,} of them "
                f"{listed(list(self._columns))} was {why}"
            )
        if others and others == rows:
            return f"Its {rows:,} row(s) were {why}"
        rest = [f"The other {others:,}"] if others else []
        if self._only_replayed:
            rest.append(f"{self._only_replayed:,} row(s) that only the replay has")
        return (
            f"{rows - others:,} of its {rows:,} row(s) are as in a replay of its input. "
            f"{' and '.join(rest)} were {why}"
        )

    @cached_property
    def _edits(self) -> Change:
        """Other writers' changes to the table since its last rebuild or restore."""
        table, nothing = self.table, pl.DataFrame(schema=self.table.metadata.schema)
        edits = [Change(nothing, nothing)]
        for version in range(table.version, table.log.listing().oldest_commit - 1, -1):
            commit = table.log.commit(version)
            mode = (commit.info.get("operationParameters") or {}).get("mode")
            if commit.operation == "RESTORE" or (commit.operation, mode) == ("REFRESH", "rebuild"):
                break
            if commit.changes_data and commit.operation not in _OUR_WRITES:
                with suppress(HistoryError):
                    (changes := Changes(table, version, version)).check()
                    edits.append(changes.consolidated(nothing.columns))
        both = together(edits)
        return consolidate(both.added, both.removed)


def _among(rows: pl.DataFrame, values: Sequence[pl.DataFrame], also: pl.DataFrame) -> pl.DataFrame:
    """All rows that agree with one of `values`, and one row for each of `also`."""
    numbered = rows.with_row_index(_INDEX)
    found = [take_matching(numbered, also), *(having_keys(numbered, each) for each in values)]
    return rows[pl.concat(found)[_INDEX].unique().sort()]
