"""How far a bronze table has read a source that it polls: a function, or a database's table."""

from collections.abc import Mapping
from typing import ClassVar

from lakehouse_assets.state.records import Parts, Record
from lakehouse_assets.state.sources import BatchCursor


class ExtractCursor(BatchCursor, frozen=True, kw_only=True):
    source: ClassVar[str] = "extract"

    value: str = "null"
    """The function's own cursor, as JSON. The ledger has only digests of the earlier ones."""


class CursorRange(Record, frozen=True, kw_only=True):
    """The rows whose cursor is above the `high` of the range before, up to this one's."""

    high: str | None = None
    """As the database spells it. None for the last range, which has no end."""
    rows: int = 0
    checksum: str = "0"
    """The sum of the rows' digests."""
    digests: Parts = ()
    """Each row's `digest` and that of its `key`, with a `weight` that is negative once it left."""
    is_settled: bool = False
    """No transaction can add a row to it any more."""


class Mark(Record, frozen=True, kw_only=True):
    """Every cursor below `value` that is yet to commit belongs to one of the `busy`."""

    value: str
    busy: tuple[str, ...] = ()


class DatabaseCursor(BatchCursor, frozen=True, kw_only=True):
    source: ClassVar[str] = "database"

    table: str = ""
    column: str | None = None
    shapes: Mapping[str, str] = {}
    """The columns that the digests cover, each with the form of its values."""
    since: Mapping[str, int] = {}
    """The first delivery that has a column in that form, unless it is the table's first."""

    keys: tuple[str, ...] = ()
    """The cursor's column and the primary key, as of the first load."""
    ranges: tuple[CursorRange, ...] = (CursorRange(),)
    nulls: CursorRange = CursorRange()
    mark: Mark | None = None

    checksum: str = ""
    """With no cursor: the count and the sum of the digests of the last snapshot."""
    delivery_log: Parts = ()
