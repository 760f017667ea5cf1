"""Keeping MySQL's and MariaDB's events in order when binlog positions start again.

An epoch is a stretch in which positions grow. A position that goes back is an event that comes
late or again, unless its GTID, its server or its time shows that it is new.
"""

import re
from itertools import pairwise
from typing import Literal

from msgspec.structs import replace

from lakehouse_assets.ingest.change_events.positions import Origin, in_epoch, whole
from lakehouse_assets.state.events import Epoch

# An event has the time at which its statement began, so times go back within one binlog too.
_MOMENT, _HOUR = 10_000, 3_600_000
_GTID = re.compile(r"(?:(.+):|([0-9]+)-[0-9]+-)([0-9]{1,20})")

Verdict = Literal["same", "new", "unknown"]


def place_in_binlog(epochs: list[Epoch], event: Origin) -> str | None:
    """Give the event's position, or None if nothing shows where it belongs. Updates `epochs`."""
    for number, (epoch, following) in enumerate(pairwise(epochs)):
        is_in_time = event.time <= epoch.latest or event.time < following.earliest
        if is_in_time and _knows(epoch, event) and _verdict(epoch, event) == "same":
            epochs[number] = _with_event(epoch, event)
            return in_epoch(number, event.place)
    verdict = _verdict(epochs[-1], event) if epochs else "new"
    if verdict == "unknown" or (len(epochs) > 1 and event.time < epochs[-1].earliest - _HOUR * 24):
        return None
    if verdict == "new":
        at, time = event.place, event.time
        epochs.append(Epoch(low=at, high=at, earliest=time, latest=time, high_sent=event.sent))
    epochs[-1] = _with_event(epochs[-1], event)
    return in_epoch(len(epochs) - 1, event.place)


def _with_event(epoch: Epoch, event: Origin) -> Epoch:
    """This runs for each event, so the usual one, the next in the log, takes one `replace`."""
    place, time = event.place, event.time
    if place < epoch.low or time < epoch.earliest:
        epoch = replace(epoch, low=min(epoch.low, place), earliest=min(epoch.earliest, time))
    if event.binlog is not None and event.binlog not in epoch.binlogs:
        epoch = replace(epoch, binlogs=(*epoch.binlogs, event.binlog))
    if event.server and event.server not in epoch.servers:
        epoch = replace(epoch, servers=(*epoch.servers, event.server))
    gtids, latest = epoch.gtids, max(epoch.latest, time)
    if event.gtid:
        domain, number = _gtid(event)
        if number > gtids.get(domain, -1):
            gtids = {**gtids, domain: number}
    if place < epoch.high:
        return replace(epoch, latest=latest, gtids=gtids)
    sent = event.sent if place > epoch.high else epoch.high_sent
    return replace(
        epoch, high=place, high_sent=sent, last_server=event.server, latest=latest, gtids=gtids
    )


def _knows(epoch: Epoch, event: Origin) -> bool:
    """Whether the epoch has seen the event's binlog and server. Snapshot rows name no server."""
    has_server = not event.server or not epoch.servers or event.server in epoch.servers
    return has_server and event.binlog in epoch.binlogs


def _verdict(epoch: Epoch, event: Origin) -> Verdict:
    if event.place < epoch.high:
        domain, number = _gtid(event)
        if number > epoch.gtids.get(domain, number):
            return "new"
    verdict = _of_known(epoch, event) if _knows(epoch, event) else _of_stranger(epoch, event)
    return "same" if verdict == "unknown" and _was_sent_in_order(epoch, event) else verdict


def _was_sent_in_order(epoch: Epoch, event: Origin) -> bool:
    """Whether the connector's clock agrees with the position, whatever the database's says."""
    if not epoch.high_sent or event.binlog not in epoch.binlogs:
        return False
    if event.place > epoch.high:
        return event.sent > epoch.high_sent
    return _knows(epoch, event) and 0 < event.sent < epoch.high_sent


def _of_known(epoch: Epoch, event: Origin) -> Verdict:
    if event.place >= epoch.high:
        # Far ahead, yet sent before all that has come: from a log that came before.
        is_older = event.sent < epoch.earliest - _MOMENT and _files_back(epoch, event) < -1
        return "unknown" if is_older else "same"
    wait, back = event.time - epoch.latest, _files_back(epoch, event)
    if wait <= 0:
        # Only RESET MASTER, which goes back to the first file, takes less than a second.
        is_first = _file(event.place) == 1 and event.place < epoch.low
        is_sudden = event.time and wait == 0 and back > 1 and is_first
        return "unknown" if is_sudden else "same"
    has_moved = event.server and epoch.last_server not in (0, event.server)
    if has_moved or back > 1 or wait > _HOUR:
        return "new"
    # RESET MASTER goes back to the first file.
    return "same" if wait <= _MOMENT or (back == 0 and _file(event.place) > 1) else "unknown"


def _of_stranger(epoch: Epoch, event: Origin) -> Verdict:
    if event.time >= epoch.latest:
        return "new" if event.place < epoch.high else "same"
    # A replica's binlog has the events of several servers, some of which lag.
    follows = event.place > epoch.high and _files_back(epoch, event) >= -1
    precedes = event.place < epoch.low and event.time < epoch.earliest - _HOUR
    return "same" if (follows and event.time >= epoch.earliest) or precedes else "unknown"


def _files_back(epoch: Epoch, event: Origin) -> int:
    return _file(epoch.high) - _file(event.place)


def _file(place: str) -> int:
    return whole(place[:20]) or 0


def _gtid(event: Origin) -> tuple[str, int]:
    found = _GTID.fullmatch(event.gtid) if event.gtid else None
    return (found[1] or found[2], int(found[3])) if found else ("", 0)
