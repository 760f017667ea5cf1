"""A table that a statement reads, and the files that its filters leave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import and_

import polars as pl

from lakehouse_assets.delta.actions import DataFile
from lakehouse_assets.delta.scanning import reader
from lakehouse_assets.delta.skipping import files_matching
from lakehouse_assets.delta.snapshot import Snapshot


@dataclass(eq=False)
class Scan:
    snapshot: Snapshot
    filters: list[pl.Expr] = field(default_factory=list)
    """Each is true of every row that matters. The engine still applies the statement's own."""
    is_padded: bool = False
    """An outer join can make its columns null, so IS NULL says nothing of its rows."""

    @property
    def where(self) -> pl.Expr:
        return balanced(and_, self.filters) if self.filters else pl.lit(True)

    def chosen(self, files: Sequence[DataFile]) -> Sequence[DataFile]:
        return files_matching(self.snapshot.metadata, files, self.where) if self.filters else files

    def rows(self) -> pl.LazyFrame:
        return reader(self.snapshot).scan(self.chosen(self.snapshot.files))


def balanced(join: Callable[[pl.Expr, pl.Expr], pl.Expr], parts: Sequence[pl.Expr]) -> pl.Expr:
    """A chain of a thousand ORs would be too deep to read back."""
    half = len(parts) // 2
    return join(balanced(join, parts[:half]), balanced(join, parts[half:])) if half else parts[0]
