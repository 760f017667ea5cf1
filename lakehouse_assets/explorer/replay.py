"""The whole log in one pass: each version's totals, and the versions in which each file lived.

A snapshot for each version would take time in proportion to commits times files.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from lakehouse_assets.delta.actions import Commit, DataFile, Json
from lakehouse_assets.delta.features import check_readable
from lakehouse_assets.delta.history import paths_of
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.snapshot import Snapshot, existing, load_snapshot
from lakehouse_assets.errors import StorageError
from lakehouse_assets.explorer.pinned import PinnedLog


@dataclass(eq=False)
class Life:
    """A logical file: a path with one deletion vector."""

    file: DataFile
    start: int
    end: int | None = None
    """The first version without it."""

    def is_live(self, first: int, last: int) -> bool:
        """In any of these versions."""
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
    """None where only a checkpoint is left."""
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
    """Why it starts later than the log does."""

    def snapshot(self, step: Step) -> Snapshot:
        at, it = step.version, step.definition
        files = tuple(life.file for life in self.lives if life.is_live(at, at))
        return Snapshot(self.log, at, it.protocol, it.metadata, files, {}, step.commit, it.domains)

    def whole_versions(self, is_there: Callable[[str], bool]) -> list[list[int]]:
        """The runs of versions, first and last, that have all of their files."""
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


def replay(log: PinnedLog) -> Replay:
    listing = existing(log)
    first, damage = _start(log)
    files = _Files()
    steps: list[Step] = []
    for version in range(first, listing.latest + 1):
        commit = log.commit(version) if version in listing.commits else None
        before = steps[-1].definition if steps else None
        if commit is not None and (steps or version == 0):
            definition = _redefined(log.name, before, commit)
        else:
            base = load_snapshot(log, version)
            definition = Definition(base.protocol, base.metadata, dict(base.domains))
            for file in _files_before(base):
                files.add(file, version - 1)
        fates = files.apply(commit) if commit else Counter()
        rows = None if files.uncounted else files.rows
        steps.append(
            Step(version, commit, definition, before, len(files.live), files.size, rows, fates)
        )
    check_readable(log.name, steps[-1].definition.protocol)
    return Replay(log, steps, files.lives, damage)


def _start(log: PinnedLog) -> tuple[int, str | None]:
    """The oldest version from which the log can be followed. A checkpoint gets past damage."""
    listing = log.listing()
    oldest = listing.oldest_snapshot
    versions = range(listing.latest, max(oldest, listing.oldest_commit) - 1, -1)
    log.fetch(versions)
    for version in versions:
        try:
            log.commit(version)
        except StorageError as error:
            if later := [at for at in listing.checkpoints if at > version]:
                return min(later), str(error)
            raise
    return oldest, None


def _files_before(snapshot: Snapshot) -> list[DataFile]:
    """With its commit undone, so that the oldest version too shows what it did."""
    if snapshot.commit is None:
        return list(snapshot.files)
    added = {file.path for file in snapshot.commit.files("add")}
    kept = {file.path: file for file in snapshot.files if file.path not in added}
    return list(({file.path: file for file in snapshot.commit.files("remove")} | kept).values())


def _redefined(table: str, before: Definition | None, commit: Commit) -> Definition:
    protocols, metadata, domains = map(commit.of_kind, ("protocol", "metaData", "domainMetadata"))
    if before is None and not (protocols and metadata):
        raise StorageError(
            f"{table}: the log has no protocol or no metadata at version {commit.version}. "
            "Restore the _delta_log folder from a backup."
        )
    if before is None:
        before = Definition(protocols[-1], Metadata(table, metadata[-1]), {})
    settings = dict(before.domains)
    for domain in domains:
        settings[domain["domain"]] = domain["configuration"]
        if domain.get("removed"):
            del settings[domain["domain"]]
    if not (protocols or metadata or settings != before.domains):
        return before
    return Definition(
        protocols[-1] if protocols else before.protocol,
        Metadata(table, metadata[-1]) if metadata else before.metadata,
        settings,
    )


def _fate(old: Life | None, new: Life | None) -> str:
    if old is new:
        return "untouched"
    if old is None or new is None:
        return "added" if new else "removed"
    return "restated" if old.file.dead_rows == new.file.dead_rows else "marked"


@dataclass
class _Files:
    lives: list[Life] = field(default_factory=list)
    live: dict[str, Life] = field(default_factory=dict)
    size: int = 0
    rows: int = 0
    uncounted: int = 0

    def apply(self, commit: Commit) -> Counter[str]:
        added, removed = commit.files("add"), commit.files("remove")
        before = {it.path: self.live.get(it.path) for it in added + removed}
        for file in removed:
            if (life := self.live.get(file.path)) and life.file.identity == file.identity:
                self._end(life, commit.version)
        for file in added:
            self.add(file, commit.version)
        return Counter(_fate(old, self.live.get(path)) for path, old in before.items())

    def add(self, file: DataFile, version: int) -> None:
        if life := self.live.get(file.path):
            self._end(life, version)
        self.live[file.path] = Life(file, version)
        self.lives.append(self.live[file.path])
        self._count(file, 1)

    def _end(self, life: Life, version: int) -> None:
        life.end = version
        del self.live[life.file.path]
        self._count(life.file, -1)

    def _count(self, file: DataFile, sign: int) -> None:
        self.size += sign * file.size
        self.rows += sign * ((file.stored_rows or 0) - file.dead_rows)
        self.uncounted += sign * (file.stored_rows is None)
