"""Whether the day has turned for a view that uses it, and whether a change rule can follow that."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from lakehouse_assets.ivm.algebra.nodes import Node, RowWise, Turn
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.ivm.query import Query


@dataclass(frozen=True, eq=False)
class Days:
    calendar: Calendar
    stored: Mapping[str, date]
    plan: ViewPlan | None

    @cached_property
    def before(self) -> dict[str, date]:
        """The stored day of each zone in which it is another now."""
        return {zone: day for zone, day in self.stored.items() if day != self.calendar.day(zone)}

    @property
    def turn(self) -> str | None:
        """What has happened, in words."""
        spans = (
            f"from {day} to {self.calendar.day(zone)} in {zone}"
            for zone, day in self.before.items()
        )
        return f"the turn of the day {' and '.join(spans)}" if self.before else None

    @cached_property
    def turns(self) -> dict[Node, Turn]:
        """Each row-wise step that the turn affects, as it was before."""
        needed = self.plan.needed if self.plan else {}
        steps = (node for node in self._affected if isinstance(node, RowWise))
        turns = {node: node.turn and node.turn(self.before, needed[node]) for node in steps}
        return {node: turn for node, turn in turns.items() if turn}

    def used(self, zones: Iterable[str]) -> dict[str, date]:
        """The days to store: in these zones, and in those that the function asked for as it ran."""
        return {zone: self.calendar.day(zone) for zone in sorted({*zones, *self.calendar.asked})}

    def obstacle(self, fingerprint: str, read: Callable[[Calendar], Query]) -> str | None:
        """Why the turn needs a rebuild."""
        if not self.before:
            return None
        for node in self._affected:
            if not (isinstance(node, RowWise) and node.turn):
                return (
                    f"its {node.label} uses the day; compute what depends on the day in a filter "
                    "or with_columns of its own"
                )
        if read(Calendar(self.before)).fingerprint != fingerprint:
            return "it takes the day's value while it builds its plan; keep that an expression"
        return None

    @property
    def _affected(self) -> list[Node]:
        nodes = self.plan.nodes if self.plan else []
        return [node for node in nodes if not node.zones.isdisjoint(self.before)]
