"""What an erasure has done beyond the pipeline's own tables."""

from dataclasses import dataclass, field


@dataclass
class Reach:
    rows: dict[str, int | None] = field(default_factory=dict)
    """The matching rows of each clone, as in `Erasure.rows`."""
    branches: dict[str, dict[str, int | None]] = field(default_factory=dict)
    cleared: set[str] = field(default_factory=set)
    """The locations of the clones that no longer have the rows, and so may keep old files."""
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Each says what still has the rows, and what to do."""
