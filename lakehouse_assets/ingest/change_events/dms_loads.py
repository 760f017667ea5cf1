"""Telling a reload of AWS DMS from the rest of a full load, and placing it among the changes."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.change_events.positions import LOWEST

_RELOADS_KEPT = 100


@dataclass
class FullLoad:
    """Of one source table."""

    parts: dict[str, int] = field(default_factory=dict)
    """The delivery that last began each part."""
    reloads: list[tuple[int, str]] = field(default_factory=list)
    """The first delivery and the position of each."""

    def begin(self, part: str, delivery: int, coming: Collection[str], last_change: str) -> None:
        """A part that comes again begins a reload. `coming` are the parts that wait, with it."""
        start = self.reloads[-1][0] if self.reloads else 0
        current = {name for name, number in self.parts.items() if number >= start}
        # A restore has the same deliveries made again.
        if part in current and self.parts[part] < delivery:
            # A part with the same bytes is no delivery, and a reload would lose its rows.
            if missing := sorted(current - {*coming}):
                raise DataError(
                    "it was written again, so DMS has reloaded the table, but "
                    f"LOAD{missing[0][-8:]} has not changed. So it is unknown which rows the "
                    "source still has. If the reload is under way, refresh once it has finished. "
                    "If not, move the files from before it away, give this dataset another name, "
                    "and reset the tables that accumulate from it."
                )
            place = f"{last_change}:{'9' * 20}:{delivery:020}"
            self.reloads = [*self.reloads, (delivery, place)][-_RELOADS_KEPT:]
        self.parts[part] = max(self.parts.get(part, 0), delivery)

    def load_of(self, delivery: int) -> tuple[int, str]:
        """The first delivery and the position of a delivery's load. The first load begins at 0."""
        return next((it for it in reversed(self.reloads) if it[0] <= delivery), (0, LOWEST))
