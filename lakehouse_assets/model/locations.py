"""Folders and URLs, and where things lie when nobody says."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

HOME = Path(".lakehouse")


def default_root() -> str:
    return os.environ.get("LAKEHOUSE_ROOT") or str(HOME / "tables")


def default_landing() -> str:
    return os.environ.get("LAKEHOUSE_LANDING") or str(HOME / "landing")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", location) is not None


def absolute(location: str | os.PathLike[str]) -> str:
    """An absolute local path, or an object store's URL."""
    text = os.fspath(location)
    if text.startswith("file:"):
        text = unquote(urlparse(text).path)
    return text.rstrip("/") if is_url(text) else str(Path(text).expanduser().resolve())
