"""What every source's step shares: guards, staging, checks and warnings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.schema import NOTHING_RESCUED
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.rescued import Tally, rescued_check
from lakehouse_assets.refresh.bronze.staging import Staging
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.step import Done, Hooks
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.sources import SourceCursor

S = TypeVar("S", bound=Source)


class BronzeStep(Hooks, ABC, Generic[S]):
    """A subclass sets `decision` and `work` when it is made, and commits through `_staging`."""

    decision: Decision
    work: object
    inputs: Sequence[Input] = ()
    operators: tuple[str, ...] = ()
    follows_changes = True
    _row_address: ClassVar[tuple[str, ...]] = ("_delivery", "_row")
    """The columns that say where a rescued row came from."""

    def __init__(self, target: Target, source: S, cursor_type: type[SourceCursor]) -> None:
        self._target, self._source, self._tally, self._removed = target, source, Tally(), 0
        self.warnings: list[str] = []
        standing = target.standing
        furthest = standing.undone.content if standing.undone else standing.content
        self._furthest = BronzeState.of(furthest) or BronzeState()
        """The state that a restore undid, or else the one in force."""
        _check_table(target, self._furthest.source, cursor_type.source)

    @cached_property
    def checks(self) -> Mapping[str, Check]:
        """Read on request, since a sensor has no use for them."""
        return {NOTHING_RESCUED: rescued_check(self._target, self._row_address), **self._checks()}

    def carry_out(self) -> Done:
        before, decision = self._target.snapshot, self._load()
        vars(self).pop("checks", None)
        self.warnings += self._tally.warnings(self._target, self.checks, before)
        return Done(decision, self._target.snapshot, self._tally.rows, self._removed)

    @abstractmethod
    def _load(self) -> Decision:
        """Commit what is new, and say what was done."""

    def _checks(self) -> Mapping[str, Check]:
        return {}

    @contextmanager
    def _staging(self) -> Iterator[Staging]:
        """Stage one commit. If the block commits it, the step goes on from that version."""
        with Staging(self._target, self._source, self._tally) as staging:
            yield staging
        if staging.target is not self._target:
            self._target, self._tally = staging.target, staging.tally


def _check_table(target: Target, loaded_by: str | None, source: str) -> None:
    """Refuse a table that this source cannot add to."""
    name, snapshot = target.name, target.snapshot
    if snapshot and snapshot.files and not BronzeState.of(target.standing.content):
        raise DeclarationError(
            f"{name}: a table lies there that was not loaded as bronze. "
            "Move it away, or give this dataset another name."
        )
    if loaded_by not in (None, source):
        raise DeclarationError(
            f"{name}: it was loaded from {loaded_by}, and a table cannot switch to {source}. "
            "Give this dataset another name."
        )
    if target.has_other_partitioning:
        raise DeclarationError(
            f"{name}: partition_by cannot change on a bronze table. Change it back, "
            "or give this dataset another name."
        )
