"""The log in one pass: each version's totals, and the versions in which each file lived.

A snapshot for each version would take time in proportion to commits times files.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from lakehouse_assets.delta.features.table_features import check_readable
from lakehouse_assets.delta.log.history import paths_of
from lakehouse_assets.delta.log.snapshot import LogReplay, Snapshot, existing, load_snapshot
from lakehouse_assets.delta.protocol.actions import Commit, DataFile, Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.errors import StorageError
from lakehouse_assets.explorer.table.erased import last_erasure
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.text import log_text


@dataclass(eq=False)
class Life:
    """A logical file: a path with one deletion vector."""

    file: DataFile
    start: int
    end: int | None = None
    """The first version without it."""

    def is_live(self, first: int, last: int) -> bool:
        """Whether the file is in any version from `first` to `last`."""
        return self.start <= last and (self.end is None or self.end > first)


@dataclass(frozen=True, eq=False)
class Definition:
    protocol: Json
    metadata: Metadata
    domains: dict[str, str]


@dataclass(frozen=True)
class Step:
    version: int
    commit: Commit | None
    """None where only a checkpoint is left, or it may quote erased values."""
    definition: Definition
    before: Definition | None
    files: int
    size: int
    rows: int | None
    fates: Counter[str]
    """How many files the commit added, removed, marked with another vector, or restated."""


@dataclass(frozen=True)
class Replay:
    log: PinnedLog
    steps: Sequence[Step]
    lives: Sequence[Life]
    damage: str | None
    """The error, if a damaged commit made the replay start at a later checkpoint."""
    is_erased: bool
    """Whether it starts where an erasure ended."""

    def extent(self) -> Json:
        """The versions that can be shown, replayed or not, and what became of the earlier ones."""
        listing, is_cut = self.log.listing(), self.damage or self.is_erased
        return {
            "oldest": self.steps[0].version if is_cut else listing.oldest_snapshot,
            "latest": listing.latest,
            "damage": self.damage and log_text(self.damage),
            "isErased": self.is_erased,
        }

    def snapshot(self, step: Step) -> Snapshot:
        at, it = step.version, step.definition
        files = tuple(life.file for life in self.lives if life.is_live(at, at))
        return Snapshot(self.log, at, it.protocol, it.metadata, files, {}, step.commit, it.domains)

    def whole_versions(self, is_there: Callable[[str], bool]) -> list[list[int]]:
        """The first and last version of each run of versions whose files all still exist."""
        first, count = self.steps[0].version, len(self.steps)
        lost = [0] * (count + 1)
        for life in self.lives:
            if not all(map(is_there, paths_of(life.file))):
                lost[max(life.start - first, 0)] += 1
                lost[count if life.end is None else life.end - first] -= 1
        lacks = list(accumulate(lost))
        runs = groupby(range(count), lambda index: not lacks[index])
        whole = (list(run) for is_whole, run in runs if is_whole)
        return [[first + run[0], first + run[-1]] for run in whole]


def replay(log: PinnedLog, first: int = 0, last: int | None = None) -> Replay:
    """Follow the log from `first` to `last`, or as near to them as it can be followed."""
    listing = existing(log)
    last = listing.latest if last is None else min(last, listing.latest)
    first, damage = _start(log, first, last)
    if (erased := last_erasure(log, first)) is not None:
        first, damage = erased, None
    commits = listing.commits - {erased}
    state, files = LogReplay(), _Files()
    if first > 0 or first not in commits:
        base = load_snapshot(log, first)
        state = LogReplay.of(base)
        state.files = _files_before(base) if first in commits else state.files
        for path, file in state.files.items():
            files.replace(path, file, first - 1)
    steps: list[Step] = []
    for version in range(first, max(first, last) + 1):
        commit = log.commit(version) if version in commits else None
        fates: Counter[str] = Counter()
        if commit:
            state.apply(commit.actions)
            paths = dict.fromkeys(it.path for it in commit.files("add") + commit.files("remove"))
            fates.update(files.replace(path, state.files.get(path), version) for path in paths)
        before = steps[-1].definition if steps else None
        definition = _definition(before, *state.definition(log, version), state.domains)
        rows = None if files.uncounted else files.rows
        steps.append(
            Step(version, commit, definition, before, len(files.live), files.size, rows, fates)
        )
    check_readable(log.name, steps[-1].definition.protocol)
    return Replay(log, steps, files.lives, damage, erased is not None)


def _start(log: PinnedLog, first: int, last: int) -> tuple[int, str | None]:
    """The oldest version from which the log can be followed. A checkpoint gets past damage."""
    listing = log.listing()
    oldest = max(first, listing.oldest_snapshot)
    versions = range(last, max(oldest, listing.oldest_commit) - 1, -1)
    log.fetch(versions)
    for version in versions:
        try:
            log.commit(version)
        except StorageError as error:
            if later := [at for at in listing.checkpoints if at > version]:
                return min(later), str(error)
            raise
    return oldest, None


def _files_before(snapshot: Snapshot) -> dict[str, DataFile]:
    """The files by path with the snapshot's commit undone, so that its effect can be shown too."""
    added, removed = (
        {file.path: file for file in snapshot.commit.files(kind)} if snapshot.commit else {}
        for kind in ("add", "remove")
    )
    return removed | {file.path: file for file in snapshot.files if file.path not in added}


def _definition(
    before: Definition | None, protocol: Json, metadata: Metadata, domains: dict[str, str]
) -> Definition:
    """`before` itself if the commit redefined nothing."""
    is_same = before and before.protocol is protocol and before.metadata is metadata
    if before and is_same and before.domains == domains:
        return before
    return Definition(protocol, metadata, dict(domains))


@dataclass
class _Files:
    """The lives of the files so far, and running totals of the live ones."""

    lives: list[Life] = field(default_factory=list)
    live: dict[str, Life] = field(default_factory=dict)
    size: int = 0
    rows: int = 0
    uncounted: int = 0

    def replace(self, path: str, file: DataFile | None, version: int) -> str:
        """Note the logical file that a path has from this version on, and return its fate."""
        old = self.live.get(path)
        if file is (old.file if old else None):
            return "untouched"
        if old:
            self.live.pop(path).end = version
            self._count(old.file, -1)
        if file:
            self.live[path] = Life(file, version)
            self.lives.append(self.live[path])
            self._count(file, 1)
        if old and file:
            return "restated" if old.file.dead_rows == file.dead_rows else "marked"
        return "added" if file else "removed"

    def _count(self, file: DataFile, sign: int) -> None:
        self.size += sign * file.size
        self.rows += sign * ((file.stored_rows or 0) - file.dead_rows)
        self.uncounted += sign * (file.stored_rows is None)
