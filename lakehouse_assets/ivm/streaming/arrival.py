"""Runs a streaming table's function so that each output row keeps its input's arrival order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import has_repeats
from lakehouse_assets.ivm.algebra.nodes import (
    Constant,
    Join,
    Keyed,
    Node,
    RowWise,
    Source,
    Union,
    bottom_up,
    conformed,
)
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.streaming.lookups import joined_inputs
from lakehouse_assets.ivm.streaming.pieces import in_pieces, plan_in_pieces

ARRIVAL = BATCH, ROW, LANE = "__lh_batch", "__lh_row", "__lh_lane"
"""A row's delivery or commit, and its place in it. Places compare only within one lane, and
rows whose lane is null have no order within their batch."""
OWN_LANE = pl.col(LANE).fill_null(pl.col(ROW).cast(pl.UInt64))
"""Gives each unordered row a lane of its own, so that the rows derived from it stay ordered."""


def check_splittable(root: Node) -> None:
    """Raise `Unprovable` unless the result is the same however the input's rows are batched."""
    if isinstance(root, Constant):
        raise Unprovable("it does not use its first input")
    for node in bottom_up(root):
        fed = [side for side, child in enumerate(node.inputs) if not isinstance(child, Constant)]
        if isinstance(node, Keyed):
            raise Unprovable(f"its {node.label} looks at several rows of the first input")
        if isinstance(node, Union) and len(fed) < len(node.inputs):
            raise Unprovable("its concat would add the other rows again at every refresh")
        if isinstance(node, Join) and not (
            _tests_each_row(node) if len(fed) > 1 else fed[0] in node.linear_sides
        ):
            raise Unprovable(f"its {node.label} looks at several rows of the first input")


def _tests_each_row(join: Join) -> bool:
    """Whether it asks of each left row only if that row's own matches exist.

    SQL's outer, semi and anti joins with any condition have this form. The right side is made of
    the left one row by row, and from the keys alone, so rows with equal keys have equal matches.
    """
    left, node = join.inputs
    ours, theirs = ([key.column for key in side] for side in join.keys)
    if join.how not in ("semi", "anti") or join.has_residual or not join.nulls_equal:
        return False
    read = {name for name in theirs if name}
    while node is not left:
        fed = [side for side, child in enumerate(node.inputs) if not isinstance(child, Constant)]
        if len(fed) != 1 or not isinstance(node, RowWise | Join):
            return False
        passed = {name: own for name, (side, own) in node.passes.items() if side == fed[0]}
        theirs = [passed.get(name or "") for name in theirs]
        origins = node.uses.union(*(node.lineage[name] for name in read))
        read, node = {name for side, name in origins if side == fed[0]}, node.inputs[fed[0]]
    return None not in ours and ours == theirs and read <= set(ours)


def run_with(
    root: Node, rows: pl.LazyFrame, hidden: Sequence[str], *, sorts_joins: bool = False
) -> pl.LazyFrame:
    """Run a splittable plan over `rows`, carrying the `hidden` columns through.

    The order in which a join gives one row's matches changes with the size of the batch. With
    `sorts_joins` it is that of the lookup's rows.
    """
    frames: dict[Node, pl.LazyFrame] = {}
    for node in bottom_up(root):
        inputs = [frames[child] for child in node.inputs]
        match node:
            case Source():
                frames[node] = rows
            case Constant():
                frames[node] = node.frame
            case RowWise():
                frames[node] = node.apply(inputs[0], hidden)
            case Union():
                frames[node] = pl.concat([conformed(part, node.schema) for part in inputs])
            case Join():
                inputs = joined_inputs(root, node, inputs)
                frames[node] = _sorted_join(node, inputs) if sorts_joins else node.apply(*inputs)
    return frames[root].select(*root.schema, *hidden)


def has_joins(root: Node) -> bool:
    return any(isinstance(node, Join) for node in bottom_up(root))


def _sorted_join(join: Join, inputs: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    places = ["__lh_lookup" if isinstance(it, Constant) else "__lh_fed" for it in join.inputs]
    joined = join.apply(*map(pl.LazyFrame.with_row_index, inputs, places))
    kept = [name for name in sorted(set(places)) if name in joined.collect_schema()]
    return joined.sort(kept).drop(kept)


def is_out_of_order(rows: pl.LazyFrame) -> bool:
    batch, row = pl.col(BATCH), pl.col(ROW)
    goes_back = (batch < batch.shift()) | ((batch == batch.shift()) & (row < row.shift()))
    return bool(rows.select(goes_back.any()).collect().item())


def by_arrival(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Sort rows by arrival. Rows already in that order are left alone, so that they can stream."""
    return rows.sort(BATCH, ROW, maintain_order=True) if is_out_of_order(rows) else rows


class RowFunction(Protocol):
    """A streaming table's function, bound to its lookups. It treats each row on its own."""

    @property
    def schema(self) -> pl.Schema: ...

    def plain(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The function's result, without arrival columns."""

    def marked(self, rows: pl.LazyFrame, group: Sequence[str]) -> pl.LazyFrame:
        """The result with the `ARRIVAL` columns, which order at least the rows of one `group`."""

    def in_order(self, rows: pl.LazyFrame, *, are_few: bool = False) -> Iterator[pl.LazyFrame]:
        """The result with `BATCH` and `LANE`, in arrival order. In pieces, unless they are few."""


@dataclass(frozen=True)
class ParsedFunction:
    """A `RowFunction` that is run from its parsed plan."""

    root: Node
    sorts_joins: bool = False

    @property
    def schema(self) -> pl.Schema:
        return self.root.schema

    def plain(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return run_with(self.root, rows.drop(ARRIVAL, strict=False), ())

    def marked(self, rows: pl.LazyFrame, group: Sequence[str]) -> pl.LazyFrame:
        return run_with(self.root, rows, ARRIVAL, sorts_joins=self.sorts_joins)

    def in_order(self, rows: pl.LazyFrame, *, are_few: bool = False) -> Iterator[pl.LazyFrame]:
        root, rows = self.root, by_arrival(rows)
        if all(isinstance(node, Source | RowWise) for node in bottom_up(root)):
            multiplies = any(node.label in ("explode", "unpivot") for node in bottom_up(root))
            rows = rows.with_columns(OWN_LANE) if multiplies else rows
            plan = partial(run_with, root, hidden=(BATCH, LANE))
            yield from [plan(rows)] if are_few else (it.lazy() for it in plan_in_pieces(rows, plan))
            return
        numbered = rows.drop(ROW).with_row_index(ROW)
        pieces = [self._run(numbered.collect())] if are_few else in_pieces(numbered, self._run)
        yield from (given.lazy() for given in pieces)

    def _run(self, piece: pl.DataFrame) -> pl.DataFrame:
        given = run_with(self.root, piece.lazy(), ARRIVAL).collect()
        if has_repeats(given[[ROW]]):
            if has_joins(self.root):
                given = run_with(self.root, piece.lazy(), ARRIVAL, sorts_joins=True).collect()
            given = given.with_columns(OWN_LANE)
        return given.sort(ROW, maintain_order=True).drop(ROW)
