"""The sensor for new files, and the sensor for new Delta versions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.bronze.files.settling import Settling
from lakehouse_assets.resources.binding import Binding, open_runner
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.schedules.tick import tick

INTERVAL_SECONDS = 3
"""The daemon looks every 5 seconds, and passes over a sensor that is not quite due."""

_TABLES = "lakehouse_tables"

Evaluate = Callable[[dg.SensorEvaluationContext, Any, Sequence[Dataset]], dg.SensorResult]
"""A tick, given its context, our resources, and the datasets that are this sensor's to watch."""


def build_sensors(
    binding: Binding,
    datasets: Sequence[Dataset],
    code_versions: Mapping[dg.AssetKey, str | None],
    job_name: str,
) -> list[dg.SensorDefinition]:
    """`datasets` are the tables that the job writes, each after its inputs.

    `code_versions` are their assets' own: calling a function may change what it closes over.
    """

    settling = Settling(is_strict=False)

    def evaluate(
        context: dg.SensorEvaluationContext,
        resources: Any,
        own: Sequence[Dataset],
        *,
        is_landing: bool,
    ) -> dg.SensorResult:
        runner, redactor = open_runner(resources), Redactor(resources)
        with settling.applied() if is_landing else nullcontext():
            return tick(
                context,
                runner,
                datasets,
                own,
                code_versions,
                job_name,
                redactor,
                is_landing=is_landing,
            )

    landing = "Loads new files, and refreshes the tables that follow from them."
    changes = "Refreshes the tables whose inputs or code changed, whoever wrote the inputs."
    return [
        build_sensor(
            binding,
            datasets,
            "lakehouse_landing",
            landing,
            job_name,
            partial(evaluate, is_landing=True),
        ),
        build_sensor(
            binding,
            datasets,
            "lakehouse_changes",
            changes,
            job_name,
            partial(evaluate, is_landing=False),
        ),
    ]


def build_sensor(
    binding: Binding,
    datasets: Sequence[Dataset],
    name: str,
    description: str,
    job_name: str,
    evaluate: Evaluate,
    interval_seconds: int = INTERVAL_SECONDS,
) -> dg.SensorDefinition:
    """A sensor that is on by default, has our resources, and redacts its errors."""

    @dg.sensor(
        name=binding.named(name),
        description=description,
        job_name=job_name,
        minimum_interval_seconds=interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys=binding.required,
        metadata={_TABLES: " ".join(it.name for it in datasets if it.kind != "external")},
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        resources = binding.of(context.resources)
        taken = _watched_by_others(context.repository_def, binding.named(name), name)
        with Redactor(resources).guarding():
            return evaluate(context, resources, [it for it in datasets if it.name not in taken])

    return sensor


def _watched_by_others(location: dg.RepositoryDefinition | None, own: str, plain: str) -> set[str]:
    """A table that merged definitions share is left to those whose name comes first."""
    ending = plain.removeprefix("lakehouse")
    return {
        table
        for it in (location.sensor_defs if location else ())
        if _TABLES in it.metadata
        and it.name.endswith(ending)
        and it.name.removesuffix(ending) < own.removesuffix(ending)
        for table in str(it.metadata[_TABLES].value).split()
    }
