"""What a retraction will do to the tables below bronze, and whether they all can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.operations.retyping import is_readable_as
from lakehouse_assets.delta.state.consumers import recorded_readers
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery
from lakehouse_assets.refresh.resets.losses import LossError
from lakehouse_assets.refresh.retracting.answers import Answer, Coming
from lakehouse_assets.refresh.retracting.step import RetractionStep
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.steps.erasing import check_not_erasing
from lakehouse_assets.refresh.steps.renames import listed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.retraction.choice import Loaded
from lakehouse_assets.retraction.columns import first_to_miss
from lakehouse_assets.retraction.cuts import Cut, check_changeable


class Plan:
    def __init__(
        self, runner: Runner, datasets: Sequence[Dataset], chosen: dict[Loaded, list[Delivery]]
    ) -> None:
        self._runner, self.cuts = runner, [Cut(*each) for each in chosen.items()]
        self._warnings = defaultdict[str, list[str]](list)
        self.below: list[Dataset] = []
        """The tables that are built, and so may hold something of the files."""
        self.forced: set[str] = set()
        reached = {it.name: it.loaded.table.log for it in self.cuts}
        for dataset in datasets:
            if any(it.name in reached for it in dataset.upstream) and (
                found := runner.snapshot(dataset)
            ):
                self.below.append(dataset)
                reached[dataset.name] = found.log
                if dataset.quarantine:
                    reached[dataset.quarantine] = runner.catalog.named(dataset.quarantine)
        for name, log in reached.items():
            if others := sorted(recorded_readers(log) - reached.keys()):
                self._warnings[name.removesuffix(QUARANTINE)].append(
                    f"{name}: its readers {', '.join(others)} were not passed. Each answers the "
                    "retraction at its next refresh."
                )
        for cut in self.cuts:
            self._keep_what_is_needed(cut)

    def _keep_what_is_needed(self, cut: Cut) -> None:
        table, warnings = cut.loaded.table, self._warnings[cut.name]
        held = table.metadata.schema

        def missing(types: Mapping[str, pl.DataType]) -> str | None:
            left = {k: types.get(k, v) for k, v in held.items() if k not in cut.columns}
            return first_to_miss(self._runner, self.below, table, pl.Schema(left))

        if cut.columns and (needy := missing({})):
            names, cut.columns = listed(cut.columns), ()
            warnings.append(f"{cut.name}: no other file has {names}, which it keeps for {needy}.")
        if not cut.types:
            return
        # A change feed can be read across such a widening, but not back across it.
        was_readable = is_readable_as(cut.types, held)
        logs = (it.name for it in self.below if was_readable and any(it.feed_places.values()))
        if needy := next(logs, None) or missing(cut.types):
            names, cut.types = listed([*cut.types]), {}
            warnings.append(
                f"{cut.name}: no other file needs the wider type of {names}, which it keeps for "
                f"{needy}."
            )

    def forecast(self, *, force: bool, is_shown: bool) -> dict[str, Report]:
        """What each table below will do. Raises if one cannot, and notes those that are forced."""
        cuts, reports = [it for it in self.cuts if it.chosen], {}
        changed = {it.name for it in cuts}
        coming = Coming(
            {it.name: it.numbers for it in cuts},
            changed,
            {it.name: it.columns for it in cuts},
            {it.name for it in cuts if it.types},
        )
        for dataset in self.below:
            with blamed_on(dataset):
                target = self._runner.target(dataset)
                check_not_erasing(target.snapshot)
                moving = [it.name for it in dataset.inputs if it.name in changed]
                report = Report(mode="incremental", reason=f"It follows {', '.join(moving)}.")
                if dataset.kind == "streaming":
                    report = self._of_streaming(target, coming, force=force, is_shown=is_shown)
                elif not moving:
                    report = Report(
                        mode="skip", reason="The retraction changes none of its inputs."
                    )
                if report.mode != "skip":
                    check_changeable(target)
                    changed.update(filter(None, (dataset.name, dataset.quarantine)))
                version = target.snapshot.version if target.snapshot else None
                reports[dataset.name] = replace(report, version=version)
        return reports

    def _of_streaming(
        self, target: Target, coming: Coming, *, force: bool, is_shown: bool
    ) -> Report:
        inputs = [it for it in map(self._runner.snapshot, target.dataset.inputs) if it]
        answer = (
            Answer(target, inputs, coming) if len(inputs) == len(target.dataset.inputs) else None
        )
        if not (answer and answer.cause):
            warnings = tuple(answer.warnings) if answer else ()
            reason = "It logs the changes." if warnings else "It has taken nothing of those files."
            return Report(mode="skip", reason=reason, warnings=warnings)
        if not is_shown and answer.can_recompute(self._runner.catalog):
            return Report(mode="incremental", reason=answer.cause)  # Its refresh chooses the way.
        try:
            way = answer.decide(self._runner.catalog)
        except LossError as error:
            if not force:
                raise
            self.forced.add(target.name)
            cause = str(error).removeprefix(f"{target.name}: ").partition(" To give those")[0]
            return Report(mode="rebuild", reason=f"{cause} It is reset by force.")
        decision = way.decision if isinstance(way, RetractionStep) else way
        return Report(mode=decision.mode, reason=decision.reason)

    def warned(self, reports: dict[str, Report]) -> dict[str, Report]:
        return {
            name: replace(it, warnings=(*it.warnings, *self._warnings[name]))
            for name, it in reports.items()
        }
