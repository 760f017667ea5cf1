"""A statement's scan of one table, with the filters by which it skips files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import and_

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.delta.scan.skipping import files_matching


@dataclass(eq=False)
class Scan:
    snapshot: Snapshot
    filters: list[pl.Expr] = field(default_factory=list)
    """Pushed-down filters, which every needed row passes. DuckDB still applies the WHERE."""
    is_padded: bool = False
    """An outer join can make its columns null, so IS NULL says nothing of its rows."""

    @property
    def where(self) -> pl.Expr:
        return balanced_tree(and_, self.filters) if self.filters else pl.lit(True)

    def chosen(self, files: Sequence[DataFile]) -> Sequence[DataFile]:
        return files_matching(self.snapshot.metadata, files, self.where) if self.filters else files

    def rows(self) -> pl.LazyFrame:
        return reader(self.snapshot).scan(self.chosen(self.snapshot.files))


def balanced_tree(join: Callable[[pl.Expr, pl.Expr], pl.Expr], parts: Sequence[pl.Expr]) -> pl.Expr:
    """Combine expressions as a balanced tree. A chain of a thousand ORs is too deep to decode."""
    half = len(parts) // 2
    if not half:
        return parts[0]
    return join(balanced_tree(join, parts[:half]), balanced_tree(join, parts[half:]))
