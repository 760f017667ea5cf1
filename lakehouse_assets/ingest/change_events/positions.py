"""`_position`: an event's place in its source's log, as text that sorts in the log's order."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

POSITION_FORM = (
    r"^(?:e[0-9]{8}:)?(?:[0-9]{20}|[0-9a-fA-F]{8}:[0-9a-fA-F:]{13,})(?::[0-9a-fA-F:]+)?$"
)

_SEQUENCE = re.compile(r'\[(?:null|"([0-9]{1,20})"), ?"([0-9]{1,20})"\]')
_CHANGES_A_SECOND = 10**9


class Origin(NamedTuple):
    """What an event says of where and when it arose. Times are milliseconds, or 0 if not given."""

    place: str
    """As `position` gives it."""
    connector: str
    is_snapshot: bool
    is_incremental: bool
    time: int
    """By the database's clock."""
    sent: int
    """By the connector's clock."""
    binlog: str | None
    """The name of MySQL's files, without their number."""
    server: int
    gtid: str | None
    previous_commit: int | None
    """PostgreSQL's."""
    commit: int | None
    """Oracle's."""
    is_commit_order: bool
    """Whether `place` follows the order of commits, and not that of writes."""
    table: str | None


def position(origin: Mapping[str, Any]) -> str | None:
    """Build the position from the event's `source`. Tables store this form, so it is fixed."""
    if origin.get("pos") is not None:  # MySQL, MariaDB
        parts = [str(origin.get("file")).rpartition(".")[2], origin["pos"], origin.get("row")]
    elif origin.get("commit_lsn") is not None:  # SQL Server, Db2
        parts = [origin["commit_lsn"], origin.get("change_lsn"), origin.get("event_serial_no")]
    elif origin.get("ord") is not None:  # MongoDB, whose snapshots have negative numbers
        seconds = (whole(origin.get("ts_ms")) or 0) // 1000 or whole(origin.get("sec")) or 0
        parts = [str(seconds * _CHANGES_A_SECOND + (whole(origin["ord"]) or 0))]
    else:  # PostgreSQL, whose incremental snapshots have only `sequence`; Oracle
        parts = [origin.get("lsn") or origin.get("scn") or sequence(origin.get("sequence"))[1]]
    if parts.count(None) == len(parts):
        return None
    return ":".join([str(part or "").removesuffix(".0").zfill(20) for part in parts])


def in_epoch(epoch: int, place: str) -> str:
    """Prefix the epoch, which grows when the log restarts. The `e` sorts after every digit."""
    return f"e{epoch:08}:{place}" if epoch else place


def sequence(text: Any) -> tuple[int | None, int | None]:
    """Give PostgreSQL's LSNs of the commit before an event, and of the event."""
    found = _SEQUENCE.fullmatch(text) if isinstance(text, str) else None
    return (whole(found[1]), whole(found[2])) if found else (None, None)


def whole(text: Any) -> int | None:
    digits = text.removesuffix(".0") if isinstance(text, str) else ""
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 20 else None
