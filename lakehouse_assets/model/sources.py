"""Where a bronze table's rows come from."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Files:
    """The files that match a glob, each loaded once."""

    pattern: str
    _: KW_ONLY
    format: str | None = None
    schema: Mapping[str, Any] | None = None
    skip_bad_files: bool = False
