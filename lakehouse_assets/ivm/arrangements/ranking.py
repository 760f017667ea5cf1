"""Finding the values of given ranks in groups' value counts, without reading all of a group.

A large group's values are cut into blocks. A directory has each block's lowest value, and its
number of rows as the weight. A group that is not in the directory is one block.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import WEIGHT
from lakehouse_assets.ivm.algebra.totals import Measure
from lakehouse_assets.ivm.arrangements.store import HIGH, LOW, VALUE, Arrangements, present, tallied
from lakehouse_assets.ivm.errors import Unprovable

GROUP = "__lh_group"
"""A group's row number among the groups that a change touches."""

# A block that is read with over twice as many values is cut again.
_BLOCK_VALUES = 1024
_BLOCK, _COUNT, _RANK, _START = "__lh_block", "__lh_count", "__lh_rank", "__lh_start"
_IS_LISTED = "__lh_is_listed"


@dataclass(frozen=True, eq=False)
class Ranking:
    counts: str
    """The name of the value counts."""
    keys: Sequence[str]
    measures: Sequence[Measure]

    def build(self, store: Arrangements, counts: pl.DataFrame) -> None:
        """`counts` are tallied, and sorted by the keys and the value."""
        starts = pl.any_horizontal(pl.col(it).ne_missing(pl.col(it).shift()) for it in self.keys)
        lowest = pl.lit(None, counts.schema[VALUE]).alias(LOW)
        whole = counts.with_columns(starts.cum_sum().alias(_BLOCK), lowest)
        self._list(store, _cut(whole).select(*self.keys, LOW, WEIGHT))

    def update(
        self, store: Arrangements, groups: pl.DataFrame, change: pl.DataFrame, asked: pl.Series
    ) -> list[pl.Series]:
        """Take in a change that the counts already have, and give each measure for each group.

        `groups` has the keys, `GROUP` and the accumulators. Only the `asked` groups get their
        true results. If there are none, no measure is given.
        """
        keys = groups.select(*self.keys, GROUP)
        before = present(store.find(self._directory, keys.drop(GROUP)))
        blocks = _blocks(self._numbered(before, keys), groups)
        moved = _sums(_placed(self._numbered(change, keys), blocks), blocks)
        blocks = blocks.with_columns((blocks[WEIGHT] + moved) * blocks[_IS_LISTED])
        after, results = blocks.select(GROUP, LOW, WEIGHT), []
        if asked.any():
            is_read = self._holds_a_rank(groups, blocks) & asked.gather(blocks[GROUP])
            values = self._values(store, keys, blocks, is_read)
            sums = _sums(values, blocks)
            if ((sums != blocks[WEIGHT]) & is_read & blocks[_IS_LISTED]).any():
                raise Unprovable("an operator's value counts do not add up")
            blocks = blocks.with_columns(sums.zip_with(is_read, blocks[WEIGHT]).alias(WEIGHT))
            results = self._results(groups, blocks, values, is_read)
            pieces = _cut(values.with_columns(blocks[LOW].gather(values[_BLOCK])))
            is_cut = blocks[_BLOCK].is_in(pieces[_BLOCK].implode())
            after = pl.concat([after.filter(~is_cut), pieces.select(after.columns)])
        listed = after.join(keys, GROUP).select(before.columns)
        self._list(store, pl.concat([listed, before.with_columns(-pl.col(WEIGHT))]))
        return results

    @property
    def _directory(self) -> str:
        return f"{self.counts}.blocks"

    def _list(self, store: Arrangements, blocks: pl.DataFrame) -> None:
        store.add(self._directory, tallied(blocks).sort(self.keys), self.keys)

    def _numbered(self, rows: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
        return rows.join(keys, self.keys, nulls_equal=True).drop(self.keys)

    def _holds_a_rank(self, groups: pl.DataFrame, blocks: pl.DataFrame) -> pl.Series:
        """For each block, whether a measure needs it. An unlisted group's size is not known."""
        sized = _sized(groups, blocks)
        places = pl.concat(_ranks(sized, measure)[_START] for measure in self.measures).drop_nulls()
        holding = blocks[WEIGHT].cum_sum().search_sorted(places, "right")
        return blocks[_BLOCK].is_in(holding.implode()) | ~blocks[_IS_LISTED]

    def _values(
        self, store: Arrangements, keys: pl.DataFrame, blocks: pl.DataFrame, is_read: pl.Series
    ) -> pl.DataFrame:
        """The counts of the blocks to be read, in order."""
        # The block after a group's last is the next group's first, whose bound is null.
        spans = blocks.with_columns(pl.col(LOW).shift(-1).alias(HIGH)).filter(is_read)
        found = store.find(self.counts, spans.join(keys, GROUP).select(*self.keys, LOW, HIGH))
        placed = _placed(self._numbered(found, keys), blocks)
        return present(placed.filter(is_read.gather(placed[_BLOCK]))).sort(_BLOCK, VALUE)

    def _results(
        self, groups: pl.DataFrame, blocks: pl.DataFrame, values: pl.DataFrame, is_read: pl.Series
    ) -> list[pl.Series]:
        skipped = (blocks[WEIGHT] * ~is_read).cum_sum().gather(values[_BLOCK])
        ends, sized = values[WEIGHT].cum_sum() + skipped, _sized(groups, blocks)
        results = []
        for measure in self.measures:
            ranks = _ranks(sized, measure)
            at = ends.search_sorted(ranks[_START].fill_null(-1), "right")
            picked = pl.lit(values[VALUE]).gather(
                pl.when(pl.col(_START).is_not_null()).then(at), null_on_oob=True
            )
            rows = ranks.with_columns(picked.alias(VALUE))
            own = pl.col(VALUE).filter(pl.col(_RANK).is_not_null())
            result = measure.of_ranked(own, pl.col(_COUNT).first()).alias(VALUE)
            results.append(rows.group_by(GROUP, maintain_order=True).agg(result)[VALUE])
        return results


def _blocks(listed: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """The groups' blocks in order. Each group's first has no lower bound, and may be empty."""
    firsts = groups.select(GROUP, pl.lit(0, pl.Int64).alias(WEIGHT))
    blocks = pl.concat([listed, firsts], how="diagonal").group_by(GROUP, LOW).agg(pl.sum(WEIGHT))
    is_listed = pl.col(GROUP).is_in(listed[GROUP].implode()).alias(_IS_LISTED)
    return blocks.sort(GROUP, LOW).with_row_index(_BLOCK).with_columns(is_listed)


def _placed(counts: pl.DataFrame, blocks: pl.DataFrame) -> pl.DataFrame:
    """The counts with the block of each."""
    bounds = blocks.select(GROUP, pl.col(LOW).alias(VALUE), _BLOCK)
    merged = pl.concat([bounds, counts], how="diagonal").sort(GROUP, VALUE, maintain_order=True)
    return merged.with_columns(pl.col(_BLOCK).forward_fill()).drop_nulls(WEIGHT)


def _sums(placed: pl.DataFrame, blocks: pl.DataFrame) -> pl.Series:
    sums = placed.group_by(_BLOCK).agg(pl.sum(WEIGHT))
    return pl.zeros(blocks.height, pl.Int64, eager=True).scatter(sums[_BLOCK], sums[WEIGHT])


def _sized(groups: pl.DataFrame, blocks: pl.DataFrame) -> pl.DataFrame:
    """The groups with their numbers of values, and where each starts, laid end to end."""
    counts = blocks.group_by(GROUP, maintain_order=True).agg(pl.sum(WEIGHT))[WEIGHT]
    return groups.hstack([counts.alias(_COUNT), (counts.cum_sum() - counts).alias(_START)])


def _ranks(sized: pl.DataFrame, measure: Measure) -> pl.DataFrame:
    """The ranks that a measure needs, each with its place among all groups' values, if it has one.

    A group that needs none has one row, with a null rank.
    """
    ranks = sized.select(GROUP, _COUNT, _START, measure.ranks(pl.col(_COUNT)).alias(_RANK))
    place = pl.when(pl.col(_RANK) >= 0).then(pl.col(_START) + pl.col(_RANK))
    return ranks.explode(_RANK, empty_as_null=True).with_columns(place.alias(_START))


def _cut(values: pl.DataFrame) -> pl.DataFrame:
    """Of sorted counts, those in oversized blocks, each with the `LOW` of a smaller block."""
    run = values[_BLOCK].rle_id()
    lengths = values[_BLOCK].rle().struct.field("len")
    place = pl.int_range(pl.len()) - (lengths.cum_sum() - lengths).gather(run)
    large = values.with_columns(place.alias(_RANK)).filter(lengths.gather(run) > 2 * _BLOCK_VALUES)
    place, value = pl.col(_RANK), pl.col(VALUE)
    # The two zeros are equal, so no bound can part them.
    starts = (place == 0) | ((place % _BLOCK_VALUES == 0) & (value != value.shift()))
    start = pl.when(starts).then(pl.int_range(pl.len())).forward_fill()
    return large.with_columns(
        pl.when(place == 0).then(LOW).otherwise(value).gather(start).alias(LOW)
    )
