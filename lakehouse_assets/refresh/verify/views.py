"""Comparing a stored view with a recomputation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.ivm.algebra.multisets import Change
from lakehouse_assets.ivm.algebra.rounding import exact_columns
from lakehouse_assets.refresh.steps.slices import Slice, cut, passed_on, size_of
from lakehouse_assets.refresh.verify import on_spark
from lakehouse_assets.refresh.verify.comparison import (
    Verdict,
    failed,
    other_columns,
    sliced_difference,
    unsteady_columns,
    unsteady_note,
)
from lakehouse_assets.refresh.view.step import ViewStep
from lakehouse_assets.spark.cluster import Cluster


@dataclass(frozen=True)
class ViewCheck:
    """Compares a view's table, or its quarantine table, with what the step would build."""

    stored: Snapshot
    step: ViewStep
    renewed: Callable[[], ViewStep]
    """Makes the step again, from another call of the function."""
    part: Callable[[pl.LazyFrame], pl.LazyFrame]
    """Filters the view's flagged rows to those that this table should hold."""
    is_edited: bool
    """Another writer has changed it, so no other cause excuses a difference."""

    def verdict(self, turn: int | None, cluster: Cluster | None) -> Verdict:
        """`cluster` is set for a view that is rebuilt on Spark."""
        chosen = Slice() if turn is None else self._slice(turn)
        found = other_columns(self.stored, self.part(self.step.plain_rows()).collect_schema())
        if found is None and cluster and self.step.plan and not chosen.columns & set(self._passed):
            chosen = Slice()
            found = on_spark.verdict(cluster, self.stored, self.step, self.part)
        sentence, rows = found or self._compared(chosen)
        decision = self.step.decision
        # Its inputs are pinned where it left them, so any work to do has another cause.
        if rows is not None and decision.mode != "skip" and not self.is_edited:
            return f"It was not compared, since it is due to be rebuilt. {decision.reason}", None
        return chosen.named(sentence), rows

    @property
    def _passed(self) -> dict[str, int]:
        """The columns that can be sliced at the source, and the number of that input."""
        exact = exact_columns(self.stored.metadata.schema)
        origins = passed_on(self.step.plan.root if self.step.plan else None)
        return {name: number for name, (number, _) in origins.items() if name in exact}

    def _slice(self, turn: int) -> Slice:
        stored, passed = self.stored, self._passed
        read = sum(size_of(self.step.inputs[n].snapshot) for n in set(passed.values()))
        by = list(passed) or exact_columns(stored.metadata.schema)
        return cut(stored, by if (stored.rows or 0) > 1 else (), size_of(stored) + read, turn)[0]

    def _compared(self, chosen: Slice) -> Verdict:
        schema, stored = self.stored.metadata.schema, chosen.of(scan(self.stored))
        height = stored.select(pl.len()).collect().item()

        def recomputed(flagged: pl.LazyFrame) -> pl.LazyFrame:
            return chosen.fitted(self.stored.name, self.part(flagged), schema)

        def against(rows: pl.LazyFrame, other: pl.LazyFrame, but: Sequence[str] = ()) -> Change:
            return sliced_difference(rows.drop(but), other.drop(but))

        expected, note, aside = recomputed(self.step.plain_rows()), "", ""
        change = against(expected, stored)
        if not change.is_empty and (note := self._settling_note()):
            expected = recomputed(self.step.settled_rows()[0])
            change = against(expected, stored)
        if not change.is_empty:
            again = self.renewed().settled_rows()[0] if note else self.step.plain_rows()
            unsteady = list(unsteady_columns(against(expected, recomputed(again))))
            if len(unsteady) == len(schema) and not self.is_edited:
                return "It was not compared, since its function gives other rows each time.", None
            if 0 < len(unsteady) < len(schema):
                change = against(expected, stored, unsteady)
                aside = unsteady_note(unsteady)
        if change.is_empty:
            return f"Its {height:,} row(s) equal a recomputation{note}.{aside}", None
        return failed(change)

    def _settling_note(self) -> str:
        """Words for how refreshes settle ties or floats, where Polars leaves the result open."""
        plan = self.step.plan
        if plan and plan.breaks_ties:
            return " that breaks ties by the other columns; Polars alone broke them otherwise"
        if plan and plan.settles_floats:
            return " that rounds floats as every refresh does; Polars alone rounded otherwise"
        return ""
