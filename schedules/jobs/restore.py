"""The job that takes a table back to an earlier version."""

from collections.abc import Sequence

import dagster as dg
from pydantic import Field

from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.table import Table
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.asset_metadata import DATA_VERSION_TAG, data_version, table_metadata
from lakehouse_assets.resources.binding import Binding, open_runner
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.schedules.history import asset_key
from lakehouse_assets.schedules.jobs.maintenance import chosen_tables, single_op_job
from lakehouse_assets.schedules.pending import pending_work


class Restore(dg.Config):
    table: str = Field(description='Such as "silver.orders".')
    version: int | None = Field(default=None, description="The Delta version to go back to.")
    timestamp: str | None = Field(
        default=None, description='Or the time to go back to, such as "2026-01-22T10:00:00Z".'
    )
    replay: bool = Field(
        default=True,
        description="Let the next refresh take in again what was consumed since, which the sensors "
        "start within seconds. With false, a bronze or streaming table stays restored.",
    )


def _what_undoes_it(owner: Dataset, table: str, *, replays: bool) -> str | None:
    soon = "The next refresh, which the sensors start within seconds,"
    if table != owner.name:
        return f"{table} is kept in step with {owner.name}. Restore that table instead."
    if owner.kind == "view":
        inputs = ", ".join(dict.fromkeys(it.name for it in owner.inputs))
        return (
            f"{soon} undoes this: {table} is a view, and is computed again from {inputs}. To hold "
            "it, restore the tables that it follows from with replay: false, or stop the sensors."
        )
    if replays:
        return (
            f"{soon} undoes this: {table} takes in again what it consumed since. To hold it, "
            "run this restore again with replay: false, which passes over those rows for good."
        )
    return None


def build_restore_job(binding: Binding, datasets: Sequence[Dataset]) -> dg.JobDefinition:
    def restore(context: dg.OpExecutionContext, config: Restore) -> None:
        resources = binding.of(context.resources)
        redactor = Redactor(resources, "run the RESTORE in `lakehouse sql`")
        with redactor.guarding():
            log = chosen_tables(resources, datasets, [config.table])[0].log
            version = Table(log).restore(config.version, config.timestamp, config.replay)
            snapshot = load_snapshot(log, version)
            past = config.timestamp or f"version {config.version}"
            metadata = table_metadata(snapshot, preview=redactor.shows_values)
            metadata["reason"] = f"It was restored to {past}."
            owner = next(it for it in datasets if log.name in (it.name, it.quarantine))
            has_work = pending_work(open_runner(resources), owner)
            if warning := has_work and _what_undoes_it(owner, log.name, replays=config.replay):
                context.log.warning(warning)
                metadata["warnings"] = warning
            tags = {DATA_VERSION_TAG: data_version(snapshot)}
        context.log_event(
            dg.AssetMaterialization(asset_key(log.name), metadata=metadata, tags=tags)
        )

    description = "Commits an earlier version of a table again."
    return single_op_job(
        binding, "lakehouse_restore", "lakehouse_restore_table", description, restore
    )
