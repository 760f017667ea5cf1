"""What a change rule can ask for: its inputs' changes and rows, and the stored state."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import Change
from lakehouse_assets.ivm.algebra.nodes import Keyed, Node
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.arrangements.store import Arrangements


class Tables(Protocol):
    """Reads inputs and state. `keys` keeps the rows that match one of its rows, nulls included."""

    @property
    def arrangements(self) -> Arrangements: ...

    def change(self, source: int, columns: Sequence[str]) -> Change: ...

    def rows(self, source: int, columns: Sequence[str], keys: pl.DataFrame | None) -> pl.LazyFrame:
        """An input's current rows."""

    def matching(self, source: int, columns: Sequence[str], where: pl.Expr) -> pl.LazyFrame:
        """An input's current rows that pass a filter, which statistics can answer."""

    def is_tiny(self, source: int) -> bool:
        """Whether an input is so small that keys would narrow it at a loss."""

    def state(self, node: Keyed, keys: pl.DataFrame | None) -> pl.LazyFrame:
        """An operator's state as the last refresh left it."""


class Flow(Protocol):
    """The changes and new rows of a plan's nodes, in one refresh."""

    plan: ViewPlan
    tables: Tables

    def change(self, node: Node) -> Change:
        """Rows that the node has, and rows that it had. Equal ones may be among both."""

    def needs_net_change(self, node: Node) -> bool:
        """Whether equal rows in its change would be written, or make a rule read for nothing."""

    def no_change(self, node: Node) -> Change: ...

    def rows(self, node: Node, keys: pl.DataFrame | None) -> pl.LazyFrame: ...

    def collect(self, rows: pl.LazyFrame) -> pl.DataFrame:
        """Run a query over what `rows` and `tables` gave."""

    def whole(self, node: Node) -> pl.DataFrame | None:
        """All of the node's current rows, if they come of tiny inputs alone."""
