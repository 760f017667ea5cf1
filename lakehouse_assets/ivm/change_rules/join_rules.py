"""Change rules for joins."""

import polars as pl

from lakehouse_assets.ivm.algebra.evaluation import run
from lakehouse_assets.ivm.algebra.multisets import (
    Change,
    collect_small,
    consolidate,
    having_keys,
)
from lakehouse_assets.ivm.algebra.nodes import Join, Key, Keyed, RowWise, conformed, push_keys
from lakehouse_assets.ivm.algebra.small_frames import distinct, stacked
from lakehouse_assets.ivm.arrangements.choice import arrange, lacking, matches_of
from lakehouse_assets.ivm.change_rules.flow import Flow
from lakehouse_assets.ivm.errors import Unprovable

_PASSES, _KEY = "__lh_passes", "__lh_partner"


def change(flow: Flow, node: Join) -> Change:
    for side in node.unique_sides:
        _check_unique(flow, node, side)
    added, removed = _linear(flow, node) if node.linear_sides else _full(flow, node)
    if not (added or removed):
        return flow.no_change(node)
    given = collect_small(*(pl.concat(side) for side in (added, removed) if side))
    sides = given[0] if added else given[0].clear(), given[-1] if removed else given[0].clear()
    changed = [n for n, child in enumerate(node.inputs) if not flow.change(child).is_empty]
    # With one linear side's change, only rows that were or are there can come out.
    is_exact = len(changed) == 1 and changed[0] in node.linear_sides
    return Change(*sides) if is_exact and not flow.needs_net_change(node) else consolidate(*sides)


def rows(flow: Flow, node: Join, keys: pl.DataFrame | None) -> pl.LazyFrame:
    """The join's current rows for `keys`. Extra rows may come too, and may be wrong."""
    options = {}
    for side in (0, 1):
        narrowing = push_keys(node, keys, side)
        if narrowing is None or not node.linear_sides:
            continue
        # A value that is not null on the optional side can only come from a match.
        has_nulls = any(column.has_nulls() for column in narrowing)
        if side in node.linear_sides or (node.how in ("left", "right") and not has_nulls):
            options[side] = narrowing
    if 0 in options and node.how == "semi":
        options[0] = _with_match(flow, node, options[0])
    if not options:
        return run(flow.plan, node, [flow.rows(child, None) for child in node.inputs])
    side = max(options, key=lambda each: options[each].height)
    return with_partners(flow, node, side, flow.rows(node.inputs[side], options[side]))


def _with_match(flow: Flow, node: Join, keys: pl.DataFrame) -> pl.DataFrame:
    """Of keys for a semi join's left side, those that a filter over state lets pass, as HAVING."""
    right, is_filtered = node.inputs[1], False
    while isinstance(right, RowWise):
        is_filtered |= right.condition is not None
        right = right.inputs[0]
    names = {ours.column: theirs.column for ours, theirs in zip(*node.keys, strict=True)}
    is_plain = all(
        a.column and b.column and a.dtype == b.dtype for a, b in zip(*node.keys, strict=True)
    )
    if not (
        is_filtered
        and isinstance(right, Keyed)
        and is_plain
        and set() < {*names} <= {*keys.columns}
    ):
        return keys
    found = flow.rows(node.inputs[1], partners(node, 0, keys))
    matched = found.select(pl.col(str(theirs)).alias(str(ours)) for ours, theirs in names.items())
    return flow.collect(keys.lazy().join(matched, [*map(str, names)], "semi", nulls_equal=True))


def with_partners(flow: Flow, node: Join, side: int, found: pl.LazyFrame) -> pl.LazyFrame:
    """Join some rows of one side to the other side's current rows."""
    if (tiny := flow.whole(node.inputs[1 - side])) is not None:
        return _joined(flow, node, side, found, tiny)
    own = flow.collect(found)
    flow.change(node)  # That brings the join's arrangement up to date.
    return _joined(flow, node, side, own, _matching(flow, node, side, own))


def _matching(flow: Flow, node: Join, side: int, own: pl.DataFrame) -> pl.LazyFrame:
    """The other side's current rows that may match `own`. A semi or anti join needs only keys."""
    keys, store = partners(node, side, own), flow.tables.arrangements
    counts = matches_of(flow.plan, node) if node.how in ("semi", "anti") else None
    is_whole = keys is not None and keys.height and keys.width == len(node.keys[0])
    if keys is not None and is_whole and counts and counts.name in store:
        return counts.present(store, keys)
    return flow.rows(node.inputs[1 - side], keys)


def _linear(flow: Flow, node: Join) -> tuple[list[pl.LazyFrame], list[pl.LazyFrame]]:
    """Join the linear side's change to the other's new rows, and its old rows to that change."""
    side, store = node.linear_sides[0], flow.tables.arrangements
    a, b = node.inputs[side], node.inputs[1 - side]
    change_a, change_b = flow.change(a), flow.change(b)
    added: list[tuple[pl.DataFrame, pl.DataFrame]] = []
    removed: list[tuple[pl.DataFrame, pl.DataFrame]] = []
    matches = None
    if not change_b.is_empty:
        keys = partners(node, 1 - side, change_b.both)
        if flow.plan.only_tests(node) and change_b.added.height == change_b.removed.height == 1:
            old_a = _crossing(flow, node)
        else:
            old_a = _undone(flow.collect(flow.rows(a, keys)), change_a, keys)
        after, before = change_b.added, change_b.removed
        if (counts := matches_of(flow.plan, node)) and counts.name in store:
            after, before = counts.update(store, change_b)
        elif len(node.linear_sides) == 1:
            if missing := lacking(flow.plan, node, store, extremes=False):
                arrange(missing, store, flow.rows(b, None))
            asking = old_a if change_a.is_empty else stacked([old_a, change_a.both])
            keys = partners(node, side, asking)
            after = matches = flow.collect(flow.rows(b, keys))
            before = _undone(after, change_b, keys)
        added.append((old_a, after))
        removed.append((old_a, before))
    if not change_a.is_empty:  # Only now is the arrangement up to date.
        if matches is None:
            matches = flow.collect(_matching(flow, node, side, change_a.both))
        added.append((change_a.added, matches))
        removed.append((change_a.removed, matches))

    def joins(pairs: list[tuple[pl.DataFrame, pl.DataFrame]]) -> list[pl.LazyFrame]:
        needs_match = node.how in ("inner", "cross", "semi")
        return [
            _joined(flow, node, side, own, other)
            for own, other in pairs
            if own.height and (other.height or not needs_match)
        ]

    return joins(added), joins(removed)


