"""Making a table's step, which decides what a refresh would do and writes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset, Strategy
from lakehouse_assets.refresh.columns.renamed_headers import check_headers
from lakehouse_assets.refresh.expectations.table_rules import CheckedStep
from lakehouse_assets.refresh.resets.losses import guarded
from lakehouse_assets.refresh.resets.trimmed import check_untrimmed
from lakehouse_assets.refresh.retracting.answers import Answer
from lakehouse_assets.refresh.retracting.step import RetractionStep
from lakehouse_assets.refresh.sinks.step import SinkStep
from lakehouse_assets.refresh.steps.step import Step
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.step import Erased, StreamingStep
from lakehouse_assets.refresh.view.step import ViewStep
from lakehouse_assets.spark.cluster import Cluster


@dataclass(frozen=True)
class StepMaker:
    """Where the tables lie, and what the refresh was asked for."""

    catalog: Catalog
    landing: str
    cluster: Cluster
    snapshot: Callable[[Dataset], Snapshot | None]
    pinned: Callable[[Dataset, Sequence[Dataset]], list[Snapshot]]
    """Opens other tables for a dataset, and raises if one has not been built."""
    strategy: Strategy | None
    reset: bool
    force: bool
    erased: Erased | None

    def step(self, target: Target, inputs: Sequence[Snapshot]) -> Step:
        reset, force, erased = self.reset, self.force, self.erased
        if not ((reset and force) or (target.dataset.sink and target.is_on_branch)):
            check_untrimmed(target, inputs)
        if target.dataset.sink:
            return SinkStep(target, inputs[0], reset=reset, force=force)

        make = partial(self._unchecked, inputs=inputs)
        dataset = target.dataset
        if dataset.source or not (
            dataset.table_rules or target.standing_or_blank.content.table_rules
        ):
            return make(target)
        referenced = () if erased else dataset.referenced
        read = dict(zip(dataset.inputs, inputs, strict=True))
        unread = [it for it in referenced if it not in read]
        read |= zip(unread, self.pinned(dataset, unread), strict=True)
        parents = {it.name: read[it] for it in referenced}
        return CheckedStep(target, make, parents, reset=reset, is_erasing=bool(erased))

    def _unchecked(self, target: Target, inputs: Sequence[Snapshot]) -> Step:
        """The step without its rules across rows."""
        dataset, reset = target.dataset, self.reset
        step: Step
        if dataset.source:
            if reset:
                raise DeclarationError(f"{dataset.name}: a bronze table cannot be reset.")
            return cast("Step", dataset.source.step(target, self.landing, self.catalog.options))
        check_headers(dataset, inputs)
        if dataset.kind == "view":
            step = ViewStep(
                target, inputs, self.strategy or dataset.strategy, reset=reset, cluster=self.cluster
            )
        else:
            answer = None if reset else Answer(target, inputs)
            way = answer.decide(self.catalog) if answer and answer.cause else None
            if isinstance(way, RetractionStep):
                return way
            start = "It was reset." if reset else way.reason if way else None
            step = StreamingStep(
                target, inputs, self.snapshot, start=start, erased=self.erased, cluster=self.cluster
            )
            step.warnings += answer.warnings if answer else []
        if reset or dataset.kind == "view":
            step.decision = guarded(
                step.decision, target, inputs, self.catalog, reset=reset, force=self.force
            )
        return step
