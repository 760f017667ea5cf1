"""The sensor for new files, and the sensor for new Delta versions."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.binding import REQUIRED, open_runner
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.schedules.tick import tick

INTERVAL_SECONDS = 15


def build_sensors(
    datasets: Sequence[Dataset], code_versions: Mapping[dg.AssetKey, str | None], job_name: str
) -> list[dg.SensorDefinition]:
    """`datasets` are the tables that the job writes, each after its inputs.

    `code_versions` are their assets' own: calling a function may change what it closes over.
    """

    def evaluate(context: dg.SensorEvaluationContext, *, is_landing: bool) -> dg.SensorResult:
        runner = open_runner(context.resources)
        return tick(context, runner, datasets, code_versions, job_name, is_landing=is_landing)

    landing = "Loads new files, and refreshes the tables that follow from them."
    changes = "Refreshes the tables whose inputs or code changed, whoever wrote the inputs."
    return [
        build_sensor("lakehouse_landing", landing, job_name, partial(evaluate, is_landing=True)),
        build_sensor("lakehouse_changes", changes, job_name, partial(evaluate, is_landing=False)),
    ]


def build_sensor(
    name: str,
    description: str,
    job_name: str,
    evaluate: Callable[[dg.SensorEvaluationContext], dg.SensorResult],
    interval_seconds: int = INTERVAL_SECONDS,
) -> dg.SensorDefinition:
    """A sensor that is on by default, has our resources, and redacts its errors."""

    @dg.sensor(
        name=name,
        description=description,
        job_name=job_name,
        minimum_interval_seconds=interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        required_resource_keys=set(REQUIRED),
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with Redactor(context.resources).guarding():
            return evaluate(context)

    return sensor
