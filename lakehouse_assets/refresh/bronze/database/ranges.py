"""Ranges of a cursor's values: merging them, and settling those that can gain no row. No I/O."""

from collections.abc import Sequence

from msgspec.structs import replace

from lakehouse_assets.state.polling import CursorRange, DatabaseCursor, Mark

RANGE_ROWS = 50_000
"""About how many rows a range has, and the fewest that are left unsettled."""


def merged(low: CursorRange, high: CursorRange) -> CursorRange:
    return CursorRange(
        high=high.high,
        rows=low.rows + high.rows,
        checksum=str(int(low.checksum) + int(high.checksum)),
        digests=(*low.digests, *high.digests),
        is_settled=low.is_settled and high.is_settled,
    )


def coalesced(ranges: Sequence[CursorRange]) -> tuple[CursorRange, ...]:
    """Without empty ranges, and with small neighbours merged. The last always stays."""
    kept: list[CursorRange] = []
    for each in (it for it in ranges[:-1] if it.rows):
        is_small = kept and kept[-1].rows + each.rows <= RANGE_ROWS
        kept.append(merged(kept.pop(), each) if is_small else each)
    return (*kept, ranges[-1] if ranges[-1].rows else CursorRange())


def without_values(cursor: DatabaseCursor) -> DatabaseCursor:
    """For an erasure: one range with no bound. The digests stay, or the rows would come again."""
    whole = CursorRange()
    for each in cursor.ranges:
        whole = merged(whole, each)
    return replace(cursor, ranges=(whole,), mark=None)


def passed(stored: Mark | None, now: Mark) -> tuple[str | None, Mark]:
    """The cursor below which all has committed, if any, and the mark to wait for next."""
    if not now.busy:
        return now.value, now
    if stored is None:
        return None, now
    if waiting := tuple(it for it in stored.busy if it in now.busy):
        return None, replace(stored, busy=waiting)
    return stored.value, now


def settled(
    ranges: Sequence[CursorRange], now: Mark | None, limit: str | None = None
) -> tuple[CursorRange, ...]:
    """Settle the ranges below `limit`, which must have been checked after it was passed.

    One is opened again if the sequence has gone back to it, or the rows above it have left.
    """
    found, above = [], 0
    for each in reversed(ranges):
        is_final = each.is_settled or _is_below(each.high, limit)
        is_behind = now is None or _is_below(each.high, now.value)
        found.append(replace(each, is_settled=is_final and is_behind and above >= RANGE_ROWS))
        above += each.rows
    return tuple(reversed(found))


def _is_below(bound: str | None, limit: str | None) -> bool:
    """Both are whole numbers, or times in UTC that sort as text."""
    if bound is None or limit is None:
        return False
    are_whole = all(it.removeprefix("-").isdigit() for it in (bound, limit))
    return int(bound) < int(limit) if are_whole else ":" in limit and bound < limit
