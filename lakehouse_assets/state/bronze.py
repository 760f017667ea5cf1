"""The state of a bronze table."""

import json
from collections.abc import Mapping
from typing import Self

import msgspec
from msgspec.structs import replace

from lakehouse_assets.state.events import EventPositions
from lakehouse_assets.state.records import Json, Record
from lakehouse_assets.state.sources import SourceCursor
from lakehouse_assets.state.tables import (
    C,
    TableState,
    damaged,
)


class LoadCounts(Record, frozen=True, kw_only=True):
    rows: int = 0
    rescued: int = 0
    deliveries: tuple[int, ...] = ()
    """The first few that have a rescued row."""


class HeaderChange(Record, frozen=True, kw_only=True):
    went: tuple[str, ...]
    came: tuple[str, ...]


class NeededType(Record, frozen=True, kw_only=True):
    """A type that some files need a column to have, as a Delta field."""

    field: Json
    deliveries: tuple[int, ...] | None = None
    """None for the column's first type, and once they are many."""


class Layouts(Record, frozen=True, kw_only=True):
    """The layout of the loaded files, which the table's rows no longer show."""

    kinds: tuple[str, ...] = ()
    """The formats that were loaded."""
    header: tuple[str, ...] | None = None
    """That of the last file which had one."""
    renames: tuple[HeaderChange, ...] = ()
    """Each header that lacked columns and brought new ones."""
    twins: Mapping[str, bool] | None = None
    """The columns that hold a header in another case, and whether that is sure."""
    brought: Mapping[str, tuple[int, int]] = {}
    """The first and the last delivery that had each column, where that was recorded."""
    needed: Mapping[str, tuple[NeededType, ...]] = {}
    """For each column that a file has widened, from its first type on."""


class StoredCursor(Json):
    """A source's cursor as JSON, with the table and file that an error about it names."""

    table = path = ""


class BronzeState(TableState, frozen=True, kw_only=True, tag="bronze"):
    source: str | None = None
    cursor: Json = msgspec.field(default_factory=dict)
    """Only the source knows its type: see `cursor_as` and `with_cursor`."""
    last_delivery: int = 0
    """The highest number ever given."""
    has_undone_loads: bool = False
    last_load: LoadCounts = LoadCounts()
    layouts: Layouts = Layouts()
    events: EventPositions | None = None
    """None where they were not recorded, and a scan of the rows gives them."""

    def cursor_as(self, kind: type[C]) -> C:
        if self.source != kind.source:
            return kind()
        try:
            return msgspec.convert(self.cursor, kind, str_keys=True)
        except msgspec.ValidationError as error:
            if not isinstance(self.cursor, StoredCursor):
                raise
            cause = f"in its {self.source} cursor: {error}"
            raise damaged(self.cursor.table, self.cursor.path, cause) from None

    def with_cursor(self, cursor: SourceCursor, last_delivery: int) -> Self:
        return replace(
            self,
            source=cursor.source,
            cursor=json.loads(msgspec.json.encode(cursor)),
            last_delivery=last_delivery,
            has_undone_loads=cursor.has_undone_loads(last_delivery),
        )
