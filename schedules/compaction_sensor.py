"""The sensor for tables that should not wait for the scheduled compaction."""

from collections.abc import Iterator, Sequence
from time import time
from typing import Any

import dagster as dg

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.maintenance.health import URGENT, diagnose
from lakehouse_assets.maintenance.tables import OwnTable
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.asset_metadata import best_effort
from lakehouse_assets.resources.binding import Binding, open_tables
from lakehouse_assets.schedules.health import evaluation, health_result, shows_failure
from lakehouse_assets.schedules.history import unfinished_runs
from lakehouse_assets.schedules.jobs.maintenance import COMPACT_OP
from lakehouse_assets.schedules.sensors import build_sensor

INTERVAL_SECONDS = 60


def build_compaction_sensor(
    binding: Binding, datasets: Sequence[Dataset], job_name: str
) -> dg.SensorDefinition:
    def tick(
        context: dg.SensorEvaluationContext, resources: Any, own: Sequence[Dataset]
    ) -> dg.SensorResult:
        if any(run.job_name == job_name for run in unfinished_runs(context.instance, time())):
            return dg.SensorResult(skip_reason="A compaction is under way.")
        tables = open_tables(resources, own)
        found = dict(_examined(context, tables))
        # Health also changes between refreshes: by a compaction, or as a consumer falls behind.
        ailing = (context.cursor or "").split()
        news = [
            evaluation(it)
            for table, it in found.items()
            if it.passed == (table.name in ailing)
            and not shows_failure(context.instance, table.name)
        ]
        due = [table for table, it in found.items() if not it.passed and _is_due(table)]
        config = {"tables": [it.name for it in due]}
        request = dg.RunRequest(
            # A compaction that fails is tried again when a table changes, or by the schedule.
            run_key=digest_of([(it.metadata.id, it.version) for it in due]),
            run_config={"ops": {binding.named(COMPACT_OP): {"config": config}}},
        )
        return dg.SensorResult(
            run_requests=[request] if due else None,
            skip_reason=None if due else "No table has too many small files or dead rows.",
            cursor=" ".join(
                ["ailing:", *(table.name for table, it in found.items() if not it.passed)]
            ),
            asset_events=[*news],
        )

    description = "Compacts a table once it has too many small files or dead rows."
    return build_sensor(
        binding, datasets, "lakehouse_health", description, job_name, tick, INTERVAL_SECONDS
    )


def _is_due(table: Snapshot) -> bool:
    with best_effort():
        return bool(diagnose(table, URGENT).findings)
    return False


def _examined(
    context: dg.SensorEvaluationContext, tables: Sequence[OwnTable]
) -> Iterator[tuple[Snapshot, dg.AssetCheckResult]]:
    for table in tables:
        try:
            with explained(table.name):
                if snapshot := find_snapshot(table.log):
                    yield snapshot, health_result(snapshot)
        except Exception as error:
            # The scheduled run fails with the whole message.
            context.log.warning("%s cannot be read (%s).", table.name, type(error).__name__)
