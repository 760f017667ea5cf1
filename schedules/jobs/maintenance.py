"""The compaction job and the vacuum job."""

from collections.abc import Callable, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from lakehouse_assets.maintenance.report import Maintenance
from lakehouse_assets.maintenance.runs import maintain
from lakehouse_assets.maintenance.tables import OwnTable
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.binding import Binding, open_tables
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.resources.progress import progress_in_log
from lakehouse_assets.schedules.history import asset_key

COMPACT_OP = "lakehouse_compact_tables"


class Settings(dg.Config):
    tables: list[str] = Field(default=[], description='Such as "silver.orders". Default: all.')
    dry_run: bool = Field(default=False, description="Say what would be done, and change nothing.")


def build_compact_job(binding: Binding, datasets: Sequence[Dataset]) -> dg.JobDefinition:
    def compact(context: dg.OpExecutionContext, config: Settings) -> None:
        _maintain_tables(context, binding.of(context.resources), config, datasets, rewrite=True)

    description = "Compacts, clusters and purges the tables that need it."
    return single_op_job(binding, "lakehouse_compact", COMPACT_OP, description, compact)


def build_vacuum_job(binding: Binding, datasets: Sequence[Dataset]) -> dg.JobDefinition:
    def vacuum(context: dg.OpExecutionContext, config: Settings) -> None:
        _maintain_tables(context, binding.of(context.resources), config, datasets, rewrite=False)

    description = "Deletes the files and log entries that no version and no consumer needs."
    return single_op_job(
        binding, "lakehouse_vacuum", "lakehouse_vacuum_tables", description, vacuum
    )


def single_op_job(
    binding: Binding, name: str, op_name: str, description: str, compute: Callable[..., None]
) -> dg.JobDefinition:
    """A job of one op, which has our resources and no output."""
    op = dg.op(
        name=binding.named(op_name),
        description=description,
        out=dg.Out(dg.Nothing),
        required_resource_keys=binding.required,
    )(compute)

    @dg.job(name=binding.named(name), description=description)
    def job() -> None:
        op()

    return job


def chosen_tables(
    resources: Any, datasets: Sequence[Dataset], names: Sequence[str]
) -> list[OwnTable]:
    """The tables that an op's config names, or all if it names none."""
    known = {table.name: table for table in open_tables(resources, datasets)}
    if unknown := [name for name in names if name not in known]:
        raise dg.Failure(f"{unknown[0]} is not among the tables: {', '.join(known)}.")
    return [known[name] for name in names or known]


def _maintain_tables(
    context: dg.OpExecutionContext,
    resources: Any,
    config: Settings,
    datasets: Sequence[Dataset],
    *,
    rewrite: bool,
) -> None:
    redactor, failures = Redactor(resources, "run `lakehouse maintain`"), []
    with redactor.guarding(), progress_in_log(context):
        for table in chosen_tables(resources, datasets, config.tables):
            report = maintain(table, rewrite=rewrite, delete=not rewrite, dry_run=config.dry_run)
            reason = redactor.text(report.reason)
            context.log.info("%s: %s", table.name, reason)
            if report.failed:
                failures.append(reason)
            if report.failed or report.version is not None:
                # An observation, since a materialisation would make the table's children stale.
                done = _forecast(report) if config.dry_run else _metadata(report)
                metadata = {**done, "reason": reason, "dry_run": config.dry_run}
                context.log_event(dg.AssetObservation(asset_key(table.name), metadata=metadata))
        if failures:
            raise dg.Failure(redactor.with_way_to_see("\n".join(failures)))


def _forecast(report: Maintenance) -> dict[str, str | int]:
    """A dry run's metadata, under names that nobody takes, or plots, for work that was done."""
    metadata = {key: it for key, it in _metadata(report).items() if not key.endswith("_after")}
    if report.actions and not report.failed:
        metadata["maintenance"] = f"would {metadata['maintenance']}"
    if metadata.pop("files_deleted", None) is not None:
        metadata |= {
            "files_to_delete": report.files_deleted,
            "bytes_to_delete": report.bytes_deleted,
        }
    return metadata


def _metadata(report: Maintenance) -> dict[str, str | int]:
    if report.failed:
        return {"maintenance": "failed"}
    shown = ["version", "files_before", "files_after", "bytes_before", "bytes_after"]
    metadata = {"maintenance": ", ".join(report.actions) or "none"} | {
        name: getattr(report, name) for name in shown
    }
    if report.disk_bytes is None:
        return metadata
    return metadata | {
        "files_deleted": report.files_deleted,
        "disk_bytes_before": report.disk_bytes + report.bytes_deleted,
        "disk_bytes_after": report.disk_bytes,
        **({"held_by": ", ".join(report.held_by)} if report.held_by else {}),
    }
