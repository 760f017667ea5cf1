"""Telling which landed files are new, and which are loaded ones that have moved or grown.

Equal bytes alone prove nothing, since a dump may go back to earlier content. Names, times and
inodes pick the few entries that a file could be, and only then is it read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.ingest.files.found import LandedFile
from lakehouse_assets.ingest.files.landing import other_name
from lakehouse_assets.ingest.names.moved_names import (
    download_number,
    is_in_inbox,
    is_packed,
    may_be_archive,
    relation,
    stem,
    stems,
)
from lakehouse_assets.refresh.bronze.files.ledger import Hints, as_start_of, moved_to
from lakehouse_assets.state.sources import LedgerEntry

_MOST_CANDIDATES = 50
_FEW_FILES = 200
_MOST_ALIKE = 1000
_SECOND = 10**9

_Item = TypeVar("_Item", LedgerEntry, LandedFile)


class Arrival(NamedTuple):
    """A file that has something to load."""

    file: LandedFile
    base: LedgerEntry | None = None
    """What has been loaded of it, if it has grown."""
    replaced: LedgerEntry | None = None
    """The file that it was written over."""


@dataclass
class Findings:
    arrivals: list[Arrival] = field(default_factory=list)
    moved: dict[str, LedgerEntry] = field(default_factory=dict)
    """The entries for paths to which a loaded file was moved or copied."""
    touched: dict[str, LedgerEntry] = field(default_factory=dict)
    """The entries for files with a new stamp and the same bytes."""
    vacated: set[str] = field(default_factory=set)
    """The paths whose entries no longer hold, since their files have moved."""
    doubts: list[tuple[LedgerEntry, LandedFile]] = field(default_factory=list)
    """Each is either a file that was renamed, or a new delivery of the same bytes."""


class _Index(Generic[_Item]):
    """Finds items by size and name, and only the latest few where many share those."""

    def __init__(self, items: Iterable[_Item] = ()) -> None:
        self._items: dict[object, list[_Item]] = defaultdict(list)
        for item in items:
            self.add(item)

    def add(self, item: _Item) -> None:
        name = stem(item.name)
        for key in (item.name, name, (name, item.size), item.size, (item.stamp,), (0, item.inode)):
            self._items[key].append(item)

    def named_like(self, file: LandedFile) -> Iterator[_Item]:
        if not self._items:
            return
        parts = file.name.split("/")
        yield from self._under("/".join(parts[at:]) for at in range(1, len(parts)))
        yield from self._under((name, file.size) for name in stems(file.name))
        yield from self._under(stems(file.name))

    def like(self, file: LandedFile) -> Iterator[_Item]:
        yield from self._under([(0, file.inode)] if file.inode else ())
        yield from self.named_like(file)
        yield from self._under([(file.stamp,), file.size])

    def _under(self, keys: Iterable[object]) -> Iterator[_Item]:
        for key in keys:
            yield from reversed(self._items.get(key, [])[-_MOST_CANDIDATES:])


class Recognition:
    """Classifies the `unknown` files: those of the listed `files` that no entry's stamp fits.

    `size_of` finds how many of a file's first bytes an entry that has no size was made of.
    """

    def __init__(
        self,
        entries: Sequence[LedgerEntry],
        files: Mapping[str, LandedFile],
        unknown: Sequence[LandedFile],
        landing: str,
        hints: Hints,
        size_of: Callable[[LedgerEntry, LandedFile], int | None],
    ) -> None:
        self._hints, self._size_of, self._found = hints, size_of, Findings()
        self._files, self._unknown = files, unknown
        self._changed = {file.name for file in unknown}
        self._entries = {entry.name: entry for entry in entries}
        for file in unknown:
            other = other_name(file.name, landing)
            if file.name not in self._entries and other in self._entries:
                self._found.moved[file.name] = replace(self._entries.pop(other), name=file.name)
                self._entries[file.name] = self._found.moved[file.name]
                self._found.vacated.add(other)
        self._taken: set[str] = set()
        self._displaced: set[str] = set()

    def findings(self) -> Findings:
        found, grown = self._found, {}
        if self._are_only_touched():
            return found
        unknown = sorted(self._unknown, key=lambda file: download_number(file.name))
        rest = [file for file in unknown if not self._is_moved(file)]
        rest = [file for file in rest if not (self._is_touched(file) or self._is_copy(file))]
        for file in rest:
            grown[file.name] = self._moved_base(file)
        originals = self._originals(rest)
        # A rotated log's last lines come before those of the log that took its place.
        for file in sorted(
            (file for file in self._unknown if file.name in originals),
            key=lambda file: file.name not in self._displaced,
        ):
            own, base = self._own(file), grown[file.name]
            if base is None and own is None and (twin := self._possible_original(file)):
                found.doubts.append((twin, file))
            base = base or (own and self._as_start(own, file))
            found.arrivals.append(Arrival(file, base, None if base else own))
        return found

    @cached_property
    def _loaded(self) -> _Index[LedgerEntry]:
        return _Index(self._entries.values())

    @cached_property
    def _absent(self) -> _Index[LedgerEntry]:
        return _Index(it for it in self._entries.values() if self._may_have_left(it))

    def _own(self, file: LandedFile) -> LedgerEntry | None:
        return None if file.name in self._taken else self._entries.get(file.name)

    def _are_only_touched(self) -> bool:
        """A fast path for when only stamps changed, as after a copy, which is not recorded."""
        left = (it for it in self._entries.values() if it.name not in self._files)
        digests = {it.digest for it in left if not it.is_gone}
        owns = (self._own(file) for file in self._unknown)
        if not all(own and own.digest not in digests for own in owns):
            return False
        if not all(self._equals(self._entries[file.name], file) for file in self._unknown):
            return False
        return all(map(self._is_touched, self._unknown))

    def _is_moved(self, file: LandedFile) -> bool:
        for entry in self._candidates(file):
            is_likely = entry.size in (None, file.size) and self._is_move(entry, file)
            if is_likely and self._has_left(entry, file) and self._equals(entry, file):
                self._take(entry, moved_to(entry, file))
                return True
        return False

    def _is_touched(self, file: LandedFile) -> bool:
        if not ((own := self._own(file)) and self._equals(own, file)):
            return False
        found = self._found
        (found.moved if file.name in found.moved else found.touched)[file.name] = moved_to(
            own, file
        )
        return True

    def _is_copy(self, file: LandedFile) -> bool:
        """Whether it copies a loaded file, as in a move that has yet to delete the original."""
        for entry in self._loaded.named_like(file):
            original = self._files.get(entry.name)
            has_moved = entry.name in self._taken
            if not ((original or has_moved) and _may_be_copy(entry, file, has_moved=has_moved)):
                continue
            if self._equals(entry, file):
                copy = moved_to(entry, file)
            elif original and file.size < (entry.size or 0) and self._starts(file, original, entry):
                copy = replace(moved_to(entry, file), digest=self._hints.digest(file), rows=None)
            else:
                continue
            self._found.moved[file.name] = replace(copy, former=None)
            self._loaded.add(copy)
            return True
        return False

    def _moved_base(self, file: LandedFile) -> LedgerEntry | None:
        """The entry of a file that grew or was compressed before it came here."""
        own = self._own(file)
        for entry in self._candidates(file):
            if entry.size == 0 or not self._is_move(entry, file, has_grown=True):
                continue
            if not (self._has_left(entry, file) and (base := self._as_start(entry, file))):
                continue
            if own and (own.size or 0) >= (base.size or 0) and self._as_start(own, file):
                continue
            self._take(entry, base)
            return base
        return None

    def _originals(self, files: Sequence[LandedFile]) -> set[str]:
        """The names of the files that are no copy of another new one. Copies wait a refresh."""
        anywhere, inboxes, copies = _Index[LandedFile](), _Index[LandedFile](), set()
        for file in sorted(files, key=lambda f: (download_number(f.name), f.modified, len(f.name))):
            near = chain(
                anywhere.named_like(file) if may_be_archive(file.name) else (),
                () if is_in_inbox(file.name) else inboxes.named_like(file),
            )
            likely = (it for it in near if _may_be_copy(it, file))
            if file.name not in self._found.moved and any(self._starts(file, it) for it in likely):
                copies.add(file.name)
            anywhere.add(file)
            if is_in_inbox(file.name):
                inboxes.add(file)
        return {file.name for file in files} - copies

    def _possible_original(self, file: LandedFile) -> LedgerEntry | None:
        """A loaded file with the same bytes that is gone, if the names leave a rename in doubt."""
        # A bucket has no rename, so there a new time is no sign of a new file.
        unclear = "unrelated" if file.bucket else "namesake"
        for entry in self._candidates(file) if file.size else ():
            is_fresh = not entry.is_gone and entry.name not in self._files and entry.rows != 0
            is_likely = entry.size == file.size or entry.stamp == file.stamp
            is_unclear = is_fresh and is_likely and relation(entry.name, file.name) == unclear
            if is_unclear and self._equals(entry, file):
                return entry
        return None

    def _candidates(self, file: LandedFile) -> Iterator[LedgerEntry]:
        seen = {file.name}
        for entry in self._absent.like(file):
            if entry.name not in seen and entry.name not in self._taken:
                seen.add(entry.name)
                yield entry

    def _is_move(self, entry: LedgerEntry, file: LandedFile, *, has_grown: bool = False) -> bool:
        """Whether name, time and inode suggest a move. The caller compares the bytes."""
        related, is_replaced = relation(entry.name, file.name), entry.name in self._files
        has_inode = file.inode is not None and file.inode == entry.inode
        has_time = file.bucket is None and file.modified == entry.modified
        if related == "series":
            # A new file can get a deleted one's inode, and a time in whole seconds from its maker.
            is_exact = has_inode and has_time and file.modified % _SECOND != 0
            return is_exact and not self._is_linked(entry, file)
        if related == "archived" or (has_inode and has_time):
            return True
        if related == "shifted":
            return is_replaced or has_time
        if entry.is_gone:
            return has_time and related != "unrelated"
        if related in ("copied", "rotated", "renamed") or has_time:
            return True
        if file.bucket and related == "namesake":
            return True
        if has_grown:
            return has_inode and entry.rows != 0 and file.size > (entry.size or 0)
        return is_replaced and file.bucket is not None and file.name not in self._entries

    def _is_linked(self, entry: LedgerEntry, file: LandedFile) -> bool:
        """Whether it is a hard link to another loaded file, as snapshot folders may share."""
        others = (it for it in self._loaded.like(file) if it.name != entry.name)
        return any(it.inode == file.inode and it.digest == entry.digest for it in others)

    def _may_have_left(self, entry: LedgerEntry) -> bool:
        return entry.name not in self._files or entry.name in self._changed

    def _has_left(self, entry: LedgerEntry, to: LandedFile) -> bool:
        if (there := self._files.get(entry.name)) is None:
            return True
        if there.inode != to.inode and entry.inode == to.inode:
            return True
        if entry.inode is None and to.bucket is None and entry.modified == to.modified:
            return there.modified != to.modified
        return not (self._equals(entry, there) or self._as_start(entry, there))

    def _take(self, entry: LedgerEntry, successor: LedgerEntry) -> None:
        self._taken.add(entry.name)
        if entry.name in self._files:
            self._displaced.add(successor.name)
        self._found.vacated.add(entry.name)
        if self._found.moved.get(entry.name) is entry:
            del self._found.moved[entry.name]
        self._found.moved[successor.name] = successor

    def _equals(self, entry: LedgerEntry, file: LandedFile) -> bool:
        if entry.size not in (None, file.size):
            return False
        # On a disk, two files can have one stamp.
        is_vouched = entry.stamp == file.stamp and entry.name == file.name
        return is_vouched or self._hints.digest(file) == entry.digest

    def _as_start(self, entry: LedgerEntry, file: LandedFile) -> LedgerEntry | None:
        """The entry for a file that has more after the entry's bytes, or has them compressed."""
        size = self._size_of(entry, file) if entry.size is None else entry.size
        if size is None:
            return None
        may_be_packed = is_packed(file.name) and not (entry.stamp and is_packed(entry.name))
        if (size < file.size and self._hints.digest(file, size) == entry.digest) or (
            may_be_packed and self._hints.digest(file, size, unpacked=True) == entry.digest
        ):
            return replace(as_start_of(entry, file), size=size)
        return None

    def _starts(
        self, copy: LandedFile, file: LandedFile, loaded: LedgerEntry | None = None
    ) -> bool:
        """Whether `file` starts with the bytes of `copy`, and still with those `loaded`."""
        if loaded and not (self._equals(loaded, file) or self._as_start(loaded, file)):
            return False
        hashed = self._hints.digest(copy) if copy.size <= file.size else ""
        return bool(hashed) and hashed == self._hints.digest(file, copy.size)


