"""Telling a reload of AWS DMS from the rest of a full load, and placing it among the changes."""

from collections.abc import Collection

from lakehouse_assets.errors import DataError
from lakehouse_assets.state.events import LOWEST, FullLoad

_RELOADS_KEPT = 100


def with_part(
    load: FullLoad, part: str, delivery: int, coming: Collection[str], last_change: str
) -> FullLoad:
    """A part that comes again begins a reload. `coming` are the parts that wait, with it."""
    reloads = load.reloads
    start = reloads[-1][0] if reloads else 0
    current = {name for name, number in load.parts.items() if number >= start}
    # A restore has the same deliveries made again.
    if part in current and load.parts[part] < delivery:
        # A part with the same bytes is no delivery, and a reload would lose its rows.
        if missing := sorted(current - {*coming}):
            raise DataError(
                "it was written again, so DMS has reloaded the table, but "
                f"LOAD{missing[0][-8:]} has not changed. So it is unknown which rows the "
                "source still has. If the reload is under way, refresh once it has finished. "
                "If not, move the files from before it away, give this dataset another name, "
                "and reset the streaming tables that read it."
            )
        place = f"{last_change}:{'9' * 20}:{delivery:020}"
        reloads = (*reloads, (delivery, place))[-_RELOADS_KEPT:]
    parts = {**load.parts, part: max(load.parts.get(part, 0), delivery)}
    return FullLoad(parts=parts, reloads=reloads)


def load_of(load: FullLoad, delivery: int) -> tuple[int, str]:
    """The first delivery and the position of a delivery's load. The first load begins at 0."""
    return next((it for it in reversed(load.reloads) if it[0] <= delivery), (0, LOWEST))
