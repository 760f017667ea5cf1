"""The cluster that rebuilds the datasets with engine="spark"."""

from collections.abc import Mapping
from typing import Any, cast

import dagster as dg
from pydantic import Field

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.environment import from_environment
from lakehouse_assets.spark.cluster import checked_settings
from lakehouse_assets.spark.context import MASTER
from lakehouse_assets.storage.redaction import MaskedDict


class Spark(dg.ConfigurableResource[Any]):
    """The cluster that rebuilds the datasets with engine="spark". The default is this machine."""

    master: str | None = Field(
        default=None, description='Its address, such as "spark://host:7077" or "local[4]".'
    )
    # Not configuration: Dagster stores that with every run, and shows it in the UI.
    settings: dg.ResourceDependency[Any] = cast(Any, Field(default=None, repr=False))

    def __init__(
        self, *, master: str | None = None, settings: Mapping[str, object] | None = None
    ) -> None:
        if master is not None and not (isinstance(master, str) and master):
            raise DeclarationError(
                f'lh.Spark: master is {master!r}. Give an address, such as "spark://host:7077".'
            )
        fields: dict[str, Any] = {"master": master}
        if settings is not None:
            known = settings
            if isinstance(settings, Mapping):  # A variable has no value until a run starts.
                known = {k: 0 if isinstance(v, dg.EnvVar) else v for k, v in settings.items()}
            checked_settings("lh.Spark: settings", known)
            fields["settings"] = MaskedDict(settings)
        super().__init__(**fields)

    def resolved(self) -> dict[str, Any]:
        given = {**(self.settings or {}), **({} if self.master is None else {MASTER: self.master})}
        return {
            name: from_environment(value, f'lh.Spark: "{name}"') for name, value in given.items()
        }
