"""The states of a view, a quarantine and a sink, and the union of all kinds."""

from collections.abc import Mapping
from datetime import date

from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.inputs import Cursor
from lakehouse_assets.state.records import Parts, Record
from lakehouse_assets.state.sinks import Batch
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import DerivedState, NoState, TableState


class SelfCheck(Record, frozen=True, kw_only=True):
    """The last comparison of our reading of a view's plan with Polars."""

    plan: str
    """A digest of the function's plan, and of the releases of Polars and of ours that read it."""
    inputs: str
    """A digest of the inputs' columns, and of which inputs have rows to sample."""
    misread: str | None = None


class ViewState(DerivedState, frozen=True, kw_only=True, tag="view"):
    inputs: tuple[Cursor, ...] = ()
    keys: tuple[str, ...] = ()
    rules: str | None = None
    """A digest of its expectations."""
    outside: str | None = None
    """A digest of the environment variables, scanned files and library versions that it uses."""
    reads: str | None = None
    """A digest of the input columns that it uses."""
    gives: str | None = None
    """A digest of its columns."""
    operators: Mapping[str, Parts] = {}
    """Each stateful operator's rows."""
    operators_for: str | None = None
    """A digest of the only plan that `operators` fit."""
    arrangements: Mapping[str, Parts] = {}
    """Sorted rows that spare operators a search of their inputs. Any operator may lack its own."""
    arranged_for: str | None = None
    """A digest of the only plan, and Polars, that `arrangements` fit."""
    days: Mapping[str, date] = {}
    """The day for which the rows stand, in each zone that it uses."""
    self_check: SelfCheck | None = None
    checked_at: int = 0
    """When a view that no fingerprint covers last committed, in milliseconds."""

    @property
    def cursors(self) -> tuple[Cursor, ...]:
        return self.inputs


class QuarantineState(TableState, frozen=True, kw_only=True, tag="quarantine"):
    token: str | None = None
    """Of the last batch that the table took."""


class SinkState(TableState, frozen=True, kw_only=True, tag="sink"):
    input: Cursor
    """The version up to which changes are pinned."""
    last: int = 0
    """The last id given to a batch."""
    batches: tuple[Batch, ...] = ()
    """Those that were not delivered when this was stored."""
    known: Parts = ()
    """Changes that add up to the input's rows at that version, to compare with if it loses them."""
    trimmed: Parts = ()
    """The rows that it has sent and `keep=` has trimmed since, so that an erasure finds them."""
    marks: tuple[int, int] = (0, 0)
    """The input's counters of erasures and of trims, which leave no changes to read."""
    purges: bool = False
    """Earlier parts hold erased rows, and are deleted once the batches are delivered."""

    @property
    def cursors(self) -> tuple[Cursor, ...]:
        return (self.input,)


AnyState = NoState | BronzeState | StreamingState | ViewState | QuarantineState | SinkState
