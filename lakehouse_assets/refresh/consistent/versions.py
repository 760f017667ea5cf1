"""Choosing the newest versions of some tables that agree on all that is upstream of them.

Each table starts at its latest version, and only goes back: an input to the version that its
reader took, and a reader to one that took no more than its input now has. When nothing moves,
every path to a table sees the same rows of it. A quarantine table and its owner likewise go back
to the same batch.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import check_whole
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot, load_snapshot
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.refresh.consistent.timeline import (
    Read,
    Timeline,
    days_of,
    first_true,
    is_computed,
    reads_of,
)
from lakehouse_assets.state.kinds import QuarantineState
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import NoState, TableState


@dataclass(eq=False)
class _Table:
    timeline: Timeline
    version: int
    """The newest that is still possible."""
    inputs: dict[str, "_Table"] = field(default_factory=dict)
    """By name."""
    feeds: set[str] = field(default_factory=set)
    """The inputs of a streaming table that are no lookups."""
    owner: "_Table | None" = None
    """Of a quarantine table. It is among the inputs."""
    parents: list["_Table"] = field(default_factory=list)
    """Those that its rules refer to, if they are named and so is it."""

    @property
    def name(self) -> str:
        return self.timeline.latest.name

    @property
    def id(self) -> str:
        return self.timeline.latest.metadata.id

    @property
    def state(self) -> TableState:
        found = self.timeline.state(self.version)
        return found.content if found else NoState()

    def go_back(self, is_ahead: Callable[[TableState, int], bool]) -> None:
        """To the newest version whose state and number are not ahead, or whose state is gone."""

        def is_behind(back: int) -> bool:
            found = self.timeline.state(version := self.version - back)
            return found is None or not is_ahead(found.content, version)

        self.version -= first_true(self.version + 1, is_behind)
        if self.version < 0:
            raise HistoryError(f"Even the first version of {self.name} is ahead of the rest.")
        if self.timeline.state(self.version) is None:
            raise HistoryError(f"Version {self.version} of {self.name} was vacuumed.")


def consistent_snapshots(catalog: Catalog, datasets: Sequence[Dataset]) -> dict[str, Snapshot]:
    graph = _Graph(catalog, gather(datasets))
    # Readers first, so that no input is found behind what they took.
    order = [
        it for it in reversed(graph.declared.values()) if it.name in {e.name for e in datasets}
    ]
    named = {it.name: graph.open(catalog.named(it.name, it.uri)) for it in order}
    for table in named.values():
        referenced = {it.id for it in table.state.referenced}
        table.parents = [it for it in named.values() if it.id in referenced]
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
            if isinstance(table.state, QuarantineState):
                places = {log.name.removesuffix(QUARANTINE): None}
            for name, uri in places.items():
                source = (self._catalog if is_own else Catalog.around(log)).named(name, uri)
                if source.store.uri in self._tables or (found := find_snapshot(source)):
                    table.inputs[name] = self.open(source, found)
            if isinstance(table.state, QuarantineState):
                owners = (it for it in table.inputs.values() if it.state.quarantine)
                table.owner = next(owners, None)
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
            it
            for it in tables
            if {*it.inputs.values(), *it.parents} & {*tables} or days_of(it.state)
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
        if (owner := table.owner) and owner in self._tables:
            owner.go_back(lambda its, _: _batches_ahead(table, state, table.version, its) < 0)
        for source, read in self._reads(table, state):
            if read.files and read.version < source.version:
                last = self._last_alike(source.timeline, read.version, read.files, source.version)
                source.version = last
        self._days |= days_of(state)

    def _step_back(self, table: _Table) -> TableState:
        """Go to the table's newest version that took nothing newer than the others have."""
        while True:
            table.go_back(partial(self._is_ahead, table))
            if (found := table.timeline.state(table.version)) and is_computed(found):
                break
            table.version -= 1
        taken = {read.table.name for read in reads_of(found.content)}
        for name, source in table.inputs.items():
            is_due = name in table.feeds or not found.content
            if is_due and source in self._tables and name not in taken:
                raise HistoryError(f"{table.name} has not read {name} yet.")
        return found.content

    def _is_ahead(self, table: _Table, state: TableState, version: int) -> bool:
        if (owner := table.owner) and owner in self._tables:
            return _batches_ahead(table, state, version, owner.state) > 0
        for source, read in self._reads(table, state):
            if read.table.id != source.id:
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
        for cursor in state.referenced:
            for parent in (it for it in table.parents if it.id == cursor.id):
                yield parent, Read(cursor, cursor.version, cursor.files)


def _batches_ahead(quarantine: _Table, state: TableState, version: int, owner: TableState) -> int:
    """0 if that version has the owner's batch as its last, 1 if a later one, and else -1."""
    token = state.token if isinstance(state, QuarantineState) else None
    if (batch := owner.quarantine) is None:
        return 1
    if token == batch.token:
        return 0
    is_before = batch.on and batch.on.id == quarantine.id and version <= batch.on.version
    return -1 if is_before or token == batch.after else 1
