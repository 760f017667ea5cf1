"""Forgetting retracted parts of DMS's full loads, or one that comes again would be a reload."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.retraction.choice import Loaded
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.events import EventPositions, FullLoad


def events_without(loaded: Loaded, numbers: Collection[int]) -> EventPositions | None:
    """Raises if a reload would keep some parts, and lose the first, which has its truncate."""
    events = (BronzeState.of(loaded.target.standing.content) or BronzeState()).events
    if events is None or not events.full_loads:
        return events
    deliveries = loaded.log.deliveries()
    names = {it.delivery: it.name for it in deliveries}
    begun = {it.name: it.first for it in deliveries if it.delivery not in numbers}

    def without(load: FullLoad) -> FullLoad:
        parts = {k: begun.get(names[at]) if at in numbers else at for k, at in load.parts.items()}
        starts = [first for first, _ in load.reloads]
        for first, end in zip(starts, [*starts[1:], None], strict=False):
            own = (at for at in parts.values() if at and at > first and (end is None or at < end))
            if first in numbers and (rest := [names[at] for at in own]):
                raise DeclarationError(
                    f"{loaded.table.name}: {names[first]} began a reload, which goes on in "
                    f"{', '.join(rest)}. Retract them together, with their deliveries."
                )
        return FullLoad(
            parts={name: at for name, at in parts.items() if at},
            reloads=tuple(it for it in load.reloads if it[0] not in numbers),
        )

    return replace(events, full_loads={k: without(it) for k, it in events.full_loads.items()})
