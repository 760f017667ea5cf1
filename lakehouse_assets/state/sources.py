"""How far a bronze table has read its source."""

import json
from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import astuple, replace

from lakehouse_assets.state.records import Parts, Record


class SourceCursor(Record, frozen=True):
    """Each source has its own subclass, whose defaults mean that nothing has been read."""

    source: ClassVar[str]
    """The name under which it is stored."""

    def has_undone_loads(self, last_delivery: int) -> bool:
        """Whether a restore took out deliveries that have yet to be loaded again."""
        return False


class BatchCursor(SourceCursor, frozen=True, kw_only=True):
    """The base of a cursor whose deliveries are read again, in order, after a restore."""

    ledger: Parts = ()
    """What each delivery read."""
    loaded: int = 0
    """The last delivery in the table."""

    def has_undone_loads(self, last_delivery: int) -> bool:
        return self.loaded != last_delivery


class LedgerEntry(Record, frozen=True):
    """What has been loaded of the file at a path. Older entries lack what may be None.

    It is also a row of the ledger's parts, so its fields are positional, in the columns' order.
    """

    name: str
    stamp: str
    """Empty if the file has more than was loaded."""
    digest: str
    delivery: int
    """The file's latest."""
    first: int
    size: int | None = None
    modified: int | None = None
    inode: int | None = None
    rows: int | None = None
    is_gone: bool = False
    """Whether the path was empty at the table's last load."""
    former: str | None = None
    """The longer file that this one replaced, as JSON: it may be being written again."""

    @property
    def as_former(self) -> str:
        return json.dumps(astuple(replace(self, name="", stamp="", former=None)))

    @property
    def replaced(self) -> "LedgerEntry | None":
        return LedgerEntry(self.name, *json.loads(self.former)[1:]) if self.former else None


class Piece(Record, frozen=True, kw_only=True, array_like=True):
    """The first bytes of a file, which one delivery had reached."""

    size: int
    digest: str
    delivery: int


class UndoneLoad(Record, frozen=True, kw_only=True):
    """A file's last load, which a restore took out, and the earlier ones if the file grew."""

    entry: LedgerEntry
    pieces: tuple[Piece, ...] = ()


class FilesCursor(SourceCursor, frozen=True, kw_only=True):
    source: ClassVar[str] = "files"

    ledger: Parts = ()
    delivery_log: Parts = ()
    order: str | None = None
    """The `order` that the source declared at its last refresh."""
    last_mend: int = 0
    markers: Parts = ()
    """The folders in which a `_SUCCESS` file was seen."""
    markers_seen: str | None = None
    """A digest of the last listing's markers, once all of those are recorded."""
    undone: Mapping[str, UndoneLoad] = {}
    """By path. They keep their delivery numbers, so that consumers know them again."""
    retracted: Parts = ()
    """The number, size and hash of each delivery that was retracted."""

    def has_undone_loads(self, last_delivery: int) -> bool:
        return bool(self.undone)


class LastMessage(Record, frozen=True, kw_only=True, array_like=True):
    offset: int
    epoch: int | None
    """The leader's."""
    checksum: int


class KafkaCursor(BatchCursor, frozen=True, kw_only=True):
    source: ClassVar[str] = "kafka"

    topic: str = ""
    topic_id: str = ""
    cluster: str | None = None
    offsets: Mapping[int, int] = {}
    """Each partition's next."""
    last_messages: Mapping[int, LastMessage] = {}
    gaps: tuple[str, ...] = ()
    """The latest few of `gap_count`."""
    gap_count: int = 0
    caught_up_at: int | None = None
    """When the table last had all that the topic held, in milliseconds."""
    stale_keys: Parts = ()
    """The rows whose lost tombstones a recorded gap covers."""
