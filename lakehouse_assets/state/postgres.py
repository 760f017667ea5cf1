"""How far a bronze table has followed a PostgreSQL table, and what that table looked like."""

from collections.abc import Mapping
from typing import ClassVar

from lakehouse_assets.state.records import Record
from lakehouse_assets.state.sources import SourceCursor


class Attribute(Record, frozen=True, array_like=True):
    """A column, as `pg_attribute` has it."""

    number: int
    name: str
    type: int
    modifier: int
    dimensions: int
    version: str
    """The transaction that last altered it."""
    is_filled: bool
    """It was added with a default, which the rows of that time show without storing it."""


class Shape(Record, frozen=True, kw_only=True):
    """All that can change a table's rows with no event in the log."""

    oid: int = 0
    columns: tuple[Attribute, ...] = ()
    key: tuple[str, ...] = ()
    files: Mapping[int, int] = {}
    """The file of the table, or of each partition. A rewrite or a truncate changes it."""
    attached: Mapping[int, str] = {}
    """The transaction that attached each partition, at any level."""
    labels: Mapping[int, int] = {}
    """The transaction that last wrote each label of the columns' enums."""
    composites: Mapping[int, int] = {}
    """How many attributes each of the columns' composite types has gained and lost."""


class PostgresCursor(SourceCursor, frozen=True, kw_only=True):
    source: ClassVar[str] = "postgres"

    slot: str = ""
    """Also the name of the publication. Empty for a table that a branch made."""
    database: str = ""
    home: str = ""
    """The location of the table that owns the slot, which tells it from a copy."""
    system: str = ""
    """The server's system identifier and timeline."""
    publication: str = ""
    """Changes whenever the publication does."""
    shape: Shape = Shape()
    lsn: int = 0
    """Each transaction whose commit record starts before this is loaded, and no other."""
    last: tuple[int, int] = (0, 0)
    """The LSN and the time of the last one's commit."""
    unexplained: str = ""
    """An alteration that the log showed and the catalog no longer does. A snapshot is due."""
    gaps: tuple[str, ...] = ()
    """The latest few of `gap_count`, which is also the epoch of the positions."""
    gap_count: int = 0

    @property
    def slot_advice(self) -> str:
        return (
            f'The replication slot {self.slot} makes the server of the database "{self.database}" '
            "keep its WAL. Once nothing is to read it, run there: "
            f"{drop_statements(self.slot)}"
        )


def drop_statements(slot: str) -> str:
    return f"SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION IF EXISTS {slot};"
