"""Deciding whether to skip a table, refresh it incrementally or rebuild it. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lakehouse_assets.errors import HistoryError, RebuildError
from lakehouse_assets.model.dataset import Dataset, Strategy
from lakehouse_assets.model.properties import MATERIALIZED_VIEW


@dataclass(frozen=True)
class Decision:
    mode: Literal["skip", "incremental", "rebuild"]
    reason: str
    estimates: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Movement:
    """What has happened to an input since it was consumed."""

    name: str
    consumed: int | None
    version: int
    changed_rows: int = 0
    """The number of change rows to read: zero if no row has changed."""
    lost: str | None = None
    """Why the changes cannot be followed."""

    def __str__(self) -> str:
        start = (self.consumed or 0) + 1
        span = (
            f"version {start}" if start >= self.version else f"versions {start} to {self.version}"
        )
        return f"{self.changed_rows:,} change row(s) in {self.name} ({span})"


def decide_view(
    *,
    strategy: Strategy,
    invalid: str | None,
    obstacle: str | None,
    inputs: Sequence[Movement],
    estimates: Mapping[str, float],
    is_too_large: bool = False,
    turn: str | None = None,
) -> Decision:
    """`invalid` says why the stored rows are of no use, `obstacle` why no change can be derived.

    `turn` says that the day has turned for a view that uses it.
    """
    lost = next((movement.lost for movement in inputs if movement.lost), None)
    if cause := invalid or lost:
        return Decision("rebuild", cause)
    moved = ", ".join(filter(None, [*(str(it) for it in inputs if it.changed_rows), turn]))
    if not moved:
        return Decision("skip", "No input has changed.")
    if obstacle:
        stale = f"It is stale since {turn}. " if turn else ""
        return Decision("rebuild", f"{stale}It cannot be kept up incrementally: {obstacle}.")
    if strategy == "rebuild":
        return Decision("rebuild", f'The strategy is "rebuild", after {moved}.', estimates)
    if strategy == "auto" and estimates["rebuild"] < estimates["incremental"]:
        return Decision("rebuild", f"A rebuild is estimated cheaper than {moved}.", estimates)
    if strategy == "auto" and is_too_large:
        return Decision("rebuild", f"A rebuild takes less memory than {moved}.", estimates)
    return Decision("incremental", f"{moved[0].upper()}{moved[1:]}.", estimates)


def refused_rebuild(dataset: Dataset, reason: str) -> RebuildError:
    table = dataset.name
    way = f'refresh with strategy="auto" (lakehouse run --strategy auto), or with reset=["{table}"]'
    if MATERIALIZED_VIEW in dataset.properties:
        way = f"run REFRESH MATERIALIZED VIEW {table} FULL"
    return RebuildError(
        f'{table}: its strategy is "strict", and it would have to be rebuilt. {reason} It was left '
        f"as it is. To rebuild it this once, {way}."
    )


def decide_streaming(table: str, *, first: Movement, has_deliveries: bool) -> Decision:
    """For one feed that the table has read before."""
    if first.lost and has_deliveries:
        return Decision("incremental", f"{first.lost} Its _delivery column says what is new.")
    if first.lost:
        raise HistoryError(
            f"{table}: {first.lost} So there is no telling which rows are new. "
            + reset_advice(table)
        )
    if not first.changed_rows:
        return Decision("skip", f"Nothing is new in {first.name}.")
    return Decision("incremental", f"{first}.")


def reset_advice(table: str) -> str:
    return f'To start it over, refresh with reset=["{table}"] (lakehouse run --reset {table}).'
