"""The state of a streaming table, and of each of its feeds."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Literal, Self

from msgspec.structs import replace

from lakehouse_assets.model.writes import WRITES, Write
from lakehouse_assets.state.inputs import (
    Cursor,
    Deliveries,
    TableVersion,
    TakenSnapshots,
    UpstreamCursor,
)
from lakehouse_assets.state.records import Json, Part, Parts, Record
from lakehouse_assets.state.tables import DerivedState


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
