"""How long tables keep their history."""

from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg
from pydantic import Field

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.model.properties import (
    FILE_RETENTION,
    LOG_RETENTION,
    MAX_LAG,
    check_properties,
)

_PROPERTIES = {"files": FILE_RETENTION, "log": LOG_RETENTION, "max_lag": MAX_LAG}


class Retention(dg.ConfigurableResource[Any]):
    """How long tables keep their history. A value that is not given stays as the table has it."""

    files: str | None = Field(
        default=None, description='How long a replaced data file is kept, such as "7 days".'
    )
    log: str | None = Field(
        default=None, description='How long a commit stays in the log, such as "30 days".'
    )
    max_lag: str | None = Field(
        default=None, description='How long history is kept for a consumer, such as "90 days".'
    )
    overrides: dict[str, dict[str, str]] | None = Field(
        default=None, description="Other values of files, log and max_lag, by layer or by table."
    )

    def __init__(
        self,
        *,
        files: str | None = None,
        log: str | None = None,
        max_lag: str | None = None,
        overrides: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        fields: dict[str, Any] = {"files": files, "log": log, "max_lag": max_lag}
        _check("lh.Retention", fields)
        if overrides is not None:
            fields["overrides"] = _checked_overrides(overrides)
        super().__init__(**fields)

    def properties(self, table: str, layer: str | None = None) -> Mapping[str, str]:
        """The Delta properties that say how long `table` keeps its history."""
        values = {option: getattr(self, option) for option in _PROPERTIES}
        for scope in _scopes(table, layer):
            values |= (self.overrides or {}).get(scope, {})
        return _properties(table, values)

    def unused_overrides(self, datasets: Iterable[Dataset]) -> list[str]:
        used = {scope for it in datasets for scope in _scopes(it.quarantine or it.name, it.layer)}
        return sorted(set(self.overrides or ()) - used)


def _scopes(table: str, layer: str | None) -> list[str]:
    """The override keys that apply to a table, widest first. A quarantine shares its table's."""
    return [layer or "", table.partition(".")[0], table.removesuffix("_quarantine"), table]


def _checked_overrides(overrides: object) -> dict[str, dict[str, str]]:
    if isinstance(overrides, Mapping) and all(
        isinstance(scope, str)
        and is_table_name(scope)
        and isinstance(values, Mapping)
        and all(option in _PROPERTIES and values[option] is not None for option in values)
        for scope, values in overrides.items()
    ):
        for scope, values in overrides.items():
            _check(f"lh.Retention, for {scope}", values)
        return {scope: dict(values) for scope, values in overrides.items()}
    raise DeclarationError(
        f"lh.Retention: overrides is {overrides!r}. Give files, log or max_lag for layers or "
        'tables, as in {"bronze": {"log": "90 days"}, "silver.orders": {"files": "30 days"}}.'
    )


def _check(owner: str, values: Mapping[str, object]) -> None:
    """Validate when the pipeline loads, except for variables, which have no value until a run."""
    _properties(owner, {key: it for key, it in values.items() if not isinstance(it, dg.EnvVar)})


def _properties(owner: str, values: Mapping[str, object]) -> dict[str, str]:
    given = {_PROPERTIES[option]: it for option, it in values.items() if it is not None}
    # Outside a run, as under the command, Dagster has not read the variables.
    read = {key: it.get_value() if isinstance(it, dg.EnvVar) else it for key, it in given.items()}
    return check_properties(owner, read)