def _crossing(flow: Flow, node: Join) -> pl.DataFrame:
    """The old left rows that pass with only one of the old and the new row on the right."""
    assert node.filtered is not None
    (join, condition), (left, right) = node.filtered, node.inputs
    passes, moved, bound = condition.fill_null(False), flow.change(left), flow.change(right)
    new, old = (conformed(it.lazy(), right.schema) for it in (bound.added, bound.removed))

    def crossing(rows: pl.LazyFrame) -> pl.DataFrame:
        marked = join.apply(conformed(rows, left.schema), new)
        marked = marked.select(*left.schema, passes.alias(_PASSES))
        found = join.apply(marked, old).filter(passes != pl.col(_PASSES))
        return flow.collect(found.select(flow.plan.needed[left]))

    change = Change(crossing(moved.added.lazy()), crossing(moved.removed.lazy()))
    return _undone(crossing(flow.rows(left, None)), change, None)


def _full(flow: Flow, node: Join) -> tuple[list[pl.LazyFrame], list[pl.LazyFrame]]:
    """For a full join, recompute the touched keys before and after the change."""
    changes = [flow.change(child) for child in node.inputs]
    pairs = {
        (left.column, right.column)
        for left, right in zip(*node.keys, strict=True)
        if left.column and right.column and left.dtype == right.dtype
    }
    names = [[pair[side] for pair in sorted(pairs)] for side in (0, 1)]
    keys: list[pl.DataFrame | None] = [None, None]
    if pairs and all(len(set(each)) == len(pairs) for each in names):
        renamed = changes[1].both.select(names[1]).rename(dict(zip(*names[::-1], strict=True)))
        touched = pl.concat([changes[0].both.select(names[0]), renamed]).unique()
        keys = [touched, touched.rename(dict(zip(*names, strict=True)))]
    new = [flow.collect(flow.rows(node.inputs[side], keys[side])) for side in (0, 1)]
    old = [_undone(new[side], changes[side], keys[side]) for side in (0, 1)]
    return [_joined(flow, node, 0, *new)], [_joined(flow, node, 0, *old)]


def _joined(
    flow: Flow,
    node: Join,
    side: int,
    own: pl.DataFrame | pl.LazyFrame,
    other: pl.DataFrame | pl.LazyFrame,
) -> pl.LazyFrame:
    inputs = [own.lazy(), other.lazy()]
    return run(flow.plan, node, inputs[::-1] if side else inputs)


def partners(node: Join, side: int, own: pl.DataFrame) -> pl.DataFrame | None:
    """The keys to look up on the other side for `own`. None if any row can match."""
    pairs = {
        theirs.column: (ours, theirs.dtype)
        for ours, theirs in zip(node.keys[side], node.keys[1 - side], strict=True)
        if theirs.column and _comparable(ours, theirs)
    }
    if not pairs:
        return None

    def values(key: Key, dtype: pl.DataType) -> pl.Series:
        found = own[key.column] if key.column else own.with_columns(key.value.alias(_KEY))[_KEY]
        return found if found.dtype == dtype else found.cast(dtype, strict=False)

    keys = distinct(pl.DataFrame({name: values(*pair) for name, pair in pairs.items()}))
    return keys if node.nulls_equal or not any(it.has_nulls() for it in keys) else keys.drop_nulls()


def _comparable(ours: Key, theirs: Key) -> bool:
    return ours.dtype == theirs.dtype or (ours.dtype.is_integer() and theirs.dtype.is_integer())


def _undone(new: pl.DataFrame, change: Change, keys: pl.DataFrame | None) -> pl.DataFrame:
    if change.is_empty:
        return new
    added, removed = change.added, change.removed
    if keys is not None:
        added, removed = collect_small(*(having_keys(it.lazy(), keys) for it in (added, removed)))
    kept = consolidate(new, added)
    if kept.removed.height:
        raise Unprovable("a row that an input's change added is not in that input")
    return stacked([kept.added, removed])


def _check_unique(flow: Flow, node: Join, side: int) -> None:
    """Enforce the join's `validate` on the whole side, not only on the rows that match."""
    child, keys = node.inputs[side], node.keys[side]
    if (added := flow.change(child).added).is_empty():
        return
    plain = list({key.column for key in keys if key.column})
    values = [key.value.alias(str(number)) for number, key in enumerate(keys)]
    found = flow.rows(child, added.select(plain).unique() if plain else None).select(values)
    if (found if node.nulls_equal else found.drop_nulls()).collect().is_duplicated().any():
        raise Unprovable("the keys of a join with validate are no longer unique")