def _may_be_copy(
    original: LedgerEntry | LandedFile, file: LandedFile, *, has_moved: bool = False
) -> bool:
    if original.name == file.name or is_packed(original.name) > is_packed(file.name):
        return False
    related = relation(original.name, file.name)
    if related == "copied":
        return original.size in (None, file.size)
    is_archive = related == "archived" or (related == "rotated" and has_moved)
    return is_archive and file.modified >= (original.modified or 0)


def may_bear_on(unknown: Sequence[LandedFile], listed: pl.Expr, landing: str) -> pl.Expr | None:
    """A filter for the entries that these files could be, so that a long ledger stays cheap."""
    if len(unknown) > _FEW_FILES:
        return None
    name, paths = pl.col("name"), [file.name.split("/") for file in unknown]
    ends = ["/".join(parts[at:]) for parts in paths for at in range(len(parts))]
    is_close = name.is_in([*ends, *(other_name(file.name, landing) for file in unknown)])
    is_close |= pl.col("inode").is_in([file.inode for file in unknown if file.inode])
    start = name.str.extract(r"([^/.]*)[^/]*$").str.to_lowercase()
    is_alike = pl.lit("/".join(parts[-1] for parts in paths).lower()).str.contains(
        start, literal=True
    )
    # Its size alone links a file only to one that has left.
    has_size = pl.col("size").is_in([file.size for file in unknown]).fill_null(True)
    is_alike |= has_size & pl.col("is_gone")
    is_recent = is_alike & (is_alike.cum_sum(reverse=True) <= _MOST_ALIKE)
    return is_close | is_recent | ~(listed | pl.col("is_gone"))
