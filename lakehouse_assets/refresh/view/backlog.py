"""Taking a change that is too large for memory into a view, a slice at a time.

That is right where the view treats each row of the one changed input on its own, so that the
changes of the pieces add up to the change of the whole.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import polars as pl

from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import IS_ADDED
from lakehouse_assets.delta.scan.footprints import bytes_of_changes, files_of, rough_bound
from lakehouse_assets.ivm.algebra.multisets import Change, consolidate
from lakehouse_assets.ivm.algebra.nodes import Join, Keyed, Node, Source, bottom_up
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.streaming.pieces import in_pieces
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.slicing import ROW_HASH, with_row_hash
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.refresh.steps.cursors import Input


def sliced_source(plan: ViewPlan, inputs: Sequence[Input]) -> Source | None:
    """The source whose change is to be taken in slices, if there is one."""
    match _changed(plan, inputs):
        case [source] if plan.in_table is None and _is_linear(plan.root, source):
            return source if _exceeds(plan, inputs, source, budget.SLICE_BYTES) else None
    return None


def is_sooner_streamed(plan: ViewPlan, inputs: Sequence[Input]) -> bool:
    """Whether a change would have to be held whole, is too large for that, and a rebuild is not."""
    holds_rows = (
        isinstance(it, Join) or (isinstance(it, Keyed) and not it.totals) for it in plan.nodes
    )
    if any(holds_rows):
        return False
    is_large = (
        _exceeds(plan, inputs, it, budget.REARRANGED_BYTES) for it in _changed(plan, inputs)
    )
    return any(is_large) and sliced_source(plan, inputs) is None


def result_slices(
    feed: pl.LazyFrame, run: Callable[[Change], Change], keys: Mapping[str, pl.DataType]
) -> Iterator[Change]:
    """The view's change, in slices by `keys`. `run` gives it for a piece of the change `feed`."""
    columns = feed.drop(CHANGE_TYPE).collect_schema().names()
    given, results = Spill({ROW_HASH: pl.UInt64()}), Spill(keys)
    given.extend(with_row_hash(feed.select(*columns, IS_ADDED), columns))
    # Consolidated first, since the function may fail on a row that came and went.
    lasting = Spill()
    for rows in given.by_slice(without=[ROW_HASH]):
        lasting.add(_signed(consolidate(*_sides(rows))))
    for rows in in_pieces(lasting.scan(), lambda piece: _signed(run(Change(*_sides(piece))))):
        results.add(rows)
    return (consolidate(*_sides(rows)) for rows in results.by_slice())


def _signed(change: Change) -> pl.DataFrame:
    """One frame, whose `CHANGE_TYPE` is true for the added rows. No table has such a column."""
    sides = (change.added, True), (change.removed, False)
    return pl.concat(rows.with_columns(pl.lit(sign).alias(CHANGE_TYPE)) for rows, sign in sides)


def _sides(signed: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    rows, is_added = signed.drop(CHANGE_TYPE), signed[CHANGE_TYPE]
    return rows.filter(is_added), rows.filter(~is_added)


def _changed(plan: ViewPlan, inputs: Sequence[Input]) -> list[Source]:
    sources = (node for node in plan.nodes if isinstance(node, Source))
    return [node for node in sources if not inputs[node.number].has_same_files]


def _exceeds(plan: ViewPlan, inputs: Sequence[Input], source: Source, most: int) -> bool:
    changes = inputs[source.number].changes
    if rough_bound(files_of(changes)) <= most:
        return False
    return bytes_of_changes(changes, plan.needed[source]) > most


def _is_linear(root: Node, source: Source) -> bool:
    fed: set[Node] = {source}
    for node in bottom_up(root):
        if sides := [side for side, child in enumerate(node.inputs) if child in fed]:
            is_mixed = isinstance(node, Join) and not (
                len(sides) == 1 and sides[0] in node.linear_sides
            )
            if is_mixed or isinstance(node, Keyed):
                return False
            fed.add(node)
    return True
