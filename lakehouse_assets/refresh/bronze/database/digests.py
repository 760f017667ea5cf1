"""Storing the digests of the rows that a poll has seen, in parts of each range."""

from collections.abc import Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.operations.state_parts import put_part
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ingest.database.queries import Span
from lakehouse_assets.state.polling import CursorRange
from lakehouse_assets.state.records import Part

STORED = ("digest", "key", "weight")
WEIGHT = pl.col("weight")
_PART_ROWS = 200_000
_SPARE_PARTS = 16


class Digests:
    """Stages the digests of some spans: all of a new range's, and the changes to a kept one's."""

    def __init__(
        self, transaction: Transaction, pieces: Sequence[tuple[Span, CursorRange | None]]
    ) -> None:
        self.transaction, self._pieces = transaction, pieces
        self._kept = pl.col("place").is_in([at for at, (_, old) in enumerate(pieces) if old])
        self._parts: list[list[Part]] = [[*old.digests] if old else [] for _, old in pieces]
        self._rows, self._sums = [0] * len(pieces), [0] * len(pieces)
        self._held: list[pl.DataFrame] = []

    @property
    def ranges(self) -> list[CursorRange]:
        return [
            replace(
                old or CursorRange(high=span.high),
                rows=self._rows[at],
                checksum=str(self._sums[at]),
                digests=tuple(self._parts[at]) if self._rows[at] else (),
            )
            for at, (span, old) in enumerate(self._pieces)
        ]

    def add(self, rows: pl.DataFrame) -> None:
        totals = rows.group_by("place").agg(pl.len(), pl.col("digest").cast(pl.Int128).sum())
        for at, count, total in totals.rows():
            self._rows[at] += count
            self._sums[at] += total
        self._held.append(rows.remove(self._kept))
        if sum(it.height for it in self._held) >= _PART_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._put(pl.concat(self._held))
        self._held = []

    def patch(self, both: pl.DataFrame) -> None:
        """`both` has the rows now, and with the opposite weight the stored ones."""
        net = both.filter(self._kept).group_by("place", "digest", "key").agg(WEIGHT.sum())
        self._put(net.filter(WEIGHT != 0))

    def _put(self, rows: pl.DataFrame) -> None:
        for (at,), own in rows.partition_by("place", as_dict=True).items():
            if self._rows[at]:
                self._parts[at].append(put_part(self.transaction, own.select(STORED)))


def is_crowded(each: CursorRange) -> bool:
    return len(each.digests) > _SPARE_PARTS + each.rows // _PART_ROWS
