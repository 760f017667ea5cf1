"""The sensor for new files, and the sensor for new Delta versions."""

from collections.abc import Mapping, Sequence

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.binding import REQUIRED, open_runner
from lakehouse_assets.resources.redaction import Redactor
from lakehouse_assets.schedules.tick import tick

INTERVAL_SECONDS = 15


def build_sensors(
    datasets: Sequence[Dataset], code_versions: Mapping[dg.AssetKey, str | None], job_name: str
) -> list[dg.SensorDefinition]:
    """`datasets` are the tables that the job writes, each after its inputs.

    `code_versions` are their assets' own: calling a function may change what it closes over.
    """

    def build(name: str, description: str, *, is_landing: bool) -> dg.SensorDefinition:
        @dg.sensor(
            name=name,
            description=description,
            job_name=job_name,
            minimum_interval_seconds=INTERVAL_SECONDS,
            default_status=dg.DefaultSensorStatus.RUNNING,
            required_resource_keys=set(REQUIRED),
        )
        def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            with Redactor(context.resources).guarding():
                runner = open_runner(context.resources)
                return tick(
                    context, runner, datasets, code_versions, job_name, is_landing=is_landing
                )

        return sensor

    return [
        build(
            "lakehouse_landing",
            "Loads new files, and refreshes the tables that follow from them.",
            is_landing=True,
        ),
        build(
            "lakehouse_changes",
            "Refreshes the tables whose inputs or code changed, whoever wrote the inputs.",
            is_landing=False,
        ),
    ]
