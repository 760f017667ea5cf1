"""How far a view or a streaming table has read its input tables."""

from typing import Literal, get_args

from lakehouse_assets.state.records import Json, Record

Level = Literal["all", "unknown", "changed", "less"]


class Retained(Record, frozen=True, kw_only=True):
    """Whether an input still holds all that a streaming table took in."""

    level: Level = "all"
    """`changed`: rows were removed or replaced, which may or may not be ones that it took in."""
    cause: str = ""

    def then(self, later: "Retained") -> "Retained":
        return max(self, later, key=lambda it: get_args(Level).index(it.level))


class TableRef(Record, frozen=True, kw_only=True):
    name: str
    id: str
    uri: str | None = None
    """Its location, where its name does not lead to it."""
    retractions: int = 0
    """How often a retraction had changed its rows by then."""
    trimmed: int = 0
    """The last delivery that `keep=` had trimmed from it by then."""


class Cursor(TableRef, frozen=True, kw_only=True):
    """The version of an input that was consumed. Only a streaming table sets `columns` and on."""

    version: int
    commit: str | None
    """A digest of that version's `commitInfo`."""
    files: str
    """A digest of its files."""
    rows: int | None
    columns: tuple[Json, ...] | None = None
    """Its Delta fields. None if they were not recorded."""
    mend: int = 0
    """The input's last mend that has been answered."""
    lookups: tuple[TableRef, ...] = ()
    retained: Retained | None = None


class TableVersion(Record, frozen=True, kw_only=True):
    id: str
    version: int


class Deliveries(Record, frozen=True, kw_only=True):
    """Those that were consumed of a bronze input: all up to `last`, except the `gaps`."""

    last: int = 0
    gaps: tuple[int, ...] = ()


class BronzeCheck(Record, frozen=True, kw_only=True):
    """How far the bronze table behind an input was checked for late files or for half rows."""

    id: str
    last: int | None = None
    """The last delivery whose order was checked."""
    version: int | None = None
    mend: int | None = None
    via: tuple[str, ...] = ()
    """The feed through which it lies behind each table between that has several."""


class UpstreamCursor(BronzeCheck, frozen=True, kw_only=True):
    others: tuple[BronzeCheck, ...] = ()
    """Those of the other ways from a bronze table to the input."""


class TakenSnapshots(Record, frozen=True, kw_only=True):
    """The full snapshots that a table with `snapshot=` has taken from a bronze input."""

    by: bool | Literal["folder"]
    last: int
    """The last delivery seen."""
    waiting: tuple[int, ...] = ()
    """The first deliveries of the folders that wait for a `_SUCCESS` file."""
    digest: str
    by_arrival: bool = False
    stepwise: bool = False
    """Each had one sequence value, above that of the one before."""
