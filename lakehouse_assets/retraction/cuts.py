"""What a retraction takes from one bronze table."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from lakehouse_assets.delta.operations.retyping import described
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.delta.transaction.rearranging import sync_iceberg
from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.model.properties import APPEND_ONLY
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery
from lakehouse_assets.refresh.bronze.files.undone_loads import UndoneLoads
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.steps.erasing import check_not_erasing
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.retraction.bronze import count_rows, take_out
from lakehouse_assets.retraction.choice import Loaded
from lakehouse_assets.retraction.columns import brought_by
from lakehouse_assets.retraction.full_loads import events_without

_DELIVERIES_SHOWN = 10


@dataclass(eq=False)
class Cut:
    """What one bronze table loses."""

    loaded: Loaded
    chosen: Sequence[Delivery]
    columns: Sequence[str] = field(init=False, default=())
    types: Mapping[str, pl.DataType] = field(init=False, default_factory=dict)
    """Those that the widened columns go back to."""

    def __post_init__(self) -> None:
        table, self.name = self.loaded.table, self.loaded.table.name
        self.numbers = [it.delivery for it in self.chosen]
        self.counts: dict[int, tuple[int, int]] = {}
        if not self.chosen:
            return
        with blamed_on(self.loaded.target.dataset):
            self._check()
            self.counts = count_rows(table, self.chosen)
            self.columns, self.types = brought_by(self.loaded, self.numbers)

    def _check(self) -> None:
        target = self.loaded.target
        check_changeable(target)
        if UndoneLoads.of(target).loads:
            raise HistoryError(
                f"{self.name}: it was restored, and has yet to load again what that took out. "
                "Refresh it first."
            )
        events_without(self.loaded, self.numbers)
        for it in (it for it in self.chosen if it.delivery <= trimmed(self.loaded.table)):
            raise HistoryError(
                f"{self.name}: keep= has trimmed the rows of {it.name}, so there is no telling "
                "what they gave the tables below. Deliver a file that corrects them."
            )

    @property
    def reason(self) -> str:
        if not self.chosen:
            return "That was retracted before."
        shown = [f"{it.name} (delivery {it.delivery})" for it in self.chosen[:_DELIVERIES_SHOWN]]
        more = f" and {len(self.chosen) - len(shown):,} more" * (len(self.chosen) > len(shown))
        names = ", ".join(f'"{it}"' for it in self.columns)
        columns = f" It loses {names}, which no other file has." * bool(names)
        change = described(self.loaded.table.metadata.schema, self.types)
        types = f" It is rewritten to change {change}." * bool(change)
        return f"It takes back {', '.join(shown)}{more}.{columns}{types}"

    @property
    def report(self) -> Report:
        table, versions = self.loaded.table, defaultdict[str, list[str]](list)
        for it in (it for it in self.chosen if it.first == it.delivery):
            versions[it.name].append(str(it.delivery))
        return Report(
            mode="incremental" if self.chosen else "skip",
            reason=self.reason,
            version=table.version,
            rows=table.rows,
            rows_removed=sum(rows for rows, _ in self.counts.values()),
            warnings=tuple(
                f"{self.name}: {len(numbers):,} files were loaded as {name}, one over the other, "
                f"and all go. To take back only the last, add deliveries=[{numbers[-1]}] "
                f"(--delivery {numbers[-1]})."
                for name, numbers in versions.items()
                if len(numbers) > 1
            ),
        )

    def carry_out(self) -> Report:
        if not self.chosen:
            return self.report
        started = time.perf_counter()
        # The log outlasts an erasure's renaming of files, so it names none.
        reason = f"{len(self.chosen):,} file load(s) were retracted."
        with blamed_on(self.loaded.target.dataset):
            after = take_out(
                self.loaded, self.chosen, self.counts, self.columns, self.types, reason
            )
        seconds, warnings = (
            time.perf_counter() - started,
            (*self.report.warnings, *sync_iceberg(after)),
        )
        return replace(
            self.report, version=after.version, rows=after.rows, seconds=seconds, warnings=warnings
        )


def check_changeable(target: Target) -> None:
    check_not_erasing(target.snapshot)
    if target.snapshot and target.snapshot.metadata.with_properties(
        {} if target.dataset.source else target.properties
    ).is_on(APPEND_ONLY):
        raise DeclarationError(
            f'{target.name}: it is append-only. Declare it with properties={{"{APPEND_ONLY}": '
            '"false"}, refresh, and retract again.'
        )
