"""The resource for the tables' root, the landing folder and the storage options."""

import os
from collections.abc import Mapping
from typing import Any, cast

import dagster as dg
from pydantic import Field

from lakehouse_assets.delta.state.branches import checked_name
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.locations import default_branch, default_landing, default_root
from lakehouse_assets.storage.redaction import MaskedDict


class Storage(dg.ConfigurableResource[Any]):
    """Where the lakehouse's tables lie, and where its files land."""

    root: str = Field(description="The folder or object-store URL that holds the tables.")
    landing: str = Field(description="The folder or object-store URL that files arrive in.")
    branch: str | None = Field(
        default=None, description="The branch of the tables to work on. It is made on first use."
    )
    # Not configuration: Dagster stores that with every run, and shows it in the UI.
    storage_options: dg.ResourceDependency[Any] = cast(Any, Field(default=None, repr=False))

    def __init__(
        self,
        *,
        root: str | os.PathLike[str] | None = None,
        landing: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, str] | None = None,
        branch: str | None = None,
    ) -> None:
        fields: dict[str, Any] = {
            "root": _location("root", default_root() if root is None else root),
            "landing": _location("landing", default_landing() if landing is None else landing),
        }
        if (branch := default_branch() if branch is None else branch) is not None:
            fields["branch"] = branch if isinstance(branch, dg.EnvVar) else checked_name(branch)
        if storage_options is not None:
            if not isinstance(storage_options, Mapping):
                raise DeclarationError("lh.Storage: storage_options takes a dict of text values.")
            fields["storage_options"] = MaskedDict(storage_options)
        super().__init__(**fields)


def _location(option: str, given: str | os.PathLike[str]) -> str:
    if isinstance(given, dg.EnvVar):
        return given
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise DeclarationError(f"lh.Storage: {option} is {given!r}. Give a folder or a URL.")
    return os.fspath(given)
