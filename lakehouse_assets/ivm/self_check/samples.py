"""Builds the self-check's samples: a few real rows, varied so that every operator has work."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import chain, cycle, islice

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.nodes import Join, Node, Origin, RowWise, Source
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_of

Version = Sequence[pl.DataFrame]
"""The rows of each input at one time."""

_READ = 64
_REAL_ROWS, _PASSING_ROWS, _COPIES = 12, 8, 28
_DUPLICATES, _NULLS = 3, 5
# The versions that a row is in. Many rows come and go, then one, then some come, then most go.
_ONE_COMES, _ONE_GOES = "00111", "11000"
_LIVES = ("11110", "01111", "11111", "10000", "00010", "11110", "10000", "01110", "00011")


class Variation(IntEnum):
    """How far a sample departs from the real rows. A function may raise on any but `NONE`."""

    NEW_VALUES = 3
    """Copies of rows also get nulls and made-up numbers."""
    COPIES = 2
    """Rows are copied, whole or with values of other rows."""
    MATCHING_KEYS = 1
    """The keys of joins are overwritten, so that rows meet."""
    NONE = 0


def real_rows(
    plan: ViewPlan, inputs: Sequence[pl.LazyFrame], *, may_search: bool
) -> list[pl.DataFrame]:
    """Take a few rows of each input. With `may_search`, rows that pass the filters come first."""
    chosen = []
    for number, rows in enumerate(inputs):
        first = rows.head(_READ).collect()
        spread = first.gather_every(max(first.height // _REAL_ROWS, 1))
        passing = _passing(plan, number, rows) if may_search else []
        chosen.append(pl.concat([*passing, spread]).head(_REAL_ROWS))
    return chosen


def draw_versions(plan: ViewPlan, real: Version, variation: Variation, seed: int) -> list[Version]:
    """Build successive versions of the inputs, in which rows are added and removed."""
    chance = random.Random(seed)
    frames = _with_matching_keys(plan, real) if variation >= Variation.MATCHING_KEYS else real
    versions: list[list[pl.DataFrame]] = [[] for _ in _LIVES[0]]
    for rows in frames:
        if variation >= Variation.COPIES and rows.height:
            rows = pl.concat([rows, _copies(rows, variation, chance)])
        places = [*islice(chain(_LIVES[:2], (_ONE_COMES, _ONE_GOES), cycle(_LIVES)), rows.height)]
        chance.shuffle(places)
        for step, version in enumerate(versions):
            kept = pl.Series([it[step] == "1" for it in places], dtype=pl.Boolean)
            version.append(rows.filter(kept).rechunk())
    return [*versions]


def _passing(plan: ViewPlan, number: int, rows: pl.LazyFrame) -> list[pl.DataFrame]:
    """Find rows of an input that pass as many as possible of the filters on its columns."""
    found, own = [], rows.collect_schema().names()
    hidden = [f"__lh_own_{name}" for name in own]
    rows = rows.select(pl.all().name.prefix("__lh_own_"))
    for node in plan.nodes:
        if not isinstance(node, RowWise) or node.condition is None:
            continue
        (child,) = node.inputs
        traced = {name: _traced(child, name) for name in columns_of(node.condition, child.schema)}
        columns = {name: it[1] for name, it in traced.items() if it and it[0] == number}
        if not columns or len(columns) < len(traced):
            continue
        seen = rows.with_columns(pl.col(f"__lh_own_{v}").alias(k) for k, v in columns.items())
        narrowed = seen.filter(node.condition).select(hidden)
        # A filter may count on an earlier step to spare it some rows.
        with suppress(pl.exceptions.PolarsError, DataError):
            if (some := narrowed.head(_PASSING_ROWS).collect()).height:
                rows, found = narrowed, [some.rename(dict(zip(hidden, own, strict=True)))]
    return found


def _traced(node: Node, name: str | None) -> Origin | None:
    """The input column that a node's column copies unchanged, if there is one."""
    while name is not None and not isinstance(node, Source):
        origins = [node.passes[name]] if name in node.passes else sorted(node.lineage.get(name, ()))
        if not origins or (name not in node.passes and not isinstance(node, Join)):
            return None
        node, name = node.inputs[origins[0][0]], origins[0][1]
    return (node.number, name) if isinstance(node, Source) and name is not None else None


def _joined_columns(plan: ViewPlan) -> Iterator[tuple[Origin, Origin]]:
    for node in plan.nodes:
        for keys in zip(*node.keys, strict=True) if isinstance(node, Join) else ():
            left, right = (_traced(n, key.column) for n, key in zip(node.inputs, keys, strict=True))
            if left and right and left != right:
                yield left, right


def _with_matching_keys(plan: ViewPlan, real: Version) -> list[pl.DataFrame]:
    """Give joined columns the same values, so that rows at the same position match."""
    groups: list[set[Origin]] = []
    for pair in _joined_columns(plan):
        linked = [group for group in groups if group.intersection(pair)]
        groups = [group for group in groups if group not in linked] + [set(pair).union(*linked)]
    frames = list(real)
    for group in groups:
        columns = [real[number][name] for number, name in sorted(group)]
        values = max(columns, key=lambda it: it.n_unique())
        for number, name in group if len(values) else ():
            places = [place % len(values) for place in range(frames[number].height)]
            fitted = values.gather(places).cast(frames[number].schema[name], strict=False)
            frames[number] = frames[number].with_columns(fitted.alias(name))
    return frames


def _copies(rows: pl.DataFrame, variation: Variation, chance: random.Random) -> pl.DataFrame:
    """Make extra rows: a few exact duplicates, then copies with some values replaced."""
    originals = [chance.randrange(rows.height) for _ in range(_COPIES)]
    columns = []
    for values in rows.iter_columns():
        is_bold = variation >= Variation.NEW_VALUES
        pool, varied = _with_new_values(values) if is_bold else values, range(_DUPLICATES, _COPIES)
        places: list[int | None] = [*originals]
        for number in chance.sample(varied, len(varied) // 3):
            places[number] = chance.randrange(len(pool))
        for number in chance.sample(varied, _NULLS) if is_bold else ():
            places[number] = None
        columns.append(pool.gather(pl.Series(places, dtype=pl.UInt32)))
    return pl.DataFrame(columns)


def _with_new_values(values: pl.Series) -> pl.Series:
    more, dtype = [], values.dtype
    if values.n_unique() < 4 and (dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)):
        day = 86_400 * 10**6 if dtype == pl.Datetime else 1
        first = values.head(1).cast(pl.Int64, strict=False).fill_null(0)
        more += [(first + day * step).cast(dtype, strict=False) for step in (1, 2, 40)]
    return pl.concat([values, *more])
