"""What a bronze table keeps of its change events, to place the next ones among them."""

from collections.abc import Mapping

from lakehouse_assets.state.records import Record

LOWEST = "0" * 20
"""The position before every change."""


class Epoch(Record, frozen=True, kw_only=True):
    """A stretch of MySQL's binlog in which positions grow, from `low` to `high`."""

    low: str
    high: str
    earliest: int
    latest: int
    binlogs: tuple[str, ...] = ()
    servers: tuple[int, ...] = ()
    last_server: int = 0
    gtids: Mapping[str, int] = {}
    """The highest number of each server or domain."""
    high_sent: int = 0
    """When the event at `high` was first sent, or 0 if that is not known."""


class Point(Record, frozen=True, kw_only=True):
    """A snapshot of the database, or the start of an epoch."""

    place: str | None
    """The position that the snapshot's rows state."""
    at: str
    """The position that they are given."""
    sent: int
    epoch: int = 0
    before: tuple[int, int] | None = None
    """The last change that was streamed before it, in the order of commits."""


class LogSnapshots(Record, frozen=True, kw_only=True):
    """The snapshots among the changes of a log that is numbered by LSN or SCN."""

    points: tuple[Point, ...] = ()
    """In the order in which they were sent."""
    high: str = ""
    """Of this epoch, as `last` is."""
    last: tuple[int, int] | None = None
    low: str | None = None
    """Of the streamed changes, as the times below are."""
    first_sent: int = 0
    last_sent: int = 0
    latest: int = 0


class Connector(Record, frozen=True, kw_only=True):
    epochs: tuple[Epoch, ...] = ()
    log: LogSnapshots = LogSnapshots()

    @property
    def latest(self) -> int:
        times = [it.latest for it in self.epochs] + [it.sent for it in self.log.points[-1:]]
        return max([self.log.latest, *times])


class FullLoad(Record, frozen=True, kw_only=True):
    """AWS DMS's full loads of one source table."""

    parts: Mapping[str, int] = {}
    """The delivery that last began each file."""
    reloads: tuple[tuple[int, str], ...] = ()
    """The first delivery and the position of each."""


class EventPositions(Record, frozen=True, kw_only=True):
    connectors: Mapping[str, Connector] = {}
    as_sent: tuple[str, ...] = ()
    """The columns that keep Debezium's encoding."""
    full_loads: Mapping[str, FullLoad] = {}
    """By a digest of the source table's folder."""
    last_change: str = LOWEST
    """The time in the name of DMS's latest file of changes."""
    tables: tuple[str, ...] = ()
    """Digests of up to two source tables' names, which shows whether there are several."""
