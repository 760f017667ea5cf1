"""Keeping MySQL's and MariaDB's events in order when binlog positions start again.

An epoch is a stretch in which positions grow. A position that goes back is an event that comes
late or again, unless its GTID, its server or its time shows that it is new.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from lakehouse_assets.ingest.change_events.positions import Origin, in_epoch, whole

# An event has the time at which its statement began, so times go back within one binlog too.
_MOMENT, _HOUR = 10_000, 3_600_000
_GTID = re.compile(r"(?:(.+):|([0-9]+)-[0-9]+-)([0-9]{1,20})")

Verdict = Literal["same", "new", "unknown"]


@dataclass
class Epoch:
    low: str
    high: str
    earliest: int
    latest: int
    binlogs: list[str] = field(default_factory=list)
    servers: list[int] = field(default_factory=list)
    last_server: int = 0
    gtids: dict[str, int] = field(default_factory=dict)
    """The highest number of each server or domain."""
    high_sent: int = 0
    """When the event at `high` was first sent, or 0 if that is not known."""

    def knows(self, event: Origin) -> bool:
        """A snapshot's rows name no server."""
        has_server = not event.server or not self.servers or event.server in self.servers
        return has_server and event.binlog in self.binlogs

    def verdict(self, event: Origin) -> Verdict:
        if event.place < self.high:
            domain, number = _gtid(event)
            if number > self.gtids.get(domain, number):
                return "new"
        verdict = self._of_known(event) if self.knows(event) else self._of_stranger(event)
        return "same" if verdict == "unknown" and self._was_sent_in_order(event) else verdict

    def take(self, event: Origin) -> None:
        if event.place > self.high:
            self.high_sent = event.sent
        if event.place >= self.high:
            self.high, self.last_server = event.place, event.server
        self.low = min(self.low, event.place)
        self.earliest, self.latest = min(self.earliest, event.time), max(self.latest, event.time)
        if event.binlog is not None and event.binlog not in self.binlogs:
            self.binlogs.append(event.binlog)
        if event.server and event.server not in self.servers:
            self.servers.append(event.server)
        if event.gtid:
            domain, number = _gtid(event)
            self.gtids[domain] = max(self.gtids.get(domain, 0), number)

    def _was_sent_in_order(self, event: Origin) -> bool:
        """Whether the connector's clock agrees with the position, whatever the database's says."""
        if not self.high_sent or event.binlog not in self.binlogs:
            return False
        if event.place > self.high:
            return event.sent > self.high_sent
        return self.knows(event) and 0 < event.sent < self.high_sent

    def _of_known(self, event: Origin) -> Verdict:
        if event.place >= self.high:
            # Far ahead, yet sent before all that has come: from a log that came before.
            is_older = event.sent < self.earliest - _MOMENT and self._files_back(event) < -1
            return "unknown" if is_older else "same"
        wait, back = event.time - self.latest, self._files_back(event)
        if wait <= 0:
            # Only RESET MASTER, which goes back to the first file, takes less than a second.
            is_first = _file(event.place) == 1 and event.place < self.low
            is_sudden = event.time and wait == 0 and back > 1 and is_first
            return "unknown" if is_sudden else "same"
        has_moved = event.server and self.last_server not in (0, event.server)
        if has_moved or back > 1 or wait > _HOUR:
            return "new"
        # RESET MASTER goes back to the first file.
        return "same" if wait <= _MOMENT or (back == 0 and _file(event.place) > 1) else "unknown"

    def _of_stranger(self, event: Origin) -> Verdict:
        if event.time >= self.latest:
            return "new" if event.place < self.high else "same"
        # A replica's binlog has the events of several servers, some of which lag.
        follows = event.place > self.high and self._files_back(event) >= -1
        precedes = event.place < self.low and event.time < self.earliest - _HOUR
        return "same" if (follows and event.time >= self.earliest) or precedes else "unknown"

    def _files_back(self, event: Origin) -> int:
        return _file(self.high) - _file(event.place)


def place_in_binlog(epochs: list[Epoch], event: Origin) -> str | None:
    """Give the event's position, or None if nothing shows where it belongs. Updates `epochs`."""
    for number, (epoch, following) in enumerate(pairwise(epochs)):
        is_in_time = event.time <= epoch.latest or event.time < following.earliest
        if is_in_time and epoch.knows(event) and epoch.verdict(event) == "same":
            epoch.take(event)
            return in_epoch(number, event.place)
    verdict = epochs[-1].verdict(event) if epochs else "new"
    if verdict == "unknown" or (len(epochs) > 1 and event.time < epochs[-1].earliest - _HOUR * 24):
        return None
    if verdict == "new":
        epochs.append(Epoch(event.place, event.place, event.time, event.time))
        epochs[-1].high_sent = event.sent
    epochs[-1].take(event)
    return in_epoch(len(epochs) - 1, event.place)


def _file(place: str) -> int:
    return whole(place[:20]) or 0


def _gtid(event: Origin) -> tuple[str, int]:
    found = _GTID.fullmatch(event.gtid) if event.gtid else None
    return (found[1] or found[2], int(found[3])) if found else ("", 0)
