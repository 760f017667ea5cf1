"""The state of each kind of table."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Literal, Self, TypeVar

import msgspec
from msgspec.structs import replace

from lakehouse_assets.errors import StorageError
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.writes import WRITES, Write
from lakehouse_assets.state.events import EventPositions
from lakehouse_assets.state.inputs import (
    Cursor,
    Deliveries,
    TableRef,
    TableVersion,
    TakenSnapshots,
    UpstreamCursor,
)
from lakehouse_assets.state.records import STATE_FOLDER, Json, Part, Parts, Record, paths_in
from lakehouse_assets.state.sinks import Batch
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


class WriteSignature(Record, frozen=True, kw_only=True):
    """The options of the write mode on which the stored rows depend."""

    mode: str
    keys: tuple[str, ...] = ()
    sequence_by: tuple[str, ...] = ()
    input: Literal["changes"] | None = None
    ignore_nulls: bool = False
    track: tuple[str, ...] | None = None
    sequence_excluded: bool = False

    @property
    def kind(self) -> type[Write]:
        """The class of the declaration, which says what such a table keeps."""
        return WRITES.get(self.mode, Write)


class PlanCheck(Record, frozen=True, kw_only=True):
    """Whether our reading of a streaming table's plan gave other rows than Polars did."""

    of: str = ""
    """A digest of the function, the input's columns and the Polars that were checked."""
    misread: bool = False


class ReplayBasis(Record, frozen=True, kw_only=True):
    """Why a replay of a streaming table's input may not give its rows.

    A position is a delivery of a bronze input, and a version of any other.
    """

    function: str
    rules: str
    lookups: tuple[TableVersion, ...] = ()
    """The last version that had changed each one's rows."""
    days: Mapping[str, date] = {}
    """The day in each zone that the function or a rule uses."""
    start: int
    """The position of the first load."""
    position: int
    breaks: Mapping[str, int] = {}
    """For each cause that has occurred, the last position that it affects."""
    took_images: bool = False
    """The first load also took rows that its input had replaced by then."""
    erased: tuple[int, ...] = ()
    """Digests of the keys, or an append's rows, that differ from a replay through an erasure."""
    erased_at: int = 0
    """The position of the last erasure. Unlike a break, it affects only those."""

    def broken(self, cause: str, position: int) -> Self:
        last = max(position, self.breaks.get(cause, position))
        return replace(self, breaks={**self.breaks, cause: last})


Turns = tuple[tuple[int, int], ...]
"""A feed's latest turns among a table's feeds: each one's number, and the position it led to."""


class Feed(Record, frozen=True, kw_only=True):
    """What a streaming table keeps for each feed. Those of the first are in its state itself."""

    input: Cursor
    as_changes: bool = False
    deliveries: Deliveries | None = None
    upstream: UpstreamCursor | None = None
    plan_check: PlanCheck = PlanCheck()
    replay: ReplayBasis | None = None
    set_aside_after: int | None = None
    turns: Turns = ()
    is_former: bool = False
    """It is no longer read. If it is declared again, it goes on from here."""

    @property
    def position(self) -> int:
        return self.deliveries.last if self.deliveries else self.input.version


_OF_A_FEED = [it for it in Feed.__struct_fields__ if it not in ("as_changes", "is_former")]


