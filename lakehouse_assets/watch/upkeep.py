"""Maintaining watched tables, as Dagster's health sensor and nightly schedules would."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from threading import Event
from time import monotonic

from lakehouse_assets.delta.failures import explained, summary
from lakehouse_assets.delta.log.snapshot import find_snapshot
from lakehouse_assets.maintenance.health import URGENT, diagnose
from lakehouse_assets.maintenance.report import Maintenance
from lakehouse_assets.maintenance.runs import maintain
from lakehouse_assets.maintenance.tables import OwnTable

_ROUTINE_SECONDS = 24 * 3600.0


class Upkeep:
    def __init__(self, tables: Sequence[OwnTable]) -> None:
        self._tables = tables
        self.changed = {it.owner.name for it in tables}
        """The tables that may have decayed since they were examined. Other threads add to it."""
        self._failing: set[str] = set()
        self._routine_at = monotonic() + _ROUTINE_SECONDS

    def turn(self, stopping: Event) -> Iterator[tuple[str, Maintenance]]:
        """Compact the tables that cannot wait. Once a day, maintain and vacuum all."""
        changed = {self.changed.pop() for _ in range(len(self.changed))}
        if is_routine := monotonic() >= self._routine_at:
            self._routine_at = monotonic() + _ROUTINE_SECONDS
        for table in self._tables:
            if stopping.is_set():
                return
            if is_routine or (table.owner.name in changed and _is_urgent(table)):
                report = _maintained(table, delete=is_routine)
                if table.name not in self._failing if report.failed else report.actions:
                    yield table.name, report
                (self._failing.add if report.failed else self._failing.discard)(table.name)


def _maintained(table: OwnTable, *, delete: bool) -> Maintenance:
    try:
        return maintain(table, delete=delete)
    except Exception as error:  # Whatever is wrong with one table, the watch goes on.
        return Maintenance(failed=True, reason=f"{table.name}: {summary(error)}")


def _is_urgent(table: OwnTable) -> bool:
    with suppress(Exception), explained(table.name):  # Its refresh says why.
        snapshot = find_snapshot(table.log)
        return bool(snapshot and diagnose(snapshot, URGENT).findings)
    return False
