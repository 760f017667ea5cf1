"""A pipeline as a Dagster code location."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import dagster as dg

from lakehouse_assets.assets.served import Settings
from lakehouse_assets.assets.sharing import serve
from lakehouse_assets.assets.table import check_names
from lakehouse_assets.delta.branching.branches import find_branch
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset, SqlText
from lakehouse_assets.model.locations import absolute, is_url
from lakehouse_assets.model.pipeline import Declared, gather
from lakehouse_assets.resources.binding import DATASETS_KEY, Binding
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.schedules.compaction_sensor import build_compaction_sensor
from lakehouse_assets.schedules.history import parent_keys
from lakehouse_assets.schedules.jobs.maintenance import build_compact_job, build_vacuum_job
from lakehouse_assets.schedules.jobs.nightly import build_schedule
from lakehouse_assets.schedules.jobs.restore import build_restore_job
from lakehouse_assets.schedules.jobs.verifying import VERIFY, verify_checks
from lakehouse_assets.schedules.sensors import build_sensors

REFRESH_JOB = "lakehouse_refresh"


def build_definitions(
    *datasets: Declared,
    name: str | None = None,
    sensors: bool = True,
    schedules: bool = True,
    storage: Storage | None = None,
    retention: Retention | None = None,
    spark: Spark | None = None,
    project: str | None = None,
    show_values: bool = False,
    compact_cron: str = "0 2 * * *",
    vacuum_cron: str = "0 3 * * *",
    verify_cron: str = "0 4 * * *",
    timezone: str = "UTC",
) -> dg.Definitions:
    """Give the datasets' assets, jobs, sensors, schedules and resources, to merge with your own.

    Definitions with different names merge, also when they share upstream datasets.
    """
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w+", name, re.ASCII)):
        raise DeclarationError(
            f"lh.build_definitions: name is {name!r}. Give letters, digits and underscores, such "
            'as "sales".'
        )
    for given, kind in ((storage, Storage), (retention, Retention), (spark, Spark)):
        if given is not None and not isinstance(given, kind):
            raise DeclarationError(
                f"lh.build_definitions: {kind.__name__.lower()} takes lh.{kind.__name__}(...), "
                f"not a {type(given).__name__}."
            )
    switches = {"sensors": sensors, "schedules": schedules, "show_values": show_values}
    for option, value in switches.items():
        if not isinstance(value, bool):
            raise DeclarationError(
                f"lh.build_definitions: {option} is {value!r}. Give True or False."
            )
    if project is not None and not (isinstance(project, str) and project.strip()):
        raise DeclarationError(
            f'lh.build_definitions: project is {project!r}. Give a name, such as "shop".'
        )
    pipeline = gather(*datasets)
    # An external table is only named as a dependency, so that a user's asset can own its key.
    tables = [dataset for dataset in pipeline if dataset.kind != "external"]
    if not tables:
        raise DeclarationError(
            "lh.build_definitions: every dataset is external, so there is nothing to refresh. "
            "Pass a bronze, silver or gold dataset."
        )
    check_names(tables)
    binding = Binding(name)
    settings = Settings(
        storage or Storage(), retention or Retention(), spark or Spark(), project, show_values
    )
    _check_sql(pipeline, settings.storage)
    served = serve(binding, settings, pipeline)
    assets = [it.asset for it in served.built]
    code_versions = {key: it.get_asset_spec(key).code_version for it in assets for key in it.keys}
    job = dg.define_asset_job(
        binding.named(REFRESH_JOB),
        selection=(dg.AssetSelection.assets(*assets) | _input_checks(tables))
        - verify_checks(tables),
        description="Brings every table up to date with its files and inputs.",
    )
    if retention is not None and (unused := retention.unused_overrides(tables)):
        warnings.warn(
            f"lh.Retention: no layer or table here is named {', '.join(unused)}.", stacklevel=2
        )
    compact, vacuum = build_compact_job(binding, pipeline), build_vacuum_job(binding, pipeline)
    restore, computed = build_restore_job(binding, pipeline), any(it.function for it in tables)
    verify = dg.define_asset_job(
        binding.named(VERIFY),
        selection=verify_checks(tables),
        description="Compares a slice of each silver and gold table with a recomputation.",
    )
    scheduled: list[tuple[Any, str, str]] = [
        (compact, "compact_cron", compact_cron),
        (vacuum, "vacuum_cron", vacuum_cron),
        *([(verify, "verify_cron", verify_cron)] if computed else []),
    ]
    # Built also when they are left out, so that a wrong cron line is found at once.
    nightly = [build_schedule(*each, timezone) for each in scheduled]
    watching = [
        *build_sensors(binding, tables, code_versions, job.name),
        build_compaction_sensor(binding, pipeline, compact.name),
    ]
    # A shared table keeps the resources of the definitions that built its asset first.
    resources = [*(it.resources for it in served.built), served.resources]
    return dg.Definitions(
        assets=[*assets, *(it.landing for it in served.built if it.landing)],
        jobs=[job, compact, vacuum, *([verify] if computed else []), restore],
        sensors=watching if sensors else [],
        schedules=nightly if schedules else [],
        resources={
            **{key: it for each in resources for key, it in each.by_key.items()},
            binding.named(DATASETS_KEY): served,
        },
    )


def _check_sql(pipeline: Sequence[Dataset], storage: Storage) -> None:
    """Check SQL models against the stored tables, which their declaration could not find."""
    root = storage.root.get_value() if isinstance(storage.root, dg.EnvVar) else storage.root
    if root and any(isinstance(it.function, SqlText) for it in pipeline):
        from lakehouse_assets.sql.models.columns import check_columns

        catalog, name = Catalog(absolute(root)), storage.branch
        name = name.get_value() if isinstance(name, dg.EnvVar) else name
        # Loading definitions makes no branch, and asks no object store.
        branch = find_branch(catalog, name) if name and not is_url(catalog.root) else None
        check_columns(pipeline, branch or catalog)


def _input_checks(tables: Sequence[Dataset]) -> dg.AssetSelection:
    """The user's checks on inputs that no asset computes, which can then run before a refresh."""
    inputs = list(dict.fromkeys(key for it in tables for key in parent_keys(it)))
    computed = dg.AssetSelection.assets(*inputs).materializable()
    return dg.AssetSelection.checks_for_assets(*inputs) - computed
