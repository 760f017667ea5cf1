"""The records of a root's branches, in its `_branches` folder.

A branch has a folder `<key>.<id>`, a record `<key>.<id>.json` that is written before anything is
read for it, and a pointer `<key>.json` that is written last. It exists while it has both.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import msgspec

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.errors import DeclarationError, StorageError
from lakehouse_assets.model.locations import BRANCHES
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import open_store
from lakehouse_assets.storage.store_protocol import Store

LEASE = timedelta(minutes=20)
"""A branch that is still unfinished after this long was abandoned."""

_FOLDER = re.compile(r"[a-z0-9-]+\.[0-9a-f]{12}")
_LONGEST_NAME = 255


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    name: str
    at: int


@dataclass(frozen=True)
class Branch:
    name: str
    """For a branch of a branch, with the names that lead to it."""
    catalog: Catalog
    is_finished: bool

    def __str__(self) -> str:
        return f'branch "{self.name}"'


def checked_name(name: object) -> str:
    is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
    if not (isinstance(name, str) and is_text and 0 < len(name) <= _LONGEST_NAME):
        raise DeclarationError(
            f"{name!r} is not a branch's name. Give 1 to {_LONGEST_NAME} printable characters with "
            'no space at either end, such as "feature/net-revenue".'
        )
    return unicodedata.normalize("NFC", name)


def key_of(name: str) -> str:
    """A file name that is safe anywhere, also where a disk ignores case."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "branch"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


@dataclass(frozen=True)
class Records:
    """The `_branches` folder of one root."""

    catalog: Catalog

    @property
    def store(self) -> Store:
        return open_store(f"{self.catalog.root}/{BRANCHES}", self.catalog.options)

    def opened(self, folder: str) -> Catalog:
        return Catalog(f"{self.catalog.root}/{BRANCHES}/{folder}", self.catalog.options)

    def folders(self) -> list[str]:
        """Every folder that exists or has a record."""
        names = {name.removesuffix(".json") for name in self.store.names("")}
        return sorted(filter(_FOLDER.fullmatch, names))

    def record(self, folder: str) -> Record | None:
        try:
            return msgspec.json.decode(self.store.read(f"{folder}.json"), type=Record)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeError):
            raise self._damaged(f"{folder}.json") from None

    def current(self, key: str) -> str | None:
        """The folder of the branch with this key, if there is such a branch."""
        with suppress(FileNotFoundError):
            return self.named_by(key, self.store.read(f"{key}.json"))
        return None

    def named_by(self, key: str, pointer: bytes) -> str | None:
        """The folder that a pointer names, unless that has been dropped."""
        folder = pointer.decode(errors="replace").strip('"')
        if not (_FOLDER.fullmatch(folder) and folder.startswith(f"{key}.")):
            raise self._damaged(f"{key}.json")
        return folder if self.record(folder) else None

    def branch(self, folder: str) -> Branch | None:
        """None if the folder is what a drop, a lost race or a kill has left."""
        if (record := self.record(folder)) is None:
            return None
        current = self.current(folder.partition(".")[0])
        is_under_way = current is None and clock.now_ms() - record.at < retention.in_ms(LEASE)
        if current != folder and not is_under_way:
            return None
        return Branch(record.name, self.opened(folder), is_finished=current == folder)

    def branches(self) -> list[Branch]:
        return list(filter(None, map(self.branch, self.folders())))

    def _damaged(self, name: str) -> StorageError:
        return StorageError(
            f"{self.store.url(name)} is damaged, so there is no telling what that branch needs. "
            "Restore the file from a backup, or drop the branch."
        )


def all_branches(catalog: Catalog, within: str = "") -> Iterator[Branch]:
    """The branches at any depth. A branch's own are listed only after it has been yielded."""
    for branch in Records(catalog).branches():
        name = f'{branch.name}" of "{within}' if within else branch.name
        yield Branch(name, branch.catalog, branch.is_finished)
        yield from all_branches(branch.catalog, name)


def name_of(catalog: Catalog) -> str | None:
    """The name of the branch that a catalog is. None for an original, or a branch that is gone."""
    if (original := catalog.original) is None:
        return None
    record = Records(original).record(re.split(r"[/\\]", catalog.root)[-1])
    return record.name if record else None


def check_not_dropped(log: Log) -> None:
    """Refuse to start a table in a branch that is gone, where no erasure would find it."""
    catalog = Catalog.around(log)
    if catalog.is_branch and name_of(catalog) is None:
        raise DeclarationError(
            f"{log.name}: its branch has been dropped. Call branch() again to start a new one."
        )
