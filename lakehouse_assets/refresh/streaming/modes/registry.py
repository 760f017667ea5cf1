"""Which `WriteMode` carries out which declaration."""

from typing import cast

from lakehouse_assets.model.writes import Append, Scd2, Upsert, Write
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.modes.append import Appended
from lakehouse_assets.refresh.streaming.modes.mode import KeyedMode, WriteMode
from lakehouse_assets.refresh.streaming.modes.scd2 import History
from lakehouse_assets.refresh.streaming.modes.upsert import LatestRows

MODES: dict[str, type[WriteMode]] = {
    Append.name: Appended,
    Upsert.name: LatestRows,
    Scd2.name: History,
}


def mode_of(write: Write) -> type[WriteMode]:
    return MODES[write.name]


def mode_for(events: Events) -> KeyedMode:
    return cast("type[KeyedMode]", mode_of(events.write))(events)
