"""Resolving a `dagster.EnvVar` when its value is needed, without importing Dagster."""

from typing import Any

from lakehouse_assets.errors import DeclarationError


def from_environment(given: Any, what: str, where: str = "Dagster runs") -> Any:
    if not hasattr(given, "env_var_name"):
        return given
    if (value := given.get_value()) is None:
        raise DeclarationError(
            f"{what} comes from the environment variable {given.env_var_name}, which is not set. "
            f"Set it where {where}."
        )
    return value
