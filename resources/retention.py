"""How long tables keep their history."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
from pydantic import Field

from lakehouse_assets.model.properties import FILE_RETENTION, LOG_RETENTION, check_properties


class Retention(dg.ConfigurableResource[Any]):
    """How long tables keep their history. A value that is not given stays as the table has it."""

    files: str | None = Field(
        default=None, description='How long a replaced data file is kept, such as "7 days".'
    )
    log: str | None = Field(
        default=None, description='How long a commit stays in the log, such as "30 days".'
    )

    def __init__(self, *, files: str | None = None, log: str | None = None) -> None:
        # A slip shows when the pipeline loads. A variable has no value until a run starts.
        known = [None if isinstance(value, dg.EnvVar) else value for value in (files, log)]
        _properties("lh.Retention", *known)
        fields: dict[str, Any] = {"files": files, "log": log}
        super().__init__(**fields)

    def properties(self, table: str) -> Mapping[str, str]:
        """The Delta properties that say how long `table` keeps its history."""
        return _properties(table, self.files, self.log)


def _properties(owner: str, files: str | None, log: str | None) -> dict[str, str]:
    given = {FILE_RETENTION: files, LOG_RETENTION: log}
    return check_properties(owner, {key: it for key, it in given.items() if it is not None})
