"""Deciding whether a step that changed nothing may end without a materialisation.

A materialisation sets off every `eager()` asset below it. Without one, Dagster skips all that lies
below it in the run, also what has news from another parent. So a step stays silent only if Dagster
knows its table as it is, and none of those steps has anything to do. In doubt it materialises.

What arrives after this look is left to the next run, which finds the skipped table behind.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache

import dagster as dg

from lakehouse_assets.assets.records import Records
from lakehouse_assets.assets.served import runner_of, tables_in
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.expectations.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.asset_metadata import best_effort, data_version, table_metadata
from lakehouse_assets.resources.binding import Binding
from lakehouse_assets.schedules.health import HEALTH, evaluation, health_result
from lakehouse_assets.schedules.history import asset_key, check_history
from lakehouse_assets.schedules.jobs.verifying import VERIFY
from lakehouse_assets.schedules.pending import pending_works

PASSED_OVER = "Nothing has changed."

_AUTOMATED_TAG = "dagster/from_automation_condition"
_BACKFILL_TAG = "dagster/backfill"

Keys = set[dg.AssetKey]
Evaluations = list[dg.AssetCheckEvaluation]


def pass_over(
    context: dg.AssetExecutionContext, tables: Sequence[Snapshot | None]
) -> Evaluations | None:
    """`tables` are the step's own. None if it must materialise them.

    Otherwise this reports for the steps that will be skipped, and gives their checks' results.
    """
    # A backfill starts the runs of an asset's children only when it has been materialised.
    if not any(tables) or _BACKFILL_TAG in context.run.tags:
        return None
    with best_effort(), ExitStack() as stack:
        runners = cache(lambda binding: stack.enter_context(runner_of(context, binding)))
        return _Run(context, runners).passes_over(list(filter(None, tables)))
    return None


class _Run:
    """The assets and checks of a step's run."""

    def __init__(
        self, context: dg.AssetExecutionContext, runners: Callable[[Binding], Runner]
    ) -> None:
        self._context, self._runners = context, runners
        # No public name shows a step the other assets of its run. Should this one go, steps
        # materialise as they do in doubt.
        self._graph = context.job_def.asset_layer.asset_graph
        self._selected = set(self._graph.executable_asset_keys)
        self._records = Records(context.instance)
        self._built = {asset_key(name): it for name, it in tables_in(context).items()}
        self._snapshots: dict[dg.AssetKey, Snapshot] = {}

    def passes_over(self, own: Sequence[Snapshot]) -> Evaluations | None:
        keys = {asset_key(it.name) for it in own}
        if not all(self._is_known(asset_key(it.name), it) for it in own):
            return None
        below = self._reach(keys, self._children) - keys
        beside = self._reach(below, self._parents) - self._reach(keys, self._parents) - below
        silent = {key for key in beside if not self._parents(key) and self._was_passed_over(key)}
        skipped = below - self._reach(silent, self._children)
        others = beside & self._reach(skipped, self._parents)
        # Upstream first, so that a commit made meanwhile is seen at one end or the other.
        order = [key for key in self._graph.toposorted_asset_keys if key in others | skipped]
        if not all(self._is_idle(key, is_below=key in skipped) for key in order):
            return None
        quiet = keys | skipped
        checks = [
            key
            for key in self._graph.asset_check_keys - self._context.selected_asset_check_keys
            if key.name != VERIFY and self._awaited_by(key) & quiet
        ]
        if any(self._is_due(key, quiet) for key in checks):
            return None
        return list(self._report(skipped, checks))

    def _is_known(self, key: dg.AssetKey, table: Snapshot | None) -> bool:
        spec = self._graph.get(key).assets_def.get_asset_spec(key)
        if table is None:
            return self._records.is_current(spec, None) and self._records.has_followed(spec)
        return self._records.is_current(spec, data_version(table))

    def _is_idle(self, key: dg.AssetKey, *, is_below: bool) -> bool:
        """Whether the asset's step has nothing to do, or nothing more if it is not below ours."""
        if not is_below and self._records.run_of(key) == self._context.run.run_id:
            return True
        if (built := self._built.get(key)) is None:
            # The user's own steps run as asked, unless only a parent's being in the run asked.
            node = self._graph.get(key)
            is_eager = node.automation_condition == dg.AutomationCondition.eager()
            is_woken = is_below and is_eager and _AUTOMATED_TAG in self._context.run.tags
            return is_woken and not node.is_partitioned and self._is_known(key, None)
        runner, dataset = self._runners(built.resources.binding), built.dataset
        is_main = key == asset_key(dataset.name)
        if is_main and (self._is_configured(built.asset.op.name) or not _is_done(runner, dataset)):
            return False
        if (table := runner.snapshot(dataset if is_main else quarantine_of(dataset))) is None:
            return True  # It still awaits its first files or inputs.
        self._snapshots[key] = table
        return self._is_known(key, table)

    def _is_configured(self, step: str) -> bool:
        """Whether the run may ask the step for a rebuild or a reset."""
        job = self._context.job_def
        if job.config_mapping and job.run_config is None:
            return True
        for config in filter(None, (self._context.run.run_config, job.run_config)):
            options = ((config.get("ops") or {}).get(step) or {}).get("config") or {}
            if any(options.values()):
                return True
        return False

    def _was_passed_over(self, key: dg.AssetKey) -> bool:
        """Whether it was silent in this run. What lies below it needs no second look."""
        for record in self._context.instance.fetch_observations(key, limit=1).records:
            seen = record.asset_observation
            if seen and seen.description == PASSED_OVER:
                return bool(record.run_id == self._context.run.run_id)
        return False

    def _awaited_by(self, check: dg.AssetCheckKey) -> Keys:
        """The assets in the run without whose outputs the check's step is skipped."""
        specs = list(self._graph.assets_def_for_key(check).check_specs)
        further = (dep.asset_key for it in specs for dep in it.additional_deps)
        return self._selected & {*(it.asset_key for it in specs), *further}

    def _is_due(self, check: dg.AssetCheckKey, quiet: Keys) -> bool:
        """Whether a check of the user's has yet to pass on its assets as the run leaves them."""
        if self._is_ours(check):
            return False
        _, last, at = check_history(self._context.instance, check)
        if not (last and last.passed and self._awaited_by(check) <= quiet):
            return True
        return at < max(map(self._records.time, {check.asset_key, *self._awaited_by(check)}))

    def _is_ours(self, check: dg.AssetCheckKey) -> bool:
        built = self._built.get(check.asset_key)
        return built is not None and check in built.asset.check_keys

    def _report(
        self, skipped: Collection[dg.AssetKey], checks: Iterable[dg.AssetCheckKey]
    ) -> Iterator[dg.AssetCheckEvaluation]:
        """Dagster shows a skipped check in place of its last result, and conditions wait for it."""
        instance = self._context.instance
        for key in sorted(self._snapshots.keys() & skipped):
            built, lineage = self._built[key], None
            if key == asset_key(built.dataset.name):
                with best_effort():
                    lineage = self._runners(built.resources.binding).lineage(built.dataset)
            metadata = table_metadata(self._snapshots[key], lineage, preview=False)
            metadata |= {"mode": "skip", "reason": "Its inputs have not changed."}
            self._context.log_event(dg.AssetObservation(key, PASSED_OVER, metadata))
        for check in checks:
            if check.name == HEALTH and (table := self._snapshots.get(check.asset_key)):
                yield evaluation(health_result(table))
            elif self._is_ours(check) or self._graph.get_check_spec(check).blocking:
                _, last, _ = check_history(instance, check)
                if last:
                    yield last

    def _reach(self, keys: Keys, step: Callable[[dg.AssetKey], Keys]) -> Keys:
        reached, latest = set(keys), keys
        while latest := {it for key in latest for it in step(key)} - reached:
            reached |= latest
        return reached

    def _parents(self, key: dg.AssetKey) -> Keys:
        return self._selected.intersection(self._graph.get(key).parent_keys)

    def _children(self, key: dg.AssetKey) -> Keys:
        """With the other assets of their steps, since a step is skipped as a whole."""
        children = self._selected.intersection(self._graph.get(key).child_keys)
        return {it for child in children for it in self._graph.get(child).assets_def.keys}


def _is_done(runner: Runner, dataset: Dataset) -> bool:
    if dataset.source and dataset.source.may_hang:
        return not pending_works(runner, [dataset])
    return runner.pass_over(dataset)
