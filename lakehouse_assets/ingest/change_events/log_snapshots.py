"""Ordering a snapshot's rows among the changes of a log that is numbered by LSN or SCN.

PostgreSQL and Oracle number a change where it was written, so a transaction that was open during
a snapshot has lower numbers than the snapshot's rows, and must still win over them. And a database
that was restored or upgraded numbers its log anew, which begins an epoch.
"""

from bisect import bisect_right, insort
from operator import attrgetter

from msgspec.structs import replace

from lakehouse_assets.ingest.change_events.positions import Origin, in_epoch, whole
from lakehouse_assets.state.events import LOWEST, LogSnapshots, Point

SNAPSHOTS_KEPT = 500
"""Each chunk of an incremental snapshot counts as one."""
_MOMENT = 10_000
_SENT = attrgetter("sent")


def place_in_log(
    log: LogSnapshots, event: Origin, *, keys_in_order: bool
) -> tuple[LogSnapshots, str | None]:
    """Give the log with the event, and its position: None if nothing shows where it belongs."""
    if not event.is_snapshot:
        return _with_change(log, event)
    if (point := _known_snapshot(log, event)) is None:
        log, point = _with_snapshot(log, event, keys_in_order)
    return log, in_epoch(point.epoch, point.at) if point else None


def _with_change(log: LogSnapshots, event: Origin) -> tuple[LogSnapshots, str]:
    previous, sent, place = event.previous_commit, event.sent, event.place
    went_back = previous is not None and log.last is not None and previous < log.last[0]
    if went_back and event.time > log.latest + _MOMENT and _is_newest(log, event):
        log = _with_epoch(log, Point(place=None, at=LOWEST, sent=sent))
    count = bisect_right(log.points, sent, key=_SENT)
    epoch = log.points[count - 1].epoch if count else 0
    for at in reversed(range(0 if event.is_commit_order else count)):
        point = log.points[at]
        if point.epoch != epoch or point.at < event.place:
            break
        if _lacks(point, event):
            place = f"{point.at}:{event.place}"
            break
    high, last = log.high, log.last
    if epoch == _epoch(log):
        high, last = max(high, event.place), max(last or (0, 0), _commit_order(event))
    if log.low is None:
        log = replace(log, low=event.place, first_sent=sent)
    elif event.place < log.low or sent < log.first_sent:
        log = replace(log, low=min(log.low, event.place), first_sent=min(log.first_sent, sent))
    last_sent, latest = max(log.last_sent, sent), max(log.latest, event.time)
    log = replace(log, high=high, last=last, last_sent=last_sent, latest=latest)
    return log, in_epoch(epoch, place)


def _lacks(snapshot: Point, event: Origin) -> bool:
    """Whether a change that was sent after the snapshot also committed after it."""
    if event.commit is not None:
        return event.commit > (whole(snapshot.place) or 0)
    if snapshot.before is None or (event.previous_commit is None and event.sent > snapshot.sent):
        return True
    return _commit_order(event) > snapshot.before


def _known_snapshot(log: LogSnapshots, row: Origin) -> Point | None:
    if row.place != LOWEST:
        return next((it for it in reversed(log.points) if it.place == row.place), None)
    # MongoDB's snapshots may have no place, and then only the time tells them apart.
    alike = (it for it in log.points if it.place == LOWEST)
    point = min(alike, key=lambda it: abs(it.sent - row.sent), default=None)
    return None if point and point.sent < log.last_sent < row.sent else point


def _with_snapshot(
    log: LogSnapshots, row: Origin, keys_in_order: bool
) -> tuple[LogSnapshots, Point | None]:
    count = bisect_right(log.points, row.sent, key=_SENT)
    epoch = log.points[count - 1].epoch if count else 0
    point = Point(place=row.place, at=row.place, sent=row.sent, epoch=epoch)
    is_behind = row.place < log.high and (not row.is_incremental or row.place == LOWEST)
    if is_behind and _is_newest(log, row):
        log = _with_epoch(log, point)
        return replace(log, points=log.points[-SNAPSHOTS_KEPT:], high=row.place), log.points[-1]
    if len(log.points) == SNAPSHOTS_KEPT and not count:
        return log, point
    if log.last_sent <= row.sent:
        point = replace(point, before=log.last)
    elif not keys_in_order:
        if (at := _before_later_changes(log, row, count)) is None:
            return log, None
        point = replace(point, at=at)
    points = list(log.points)
    insort(points, point, key=lambda it: (it.sent, it.epoch, it.at))
    high = max(log.high, row.place) if epoch == points[-1].epoch else log.high
    return replace(log, points=tuple(points[-SNAPSHOTS_KEPT:]), high=high), point


def _before_later_changes(log: LogSnapshots, row: Origin, count: int) -> str | None:
    """Place a snapshot that arrives after changes which were sent later than it."""
    assert log.low is not None
    if row.is_commit_order and row.place != LOWEST and not _epoch(log):
        return row.place
    if row.sent >= log.first_sent or (count and _epoch(log)):
        return None
    at = min(row.place, f"{(whole(log.low) or 1) - 1:020}")
    return None if count and at < log.points[count - 1].at else at


def _with_epoch(log: LogSnapshots, start: Point) -> LogSnapshots:
    points = (*log.points, replace(start, epoch=_epoch(log) + 1))
    return replace(log, points=points, high="", last=None)


def _epoch(log: LogSnapshots) -> int:
    return log.points[-1].epoch if log.points else 0


def _is_newest(log: LogSnapshots, event: Origin) -> bool:
    return event.sent > max(log.last_sent, log.points[-1].sent if log.points else 0)


def _commit_order(event: Origin) -> tuple[int, int]:
    return event.previous_commit or 0, whole(event.place) or 0
