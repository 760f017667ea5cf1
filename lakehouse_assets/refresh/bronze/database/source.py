"""`lh.Database`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from time import monotonic

from lakehouse_assets.ingest.database.opening import kind_of
from lakehouse_assets.model.sources.database import DatabaseOptions
from lakehouse_assets.refresh.bronze.database.step import CursorStep, SnapshotStep
from lakehouse_assets.refresh.steps.target import Target

_SLOW_SECONDS = 1.0
_REST_RATIO, _LONGEST_REST_SECONDS = 10, 300


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Database(DatabaseOptions):
    """A table or view of PostgreSQL, MySQL or SQLite, which is polled.

    With `cursor`, a column that grows, each row is taken once, also if it commits late. Without,
    each poll that finds a change is a snapshot, for `snapshot=True`. `schema` overrides the types
    of some columns. `trust_default` promises that the database draws the cursor of every row that
    is written, so that old rows need no checking.
    """

    noun = "rows of the database's table"
    asset_kind = "sql"
    may_hang = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.url.address.startswith("$"):
            with self._named():
                kind_of(self.url.address)

    @property
    def address(self) -> tuple[str, str]:
        return "table", self.table

    @property
    def has_delivery_log(self) -> bool:  # type: ignore[override]
        return self.cursor is None

    def glance(self, target: Target, landing: str, options: Mapping[str, str] | None) -> str | None:
        """After a slow check that found nothing, rest the database for a while."""
        if monotonic() >= self._rests.get(target.log.store.uri, 0):
            return None
        is_idle = (
            not self.cursor or CursorStep(target, self, only_above=True).decision.mode == "skip"
        )
        return "" if is_idle else None

    def step(
        self, target: Target, landing: str, options: Mapping[str, str] | None
    ) -> CursorStep | SnapshotStep:
        began = monotonic()
        step = CursorStep(target, self) if self.cursor else SnapshotStep(target, self)
        if (took := monotonic() - began) > _SLOW_SECONDS and step.decision.mode == "skip":
            rest = min(took * _REST_RATIO, _LONGEST_REST_SECONDS)
            self._rests[target.log.store.uri] = monotonic() + rest
        return step

    @cached_property
    def _rests(self) -> dict[str, float]:
        """Until when, for each table that it feeds."""
        return {}
