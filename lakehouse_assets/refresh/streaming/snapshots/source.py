"""The rows of the snapshots that a refresh reads, a slice of their keys at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.memory.slicing import KeySlice
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.events.spilling import SpilledEvents
from lakehouse_assets.refresh.streaming.files.file_input import FileInput
from lakehouse_assets.refresh.streaming.snapshots.events import of_snapshots
from lakehouse_assets.refresh.streaming.snapshots.grouping import FullSnapshot


@dataclass(frozen=True)
class Share:
    """One slice of the keys, in every delivery that was read."""

    files: FileInput
    within: KeySlice
    listed: pl.DataFrame
    """Each row's key and `BATCH`."""
    admitted: pl.DataFrame
    """The rows that the rules let through."""
    _events: dict[object, Events] = field(default_factory=dict)

    def events(self, snapshots: Sequence[FullSnapshot]) -> Events:
        if (key := tuple((it.stamp, it.parts) for it in snapshots)) not in self._events:
            rows = of_snapshots(self.admitted, snapshots)
            self._events[key] = Events(self.files.dataset.name, self.files.write, rows, self.within)
        return self._events[key]

    def keys_of(self, snapshot: FullSnapshot) -> pl.DataFrame:
        return of_snapshots(self.listed, [snapshot]).select(self.files.write.keys)


class SnapshotSource:
    """`reread` runs the function over deliveries. `completed` gets the rows that the rules keep."""

    def __init__(
        self,
        files: FileInput,
        spilled: SpilledEvents,
        reread: Callable[[Collection[int]], Iterable[pl.DataFrame]],
        completed: Callable[[pl.DataFrame], pl.DataFrame],
    ) -> None:
        self._files, self._spilled = files, spilled
        self._reread, self._completed = reread, completed
        self._rules = Rules(files.dataset.name, files.dataset.expect)
        self._read: set[int] = set()
        self._with_keys: set[int] = set()
        self._whole: Share | None = None

    def add(self, flagged: pl.DataFrame) -> None:
        self._read.update(flagged[BATCH].unique())
        self._with_keys.update(self._listed(flagged)[BATCH].unique())
        self._spilled.add(flagged)
        self._whole = None

    def load(self, snapshots: Sequence[FullSnapshot]) -> None:
        """Read the rows of these snapshots that an earlier refresh took."""
        parts = {part for it in snapshots for part in it.parts} - self._read
        if wanted := set(filter(self._files.gave_rows, parts)):
            for flagged in self._reread(wanted):
                self.add(flagged)
        self._read |= parts

    def with_keys(self, snapshots: Sequence[FullSnapshot]) -> list[FullSnapshot]:
        """Load them, and give those that have a row with a key, or are known to be whole."""
        self.load(snapshots)
        return [
            it for it in snapshots if self._with_keys & {*it.parts} or self._files.is_whole(it.head)
        ]

    def shares(self, *, only_keys: bool = False) -> Iterator[Share]:
        """With `only_keys`, the rows may lack the columns that the write mode does not name."""
        if self._spilled.is_one_slice:
            [self._whole] = [self._whole] if self._whole else self._shares(())
            return iter([self._whole])
        write = self._files.write
        named = {*write.keys, *write.sequence_by, *write.exclude}
        return self._shares([it for it in self._spilled.columns if only_keys and it not in named])

    def _shares(self, without: Collection[str]) -> Iterator[Share]:
        for within, flagged in self._spilled.slices(without):
            admitted = self._completed(self._rules.kept(flagged))
            yield Share(self._files, within, self._listed(flagged), admitted)

    def _listed(self, flagged: pl.DataFrame) -> pl.DataFrame:
        return flagged[[*self._files.write.keys, BATCH]].drop_nulls()
