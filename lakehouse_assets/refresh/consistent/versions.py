"""Choosing the newest versions of some tables that agree on all that is upstream of them.

Each table starts at its latest version, and only goes back: an input to the version that its
reader took, and a reader to one that took no more than its input now has. When nothing moves,
every path to a table sees the same rows of it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import check_whole
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot, load_snapshot
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.refresh.consistent.timeline import (
    Read,
    Timeline,
    days_of,
    first_true,
    reads_of,
)
from lakehouse_assets.state.tables import NoState, StreamingState, TableState, ViewState


@dataclass(eq=False)
class _Table:
    timeline: Timeline
    version: int
    """The newest that is still possible."""
    inputs: dict[str, "_Table"] = field(default_factory=dict)
    """By name."""
    feeds: set[str] = field(default_factory=set)
    """The inputs of a streaming table that are no lookups."""

    @property
    def name(self) -> str:
        return self.timeline.latest.name

    @property
    def state(self) -> TableState:
        found = self.timeline.state(self.version)
        return found.content if found else NoState()


def consistent_snapshots(catalog: Catalog, datasets: Sequence[Dataset]) -> dict[str, Snapshot]:
    graph = _Graph(catalog, gather(datasets))
    # Readers first, so that no input is found behind what they took.
    order = [
        it for it in reversed(graph.declared.values()) if it.name in {e.name for e in datasets}
    ]
    named = {it.name: graph.open(catalog.named(it.name, it.uri)) for it in order}
    try:
        _Search(_concerned([*named.values()])).settle()
        chosen = {it.name: named[it.name].timeline.at(named[it.name].version) for it in datasets}
        for name, snapshot in chosen.items():
            if snapshot is not named[name].timeline.latest:
                check_whole(snapshot)
    except HistoryError as error:
        raise HistoryError(
            f"{', '.join(sorted(named))}: no versions are left that were computed from the same "
            f"inputs. {error} Refresh these tables together, and try again."
        ) from None
    return chosen


class _Graph:
    """The tables' states say what they read, also where a dataset is only `lh.external`."""

    def __init__(self, catalog: Catalog, declared: Sequence[Dataset]) -> None:
        self._catalog, self.declared = catalog, {it.name: it for it in declared}
        self._tables: dict[str, _Table] = {}

    def open(self, log: Log, found: Snapshot | None = None) -> _Table:
        if table := self._tables.get(log.store.uri):
            return table
        with explained(log.name):
            latest = found or load_snapshot(log)
            self._tables[log.store.uri] = table = _Table(Timeline(latest), latest.version)
            is_own = self._catalog.location(log.name) == Catalog.around(log).location(log.name)
            reads = [*reads_of(table.state)]
            places = {it.table.name: it.table.uri for it in reads}
            if isinstance(table.state, StreamingState):
                table.feeds = {it.table.name for it in reads if it.files}
                if is_own and (dataset := self.declared.get(log.name)):
                    table.feeds |= {it.name for it in dataset.feeds}
                    places = {it.name: it.uri for it in dataset.feeds} | places
            for name, uri in places.items():
                source = (self._catalog if is_own else Catalog.around(log)).named(name, uri)
                if source.store.uri in self._tables or (found := find_snapshot(source)):
                    table.inputs[name] = self.open(source, found)
        return table


def _concerned(named: Sequence[_Table]) -> list[_Table]:
    """The named tables, and those on the way to what two of them share. The rest may be any."""
    tables = list(named)
    for table in tables:
        tables += [it for it in dict.fromkeys(table.inputs.values()) if it not in tables]
    readers = Counter([*named, *(it for table in tables for it in table.inputs.values())])
    zones = Counter(zone for table in tables for zone in days_of(table.state))
    kept = {it for it in tables if it in named or readers[it] > 1}
    kept |= {it for it in tables if any(zones[zone] > 1 for zone in days_of(it.state))}
    while more := {it for it in tables if not kept.isdisjoint(it.inputs.values())} - kept:
        kept |= more
    return [it for it in tables if it in kept]


class _Search:
    def __init__(self, tables: Sequence[_Table]) -> None:
        self._tables, self._days = tables, dict[str, date]()
        self._bound = [
            it for it in tables if {*it.inputs.values()} & {*tables} or days_of(it.state)
        ]
        """The others only go back for their readers, so their states may be gone."""
        self._last_alike = cache(Timeline.last_alike)

    def settle(self) -> None:
        before = None
        while before != (now := ([it.version for it in self._tables], dict(self._days))):
            before = now
            for table in self._bound:
                with explained(table.name):
                    self._narrow(table)

    def _narrow(self, table: _Table) -> None:
        state = self._step_back(table)
        for source, read in self._reads(table, state):
            if read.files and read.version < source.version:
                last = self._last_alike(source.timeline, read.version, read.files, source.version)
                source.version = last
        self._days |= days_of(state)

    def _step_back(self, table: _Table) -> TableState:
        """Go to the table's newest version that took nothing newer than the others have."""

        def is_behind(back: int) -> bool:
            found = table.timeline.state(table.version - back)
            return found is None or not self._is_ahead(table, found.content)

        while True:
            table.version -= first_true(table.version + 1, is_behind)
            if table.version < 0:
                raise HistoryError(f"Even the first version of {table.name} is ahead of the rest.")
            if (found := table.timeline.state(table.version)) is None:
                raise HistoryError(f"Version {table.version} of {table.name} was vacuumed.")
            if not (found.edited and isinstance(found.content, ViewState)):
                break
            table.version -= 1  # Another writer's rows were computed from no input.
        taken = {read.table.name for _, read in self._reads(table, found.content)}
        for name, source in table.inputs.items():
            is_due = name in table.feeds or not found.content
            if is_due and source in self._tables and name not in taken:
                raise HistoryError(f"{table.name} has not read {name} yet.")
        return found.content

    def _is_ahead(self, table: _Table, state: TableState) -> bool:
        for source, read in self._reads(table, state):
            if read.table.id != source.timeline.latest.metadata.id:
                if read.files:
                    raise HistoryError(f"{source.name} was replaced since {table.name} read it.")
            elif read.version > source.version and (
                self._last_alike(source.timeline, source.version, None, read.version) < read.version
            ):
                return True
        return any(day > self._days.get(zone, day) for zone, day in days_of(state).items())

    def _reads(self, table: _Table, state: TableState) -> Iterator[tuple[_Table, Read]]:
        for read in reads_of(state):
            if (source := table.inputs.get(read.table.name)) and source in self._tables:
                yield source, read
