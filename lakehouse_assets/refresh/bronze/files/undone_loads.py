"""Loads that a restore took out. Each keeps its number, so that consumers know it again."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.state.files import Standing
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Entry, Ledger


class Piece(NamedTuple):
    """The first bytes of a file, which one delivery had reached."""

    size: int
    digest: str
    delivery: int


@dataclass(frozen=True)
class UndoneLoads:
    last: int
    """The highest number ever given."""
    loads: dict[str, tuple[Entry, list[Piece]]]
    """By path: its last load, and the earlier ones of a file that grew."""

    @classmethod
    def of(cls, log: Log, standing: Standing) -> Self:
        content, undone = standing.content, standing.undone.content if standing.undone else {}
        stored = content.get("set_aside", {}) | undone.get("set_aside", {})
        loads = {name: _read(name, *load) for name, load in stored.items()}
        found = cls(max(content.get("delivery", 0), undone.get("delivery", 0)), loads)
        if not undone:
            return found
        now, before = (Ledger(log, each.get("ledger", ())).read() for each in (content, undone))
        pieces: dict[int, list[Piece]] = {}
        for it in DeliveryLog(log, undone).deliveries():
            if it.size is not None and it.digest is not None:
                pieces.setdefault(it.first, []).append(Piece(it.size, it.digest, it.delivery))
        for entry in before:
            # Otherwise an earlier restore's load is still being made up for.
            if entry.name not in loads or loads[entry.name][0].delivery <= entry.delivery:
                earlier = [it for it in pieces.get(entry.first, ()) if it.delivery < entry.delivery]
                loads[entry.name] = entry, earlier
        return found.without(now)

    def without(self, loaded: Iterable[Entry]) -> Self:
        latest = {entry.name: entry.delivery for entry in loaded}
        numbers = set(latest.values())
        loads = {
            name: (entry, pieces)
            for name, (entry, pieces) in self.loads.items()
            if entry.delivery > latest.get(name, 0) and entry.delivery not in numbers
        }
        return type(self)(max([self.last, *numbers]), loads)

    @property
    def stored(self) -> Json:
        loads = {
            name: [entry.digest, entry.delivery, entry._asdict(), pieces]
            for name, (entry, pieces) in self.loads.items()
        }
        return {"delivery": self.last, "set_aside": loads}


def _read(
    name: str, digest: str, number: int, entry: Json | None = None, pieces: Iterable[Piece] = ()
) -> tuple[Entry, list[Piece]]:
    found = Entry(**entry) if entry else Entry(name, "", digest, number, number)
    return found, [Piece(*piece) for piece in pieces]