class StreamingState(DerivedState, frozen=True, kw_only=True, tag="streaming"):
    write: WriteSignature
    input: Cursor
    deliveries: Deliveries | None = None
    """Set if the input is bronze, and is not read as a change feed."""
    upstream: UpstreamCursor | None = None
    snapshots: TakenSnapshots | None = None
    latest_fingerprint: str | None = None
    """Set if the function has changed since `fingerprint`."""
    plan_check: PlanCheck = PlanCheck()
    replay: ReplayBasis | None = None
    columns: tuple[Json, ...] | None = None
    """The table's Delta fields at that refresh. None if they were not recorded."""
    unfilled: tuple[str, ...] = ()
    """The columns that the function does not give."""
    set_aside_after: int | None = None
    """After this position, Kafka messages that hold no row were kept from the function."""
    counted_after: Mapping[str, int] = {}
    """By the id of a bronze feed: `checks` cover the deliveries after this one."""
    was_edited: bool = False
    """Something other than a refresh has changed its rows since its first load."""
    row_order: Part | None = None
    """The order in which the rows of an appended table's commit arrived."""
    tombstones: Parts = ()
    """The sequence of each key that an upserted table does not show."""
    origins: Parts = ()
    """The sequence of each upserted value that is older than its row."""
    events: Parts = ()
    """Every event of a history."""
    truncates: Parts = ()
    """The sequence of each truncate."""
    erased: Parts = ()
    """The key, sequence and arrival of erased events whose keys have others."""
    turns: Turns = ()
    feeds: tuple[Feed, ...] = ()
    """Those other than `input`."""
    is_half_way: bool = False
    """Retracted rows are out and the cursors have not moved, so no version of a feed gives it."""

    @property
    def cursors(self) -> tuple[Cursor, ...]:
        return (self.input, *(it.input for it in self.feeds if not it.is_former))

    @property
    def all_feeds(self) -> tuple[Feed, ...]:
        own = {name: getattr(self, name) for name in _OF_A_FEED}
        return (Feed(as_changes=self.write.input is not None, **own), *self.feeds)

    def with_feeds(self, feeds: Sequence[Feed]) -> Self:
        first, *others = feeds
        write = replace(self.write, input="changes" if first.as_changes else None)
        own = {name: getattr(first, name) for name in _OF_A_FEED}
        return replace(self, write=write, feeds=tuple(others), **own)

    def of_feed(self, feed: Feed) -> Self:
        """The state as if the table had that feed alone."""
        return self.with_feeds([feed])

    @property
    def position(self) -> int:
        return self.deliveries.last if self.deliveries else self.input.version

    def with_progress_of(self, later: Self) -> Self:
        """For a restore that takes the rows back, but not what was consumed and quarantined."""
        own = {it.input.name: it for it in self.all_feeds}
        if not (self.feeds or later.feeds):
            own = {later.input.name: self.all_feeds[0]}
        progress = ("input", "deliveries", "turns", "is_former")
        feeds = [
            replace(own[it.input.name], **{name: getattr(it, name) for name in progress})
            if it.input.name in own
            else replace(it, replay=it.replay and it.replay.broken("restored", it.position))
            for it in later.all_feeds
        ]
        return replace(
            self.with_feeds(feeds),
            quarantine=later.quarantine or self.quarantine,
            checks=later.checks or self.checks,
        )

    def with_parts(self, change: Callable[[Part], Part]) -> Self:
        """Apply `change` to each file of the parts that have columns of the table."""

        def changed(part: Part) -> Part:
            pieces = tuple(map(change, part.pieces))
            return replace(part, pieces=pieces) if pieces else change(part)

        names = ("tombstones", "origins", "events", "truncates", "erased")
        return replace(self, **{it: tuple(map(changed, getattr(self, it))) for it in names})


class SelfCheck(Record, frozen=True, kw_only=True):
    """The last comparison of our reading of a view's plan with Polars."""

    plan: str
    """A digest of the function's plan, and of the releases of Polars and of ours that read it."""
    inputs: str
    """A digest of the inputs' columns, and of which inputs have rows to sample."""
    misread: str | None = None


class ViewState(DerivedState, frozen=True, kw_only=True, tag="view"):
    inputs: tuple[Cursor, ...] = ()
    keys: tuple[str, ...] = ()
    rules: str | None = None
    """A digest of its expectations."""
    outside: str | None = None
    """A digest of the environment variables, scanned files and library versions that it uses."""
    reads: str | None = None
    """A digest of the input columns that it uses."""
    gives: str | None = None
    """A digest of its columns."""
    operators: Mapping[str, Parts] = {}
    """Each stateful operator's rows."""
    operators_for: str | None = None
    """A digest of the only plan that `operators` fit."""
    arrangements: Mapping[str, Parts] = {}
    """Sorted rows that spare operators a search of their inputs. Any operator may lack its own."""
    arranged_for: str | None = None
    """A digest of the only plan, and Polars, that `arrangements` fit."""
    days: Mapping[str, date] = {}
    """The day for which the rows stand, in each zone that it uses."""
    self_check: SelfCheck | None = None
    checked_at: int = 0
    """When a view that no fingerprint covers last committed, in milliseconds."""

    @property
    def cursors(self) -> tuple[Cursor, ...]:
        return self.inputs


class QuarantineState(TableState, frozen=True, kw_only=True, tag="quarantine"):
    token: str | None = None
    """Of the last batch that the table took."""


class SinkState(TableState, frozen=True, kw_only=True, tag="sink"):
    input: Cursor
    """The version up to which changes are pinned."""
    last: int = 0
    """The last id given to a batch."""
    batches: tuple[Batch, ...] = ()
    """Those that were not delivered when this was stored."""
    known: Parts = ()
    """Changes that add up to the input's rows at that version, to compare with if it loses them."""
    trimmed: Parts = ()
    """The rows that it has sent and `keep=` has trimmed since, so that an erasure finds them."""
    marks: tuple[int, int] = (0, 0)
    """The input's counters of erasures and of trims, which leave no changes to read."""
    purges: bool = False
    """Earlier parts hold erased rows, and are deleted once the batches are delivered."""

    @property
    def cursors(self) -> tuple[Cursor, ...]:
        return (self.input,)


AnyState = NoState | BronzeState | StreamingState | ViewState | QuarantineState | SinkState


def damaged(table: str, path: str, cause: object) -> StorageError:
    return StorageError(
        f"{table}: its state {path} is damaged ({cause}). Copy the {STATE_FOLDER} folder along "
        "with the table, or reset the table."
    )
