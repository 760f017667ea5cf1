"""Which `WriteMode` carries out which declaration."""

from lakehouse_assets.model.writes import Append, Scd2, Upsert, Write
from lakehouse_assets.refresh.streaming.events.events import Events
from lakehouse_assets.refresh.streaming.modes.append import Appended
from lakehouse_assets.refresh.streaming.modes.mode import KeyedMode, WriteMode
from lakehouse_assets.refresh.streaming.modes.scd2 import History
from lakehouse_assets.refresh.streaming.modes.upsert import LatestRows

_KEYED: dict[str, type[KeyedMode]] = {Upsert.name: LatestRows, Scd2.name: History}
_MODES: dict[str, type[WriteMode]] = {Append.name: Appended, **_KEYED}


def mode_of(write: Write) -> type[WriteMode]:
    return _MODES[write.name]


def mode_for(events: Events) -> KeyedMode:
    return _KEYED[events.write.name](events)
