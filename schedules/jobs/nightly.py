"""The schedules of the maintenance jobs, and of verification."""

from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from lakehouse_assets.errors import DeclarationError


def build_schedule(job: Any, option: str, cron: str, timezone: str) -> dg.ScheduleDefinition:
    """`job` may be an asset job that is not resolved yet, whose type Dagster does not export."""
    try:
        ZoneInfo(timezone)
    except (LookupError, ValueError, TypeError, OSError):
        raise DeclarationError(
            f'lh.build_definitions: timezone is {timezone!r}. Give a name such as "Europe/Oslo".'
        ) from None
    wrong = f'lh.build_definitions: {option} is {cron!r}. Give a cron line such as "0 2 * * *".'
    if not isinstance(cron, str):
        raise DeclarationError(wrong)
    try:
        return dg.ScheduleDefinition(
            name=f"{job.name}_schedule",
            description=job.description,
            job=job,
            cron_schedule=cron,
            execution_timezone=timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise DeclarationError(wrong) from None
