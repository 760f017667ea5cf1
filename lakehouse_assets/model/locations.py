"""Local paths and URLs, and the default root and landing folder."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlparse

from lakehouse_assets.errors import DeclarationError

HOME = Path(".lakehouse")
BRANCHES = "_branches"
"""The folder of a root that holds its branches, each of which is a root itself."""

_BRANCH_ROOT = re.compile(rf"(.*)[/\\]{BRANCHES}[/\\][a-z0-9-]+\.[0-9a-f]{{12}}", re.DOTALL)

# Azure names the container before an @, with no colon; a port's colon has digits after it.
_CREDENTIALS = re.compile(
    r"://[^/:@]+:(?!\d+/)[^@]+@|://.*[?&](sig|X-Amz-Signature|X-Goog-Signature)="
)


def default_root() -> str:
    return os.environ.get("LAKEHOUSE_ROOT") or str(HOME / "tables")


def default_landing() -> str:
    return os.environ.get("LAKEHOUSE_LANDING") or str(HOME / "landing")


def default_branch() -> str | None:
    return os.environ.get("LAKEHOUSE_BRANCH") or None


def original_root(root: str) -> str | None:
    """The root that this one is a branch of, or None if it is no branch."""
    found = _BRANCH_ROOT.fullmatch(root)
    return found[1] if found else None


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", location) is not None


def absolute(location: str | os.PathLike[str]) -> str:
    """An absolute local path, or an object store's URL."""
    text = os.fspath(location)
    if _CREDENTIALS.search(text):
        raise DeclarationError(
            f"A {text.partition(':')[0]} URL has credentials in it, which would be shown wherever "
            "the URL is. Give a plain URL, and put them in storage_options."
        )
    if text.startswith("file:"):
        text = unquote(urlparse(text).path)
    return text.rstrip("/") if is_url(text) else str(Path(text).expanduser().resolve())
