"""Ordering a snapshot's rows among the changes of a log that is numbered by LSN or SCN.

PostgreSQL and Oracle number a change where it was written, so a transaction that was open during
a snapshot has lower numbers than the snapshot's rows, and must still win over them. And a database
that was restored or upgraded numbers its log anew, which begins an epoch.
"""

from bisect import bisect_right, insort
from dataclasses import dataclass, field

from lakehouse_assets.ingest.change_events.positions import LOWEST, Origin, in_epoch, whole

SNAPSHOTS_KEPT = 500
"""Each chunk of an incremental snapshot counts as one."""
_MOMENT = 10_000


@dataclass
class Point:
    """A snapshot, or the start of an epoch."""

    place: str | None
    """As the snapshot's rows state it."""
    at: str
    """As they are given it."""
    sent: int
    epoch: int = 0
    before: list[int] | None = None
    """The last change that was streamed before it, in the order of commits."""

    def is_open(self, event: Origin) -> bool:
        """Whether a change that was sent after the snapshot is one that the snapshot lacks."""
        if event.commit is not None:
            return event.commit > (whole(self.place) or 0)
        if self.before is None or (event.previous_commit is None and event.sent > self.sent):
            return True
        return _commit_order(event) > self.before


@dataclass
class LogSnapshots:
    points: list[Point] = field(default_factory=list)
    """In the order in which they were sent."""
    high: str = ""
    """Of this epoch, as `last` is."""
    last: list[int] | None = None
    low: str | None = None
    """Of the streamed changes, as the times below are."""
    first_sent: int = 0
    last_sent: int = 0
    latest: int = 0

    def place(self, event: Origin, *, keys_in_order: bool) -> str | None:
        """Give the event's position, or None if nothing shows where it belongs."""
        if not event.is_snapshot:
            return self._of_change(event)
        point = self._known(event) or self._added(event, keys_in_order)
        return in_epoch(point.epoch, point.at) if point else None

    @property
    def _epoch(self) -> int:
        return self.points[-1].epoch if self.points else 0

    def _sent_by(self, sent: int) -> int:
        return bisect_right(self.points, sent, key=lambda it: it.sent)

    def _of_change(self, event: Origin) -> str:
        previous = event.previous_commit
        went_back = previous is not None and self.last is not None and previous < self.last[0]
        if went_back and event.time > self.latest + _MOMENT and self._is_newest(event):
            self._begin_epoch(Point(None, LOWEST, event.sent, self._epoch + 1))
        count = self._sent_by(event.sent)
        epoch, place = self.points[count - 1].epoch if count else 0, event.place
        for at in reversed(range(0 if event.is_commit_order else count)):
            point = self.points[at]
            if point.epoch != epoch or point.at < event.place:
                break
            if point.is_open(event):
                place = f"{point.at}:{event.place}"
                break
        if epoch == self._epoch:
            self.high = max(self.high, event.place)
            self.last = max(self.last or [], _commit_order(event))
        self.first_sent = event.sent if self.low is None else min(self.first_sent, event.sent)
        self.low = min(self.low or event.place, event.place)
        self.last_sent, self.latest = max(self.last_sent, event.sent), max(self.latest, event.time)
        return in_epoch(epoch, place)

    def _known(self, row: Origin) -> Point | None:
        if row.place != LOWEST:
            return next((it for it in reversed(self.points) if it.place == row.place), None)
        # MongoDB's snapshots may have no place, and then only the time tells them apart.
        alike = (it for it in self.points if it.place == LOWEST)
        point = min(alike, key=lambda it: abs(it.sent - row.sent), default=None)
        return None if point and point.sent < self.last_sent < row.sent else point

    def _added(self, row: Origin, keys_in_order: bool) -> Point | None:
        count = self._sent_by(row.sent)
        point = Point(row.place, row.place, row.sent, self.points[count - 1].epoch if count else 0)
        is_behind = row.place < self.high and (not row.is_incremental or row.place == LOWEST)
        if is_behind and self._is_newest(row):
            point.epoch += 1
            self._begin_epoch(point)
        elif len(self.points) == SNAPSHOTS_KEPT and not count:
            return point
        else:
            if self.last_sent <= row.sent:
                point.before = self.last
            elif not keys_in_order:
                if (at := self._before_later_changes(row, count)) is None:
                    return None
                point.at = at
            insort(self.points, point, key=lambda it: (it.sent, it.epoch, it.at))
        if point.epoch == self._epoch:
            self.high = max(self.high, row.place)
        del self.points[:-SNAPSHOTS_KEPT]
        return point

    def _before_later_changes(self, row: Origin, count: int) -> str | None:
        """Place a snapshot that arrives after changes which were sent later than it."""
        assert self.low is not None
        is_first = row.sent < self.first_sent
        if row.is_commit_order and row.place != LOWEST and not self._epoch:
            return row.place
        if not is_first or (count and self._epoch):
            return None
        at = min(row.place, f"{(whole(self.low) or 1) - 1:020}")
        return None if count and at < self.points[count - 1].at else at

    def _is_newest(self, event: Origin) -> bool:
        return event.sent > max(self.last_sent, self.points[-1].sent if self.points else 0)

    def _begin_epoch(self, point: Point) -> None:
        self.points.append(point)
        self.high, self.last = "", None


def _commit_order(event: Origin) -> list[int]:
    return [event.previous_commit or 0, whole(event.place) or 0]
