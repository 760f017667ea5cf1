"""What the states of all kinds of table share."""

from collections.abc import Mapping
from datetime import date
from typing import Self, TypeVar

from lakehouse_assets.errors import StorageError
from lakehouse_assets.model.report import Check
from lakehouse_assets.state.inputs import Cursor, TableRef, TableVersion
from lakehouse_assets.state.records import STATE_FOLDER, Parts, Record, paths_in
from lakehouse_assets.state.sources import SourceCursor

C = TypeVar("C", bound=SourceCursor)


class QuarantineBatch(Record, frozen=True, kw_only=True):
    """Rows for the quarantine table, which stood at `on` and had the token `after`."""

    token: str | None
    after: str | None = None
    on: TableVersion | None = None
    replaces: bool = False
    added: Parts = ()
    removed: Parts = ()
    is_retraction: bool = False


class RuleState(Record, frozen=True, kw_only=True):
    """What a rule across rows found in the table at `version`."""

    of: str
    """A digest of the rule, and of the columns that it reads."""
    version: int
    check: Check
    counts: Parts = ()
    """The number of rows of each key, and whether they break the rule."""
    parent: Cursor | None = None
    """The version of the referenced table, if that is another."""
    day: date | None = None
    """The day of the check, if another day can give another result."""


class TableState(Record, frozen=True, tag_field="kind"):
    """What can be asked of a state without knowing its kind."""

    @classmethod
    def of(cls, state: "TableState") -> Self | None:
        return state if isinstance(state, cls) else None

    @property
    def paths(self) -> list[str]:
        """The files of all its parts, relative to the table."""
        return list(paths_in(self))

    @property
    def cursors(self) -> tuple[Cursor, ...]:
        """Of the inputs whose history it needs."""
        return ()

    @property
    def tables_read(self) -> tuple[TableRef, ...]:
        """All its inputs, lookups too."""
        return (*self.cursors, *(it for cursor in self.cursors for it in cursor.lookups))

    @property
    def source(self) -> str | None:
        return None

    @property
    def checks(self) -> Mapping[str, Check]:
        return {}

    @property
    def table_rules(self) -> Mapping[str, RuleState]:
        return {}

    @property
    def referenced(self) -> tuple[Cursor, ...]:
        """Of the tables that its rules read, and whose history they use."""
        return tuple(it.parent for it in self.table_rules.values() if it.parent)

    @property
    def quarantine(self) -> QuarantineBatch | None:
        return None

    def cursor_as(self, kind: type[C]) -> C:
        """The cursor of that source, which is at its start if it did not load the table."""
        return kind()


class NoState(TableState, frozen=True, tag="none"):
    """No refresh has written the table. Unlike every other state, it is false."""

    starts_over: bool = False
    """An erasure took its state, and any dataset of its name may replace its rows."""

    def __bool__(self) -> bool:
        return False


class DerivedState(TableState, frozen=True, kw_only=True):
    """What views and streaming tables share."""

    fingerprint: str = ""
    """Of the function that built the table, or its `version`."""
    fingerprinted_by: str | None = None
    """The scheme, Python and Polars that made it. None if that was not recorded."""
    checks: Mapping[str, Check] = {}
    """By rule."""
    table_rules: Mapping[str, RuleState] = {}
    quarantine: QuarantineBatch | None = None
    """The latest batch."""


def damaged(table: str, path: str, cause: object) -> StorageError:
    return StorageError(
        f"{table}: its state {path} is damaged ({cause}). Copy the {STATE_FOLDER} folder along "
        "with the table, or reset the table."
    )
