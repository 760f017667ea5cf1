"""Where things lie when nobody says. Free of Dagster, because the command shares it."""

import os
from pathlib import Path

HOME = Path(".lakehouse")


def default_root() -> str:
    return os.environ.get("LAKEHOUSE_ROOT") or str(HOME / "tables")


def default_landing() -> str:
    return os.environ.get("LAKEHOUSE_LANDING") or str(HOME / "landing")


def is_url(location: str) -> bool:
    return "://" in location


def absolute(location: str) -> str:
    """Give a location that means the same in a process with another working directory."""
    return location if is_url(location) else str(Path(location).expanduser().resolve())
