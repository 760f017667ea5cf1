"""Reading only those rows of a streaming table's lookups that its new rows can match."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import (
    Constant,
    Join,
    Keyed,
    Node,
    RowWise,
    Source,
    Union,
    conformed,
    push_keys,
)
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.change_rules.join_rules import partners
from lakehouse_assets.ivm.polars_plan.format.codec import placeholder

Fetch = Callable[[int, Sequence[str], pl.DataFrame | None], pl.LazyFrame]
"""These columns of the input with this number, in order: at least the rows with these keys."""

# More new rows than this stream past the whole lookup, and pay for reading it.
_MOST_ROWS, _MOST_BYTES = 100_000, 64 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Constant):
    """The steps `side` over lookups. Its `frame` has no rows: `joined_inputs` gives them."""

    side: Node
    fetch: Fetch

    @classmethod
    def of(cls, side: Node, fetch: Fetch) -> "Lookup":
        frame = placeholder(side.schema)
        return cls(label="lookup", schema=side.schema, frame=frame, side=side, fetch=fetch)

    def rows(self, columns: Sequence[str], keys: pl.DataFrame | None) -> pl.LazyFrame:
        """Right in these columns, for these keys. Rows of other keys may be missing or wrong."""
        asked = defaultdict(list)
        for number, own in _source_keys(self.side, keys):
            asked[number].append(own)
        used = _source_columns(self.side, columns)

        def run(node: Node) -> pl.LazyFrame:
            if node.original:
                return node.original.run([run(child) for child in node.original.inputs])
            if isinstance(node, Constant):
                return node.frame
            assert isinstance(node, Source)
            own = asked[node.number][0] if len(asked[node.number]) == 1 else None
            needed = used[node.number].union(() if own is None else own.columns) or node.schema
            rows = self.fetch(node.number, [it for it in node.schema if it in needed], own)
            # Polars prunes what is not needed, so nulls can stand in for it.
            return conformed(rows, node.schema)

        return run(self.side)


def joined_inputs(root: Node, join: Join, inputs: Sequence[pl.LazyFrame]) -> list[pl.LazyFrame]:
    """The join's inputs, with a `Lookup` among them narrowed to the other side's keys."""
    frames = list(inputs)
    for side, lookup in enumerate(join.inputs):
        if isinstance(lookup, Lookup):
            keys = None
            # `validate` is about all of the lookup's rows.
            if side not in join.unique_sides and any(key.column for key in join.keys[side]):
                # Polars may have spared the rows that fail here, by moving a later filter.
                with suppress(Exception, pl.exceptions.PanicException):
                    if (new := _if_few(frames[1 - side])) is not None:
                        # They are computed once, since a function need not repeat its values.
                        keys, frames[1 - side] = partners(join, 1 - side, new), new.lazy()
            frames[side] = lookup.rows(ViewPlan(root).needed[lookup], keys)
    return frames


def _if_few(rows: pl.LazyFrame) -> pl.DataFrame | None:
    held, count, size = [pl.DataFrame(schema=rows.collect_schema())], 0, 0.0
    for batch in rows.collect_batches():
        held.append(batch)
        count, size = count + batch.height, size + batch.estimated_size()
        if count > _MOST_ROWS or size > _MOST_BYTES:
            return None
    return pl.concat(held)


def _source_columns(side: Node, columns: Sequence[str]) -> dict[int, set[str]]:
    """The columns of each input that these columns of `side` depend on."""
    lineage = {name: frozenset([(0, name)]) for name in columns}
    schema = pl.Schema({name: side.schema[name] for name in columns})
    plan = ViewPlan(Node(label="select", schema=schema, inputs=(side,), lineage=lineage))
    used = defaultdict(set)
    for node, names in plan.needed.items():
        if isinstance(node, Source):
            used[node.number].update(names)
    return used


def _source_keys(
    node: Node, keys: pl.DataFrame | None
) -> Iterator[tuple[int, pl.DataFrame | None]]:
    """For each path to an input, the keys of its rows that decide the node's rows with `keys`."""
    if isinstance(node, Source):
        yield node.number, keys
    for number, child in enumerate(node.inputs):
        yield from _source_keys(child, None if keys is None else _pushed(node, keys, number))


def _pushed(node: Node, keys: pl.DataFrame, number: int) -> pl.DataFrame | None:
    own = push_keys(node, keys, number)
    match node:
        case RowWise():
            return own
        case Join() if number in node.linear_sides and number not in node.unique_sides:
            return own
        case Keyed() if own is not None and node.premise is None:
            names = [it for it in own.columns if it in {key.column for key in node.keys.values()}]
            return own[names] if names else None
        case Union():
            names = [
                it for it in keys.columns if node.inputs[number].schema.get(it) == keys.schema[it]
            ]
            return keys[names] if names else None
    return None
