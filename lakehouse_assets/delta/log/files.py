"""The files in a table's `_delta_log` folder."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import pyarrow as pa
import xxhash

from lakehouse_assets.delta.log.borrowing import borrowed, borrowed_state, original_table
from lakehouse_assets.delta.log.checkpoints import decode_checkpoint
from lakehouse_assets.delta.protocol.action_validation import flaw
from lakehouse_assets.delta.protocol.actions import Commit, DataFile, Json, parse_json
from lakehouse_assets.errors import StorageError
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.storage.caching import SharedCache
from lakehouse_assets.storage.store import fetch_each, open_store
from lakehouse_assets.storage.store_protocol import Store

FOLDER = "_delta_log"
SIDECARS = f"{FOLDER}/_sidecars"
LAST_CHECKPOINT = f"{FOLDER}/_last_checkpoint"
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[\w-]{36})?\.(parquet|json)")
_SNAPSHOT_ACTIONS = ("add", "metaData", "protocol", "txn", "domainMetadata")


class DamagedCheckpointError(StorageError):
    """A checkpoint cannot be parsed. An older one, with the commits since, can replace it."""


@dataclass(frozen=True)
class Listing:
    """The versions that have a commit file, and the files of each complete checkpoint."""

    commits: frozenset[int]
    checkpoints: Mapping[int, Sequence[str]]
    inherited: int = 0
    """In a branch, the versions below this one lie in the original's log."""

    @property
    def latest(self) -> int:
        """The latest version, or -1 where there is no table."""
        return max(max(self.commits, default=-1), max(self.checkpoints, default=-1))

    @property
    def oldest_commit(self) -> int:
        """The first version of the unbroken run of commit files that ends at the latest."""
        version = self.latest
        while version in self.commits:
            version -= 1
        return version + 1

    @property
    def oldest_own(self) -> int:
        """The oldest version that the table's own folder has."""
        return self.inherited or self.oldest_snapshot

    @property
    def oldest_snapshot(self) -> int:
        """The oldest version whose snapshot can be reconstructed."""
        oldest = self.oldest_commit
        if oldest == 0:
            return 0
        return min((at for at in self.checkpoints if at >= oldest - 1), default=self.latest)


