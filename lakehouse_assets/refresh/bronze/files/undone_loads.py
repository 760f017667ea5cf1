"""Loads that a restore took out. Each keeps its number, so that consumers know it again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.bronze.files.ledger import Ledger
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.sources import FilesCursor, LedgerEntry, Piece, UndoneLoad


@dataclass(frozen=True)
class UndoneLoads:
    last: int
    """The highest delivery number ever given."""
    loads: Mapping[str, UndoneLoad]
    """By path."""

    @classmethod
    def of(cls, target: Target) -> Self:
        log, standing = target.log, target.standing
        state = BronzeState.of(standing.content) or BronzeState()
        cursor = state.cursor_as(FilesCursor)
        if not (undone := standing.undone and BronzeState.of(standing.undone.content)):
            return cls(state.last_delivery, cursor.undone)
        later = undone.cursor_as(FilesCursor)
        loads = {**cursor.undone, **later.undone}
        pieces: dict[int, list[Piece]] = {}
        for it in DeliveryLog(log, later).deliveries():
            if it.size is not None and it.digest is not None:
                piece = Piece(size=it.size, digest=it.digest, delivery=it.delivery)
                pieces.setdefault(it.first, []).append(piece)
        for entry in Ledger(log, later.ledger).read():
            # Otherwise an earlier restore's load is still being made up for.
            if entry.name not in loads or loads[entry.name].entry.delivery <= entry.delivery:
                earlier = (it for it in pieces.get(entry.first, ()) if it.delivery < entry.delivery)
                loads[entry.name] = UndoneLoad(entry=entry, pieces=tuple(earlier))
        found = cls(max(state.last_delivery, undone.last_delivery), loads)
        return found.without(Ledger(log, cursor.ledger).read())

    def without(self, loaded: Iterable[LedgerEntry]) -> Self:
        latest = {entry.name: entry.delivery for entry in loaded}
        numbers = set(latest.values())
        loads = {
            name: it
            for name, it in self.loads.items()
            if it.entry.delivery > latest.get(name, 0) and it.entry.delivery not in numbers
        }
        return type(self)(max([self.last, *numbers]), loads)
