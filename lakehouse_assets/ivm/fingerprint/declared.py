"""A UDF of our own, which states what would otherwise have to be found in its code."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Declared:
    """Its `repr` says all that it computes, so that is its fingerprint."""

    library: tuple[str, str] = field(repr=False)
    """The name and the version of the library that does the work."""
    unseen: str | None = None
    """Why the same rows may give another result, as in "calls rand()"."""
    obstacle: str | None = None
    """Why its result cannot be kept up from a change."""
    partition: int | None = None
    """For a window: how many of its first inputs are its keys."""
    breaks_ties: bool = False
    """Its result follows the order in which tied rows come."""