@dataclass
class _Seen:
    """The commits' ETags and the immutable files that a log has read since its last listing."""

    tags: dict[int, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    inherited: int | None = None


@dataclass(frozen=True)
class Log:
    """Lists, reads and creates the files of one table's Delta log.

    A branch's log starts with a copy of one commit of the original's. While both have that
    commit, the earlier ones are read from the original.
    """

    name: str
    """The table's name in messages."""
    store: Store
    _seen: _Seen = field(default_factory=_Seen, init=False, compare=False, repr=False)
    _commits: ClassVar[SharedCache[Commit]] = SharedCache(capacity=8 << 20)
    """Parsed commits, weighed in bytes. The key has the file's stamp, so none is ever stale."""

    def listing(self, start: int = 0) -> Listing:
        """List the log. Versions below `start` may be left out."""
        commits = {}
        pieces: dict[tuple[int, int, str], list[str]] = defaultdict(list)
        for name, tag in self.store.tags(FOLDER, f"{start:020}" if start > 0 else "").items():
            if len(name) == 25 and name.endswith(".json") and name[:20].isdigit():
                commits[int(name[:20])] = tag
            elif match := _CHECKPOINT.fullmatch(name):
                pieces[int(match[1]), int(match[2] or 1), "" if match[2] else name].append(name)
        whole = {at: names for (at, count, _), names in pieces.items() if len(names) == count}
        self._seen.tags, self._seen.files, self._seen.inherited = commits, {}, None
        if self._original and (first := min(commits, default=0)) > start:
            earlier = self._original[0].listing(start)
            if self._continues_original(first):
                self._seen.inherited = first
                versions = {*commits, *(at for at in earlier.commits if at < first)}
                whole |= {at: [*it] for at, it in earlier.checkpoints.items() if at < first}
                return Listing(frozenset(versions), whole, first)
        if start == 0:
            self._seen.inherited = 0
        return Listing(frozenset(commits), whole)

    def lenders(self, version: int) -> list["Log"]:
        """The originals, nearest first, through which a branch reads a version that it lacks."""
        if self._original is None or version in self._seen.tags:
            return []
        inherited = self._seen.inherited
        if version >= (self.listing().inherited if inherited is None else inherited):
            return []
        return [self._original[0], *self._original[0].lenders(version)]

    def path_of(self, path: str) -> str:
        """How this table spells a part's path as a commit's parameters give it."""
        if self._original is None or self.store.can_read(path):
            return path
        original, prefix = self._original
        return prefix + original.path_of(path)

    def stored_commit(self, version: int) -> bytes:
        """A commit's file, as it lies in whichever folder has it."""
        return [self, *self.lenders(version)][-1].store.read(commit_path(version))

    @cached_property
    def _original(self) -> "tuple[Log, str] | None":
        """For a branch's table: the original's log, and the relative path of its folder."""
        if (found := original_table(self.store.uri)) is None:
            return None
        return Log(self.name, open_store(found[0], self.store.options)), found[1]

    def _continues_original(self, first: int) -> bool:
        assert self._original is not None
        with suppress(FileNotFoundError, StorageError):
            info = self._stored(first)[0].info
            return bool(info) and info == self._original[0].commit(first).info
        return False

    def last_checkpoint(self) -> int:
        """The version in `_last_checkpoint`, or 0. It is only a hint, and may be wrong."""
        try:
            return int(json.loads(self.store.read(LAST_CHECKPOINT))["version"])
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            return 0

    def commit(self, version: int) -> Commit:
        """Read a commit. Raises `FileNotFoundError` if it has expired."""
        return self.stamped(version)[0]

    def commits(self, versions: Iterable[int]) -> Iterator[Commit]:
        """Read commits in parallel, and yield them in order."""
        return fetch_each(self.store, self.commit, versions)

    def stamped(self, version: int) -> tuple[Commit, str]:
        """A commit and its stamp, which is the file's ETag or else a hash of its content."""
        try:
            return self._stored(version)
        except FileNotFoundError:
            if not (self._original and self.lenders(version)):
                raise
        original, prefix = self._original
        commit, stamp = original.stamped(version)
        return Commit(version, [borrowed(it, prefix) for it in commit.actions]), stamp

    def _stored(self, version: int) -> tuple[Commit, str]:
        tag = self._seen.tags.get(version)
        if tag and (commit := self._commits.get((self.store.uri, version, tag))):
            return commit, tag
        data, tag = self.store.read_tagged(commit_path(version))
        key = self.store.uri, version, _stamp(data, tag)
        if (commit := self._commits.get(key)) is None:
            commit = Commit(version, self._parse(commit_path(version), data))
            self._commits.put(key, commit, len(data))
        return commit, key[2]

    def stamp(self, version: int) -> str:
        """A commit's stamp, without parsing the commit."""
        if tag := self._seen.tags.get(version):
            return tag
        if lenders := self.lenders(version):
            return lenders[-1].stamp(version)
        return _stamp(*self.store.read_tagged(commit_path(version)))

    def create(self, commit: Commit, data: bytes) -> None:
        """Write a commit's file. Raises `FileExistsError` if the version is taken."""
        self._seen.tags.pop(commit.version, None)
        tag = self.store.create(commit_path(commit.version), data) or ""
        self._commits.put((self.store.uri, commit.version, _stamp(data, tag)), commit, len(data))
        self._seen.tags[commit.version] = tag

    def read_immutable(self, path: str) -> bytes:
        """Read an immutable state file, at most once for each listing."""
        files = self._seen.files
        if path not in files:
            try:
                files[path] = self.store.read(path)
            except FileNotFoundError:
                if self._original is None:
                    raise
                original, prefix = self._original
                files[path] = borrowed_state(original.read_immutable(path), prefix)
        return files[path]

    def commit_time_ms(self, commit: Commit) -> int:
        if stamp := commit.info.get("inCommitTimestamp"):
            return int(stamp)
        # The commit that a branch starts with is a copy, whose file is younger.
        if lenders := self.lenders(max(commit.version - 1, 0)):
            return lenders[0].commit_time_ms(commit)
        return self.store.modified_ms(commit_path(commit.version))

    def checkpoint(
        self, names: Sequence[str], kinds: Sequence[str] = _SNAPSHOT_ACTIONS
    ) -> Iterator[Json]:
        if names and self._original and self.lenders(int(names[0][:20])):
            original, prefix = self._original
            yield from (borrowed(it, prefix) for it in original.checkpoint(names, kinds))
            return
        for name in names:
            for action in self._read_actions(f"{FOLDER}/{name}", [*kinds, "sidecar"]):
                if sidecar := action.get("sidecar"):
                    yield from self._read_parquet(_sidecar_path(sidecar), kinds)
                else:
                    yield action

    def sidecars(self, name: str) -> list[str]:
        if self.lenders(int(name[:20])):
            return []
        actions = self._read_actions(f"{FOLDER}/{name}", ["sidecar"])
        return [_sidecar_path(action["sidecar"]) for action in actions]

    def _read_actions(self, path: str, kinds: Sequence[str]) -> list[Json]:
        if path.endswith(".json"):
            actions = self._parse(path, self.store.read(path))
            return [each for each in actions if any(map(each.get, kinds))]
        return self._read_parquet(path, kinds)

    def _parse(self, path: str, data: bytes) -> list[Json]:
        lines = data.split(b"\n")
        try:
            actions = [dict(parse_json(line)) for line in lines if line.strip()]
        except (ValueError, TypeError):
            actions = []
        if not actions:
            raise StorageError(
                f"{self.name}: {path} is empty or is not valid JSON. A writer that does not sync "
                "to disk can leave this after a power cut. Restore the file from a backup or, if "
                "it is the newest commit, remove it to give that commit up."
            )
        if cause := next(filter(None, map(flaw, actions)), None):
            raise StorageError(
                f"{self.name}: {path} is damaged: {cause}. Restore it from a backup."
            )
        return actions

    def _read_parquet(self, path: str, kinds: Sequence[str]) -> list[Json]:
        data = self.store.read(path)
        try:
            return decode_checkpoint(data, kinds)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise DamagedCheckpointError(
                f"{self.name}: {path} is damaged ({foreign(error)}). Restore it from a backup."
            ) from None


def _stamp(data: bytes, tag: str) -> str:
    return tag or xxhash.xxh3_128_hexdigest(data)


def _sidecar_path(sidecar: Json) -> str:
    return f"{SIDECARS}/{DataFile(sidecar).path.rsplit('/', 1)[-1]}"


def commit_path(version: int) -> str:
    return f"{FOLDER}/{version:020}.json"
