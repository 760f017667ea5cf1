"""Finding the rows that a table has and bronze has not taken, in one snapshot of the database.

A cursor alone cannot tell: a row may commit with a value at or below the highest one seen. So the
state has a digest of each row taken, and a checksum for each range of cursors. A range whose
checksum differs from the database's is compared digest by digest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.operations.state_parts import put_part, scan_part
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.ingest.database.queries import CursorQueries, Span
from lakehouse_assets.ingest.database.session import Rows, Session
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.refresh.bronze.database.digests import STORED, WEIGHT, Digests, is_crowded
from lakehouse_assets.refresh.bronze.database.ranges import RANGE_ROWS
from lakehouse_assets.refresh.bronze.database.remaining import Remaining
from lakehouse_assets.state.polling import CursorRange, DatabaseCursor
from lakehouse_assets.state.records import Part

_DIGESTS_IN_A_QUERY = 2_000
_DIGESTS_IN_A_SCAN = 2_000_000


class Comparison:
    """`ranges` are the stored ones and then that of the nulls. `new_rows` renews them."""

    def __init__(self, session: Session, stored: DatabaseCursor) -> None:
        assert stored.column is not None
        self._queries = CursorQueries(session, session.column(stored.column))
        self.ranges = [*stored.ranges, stored.nulls]
        self._stored_parts = {part for it in self.ranges for part in it.digests}
        self.shapes = {it.name: it.shape for it in session.columns}
        self.has_other_columns = self.shapes != stored.shapes
        self._digest = session.digest(sorted(session.columns))
        self._key = session.digest([session.column(it) for it in stored.keys])
        self.lacks_a_column = not stored.shapes.items() <= self.shapes.items()
        known = sorted(it for it in session.columns if it.name in stored.shapes)
        self._match = self._digest if self.lacks_a_column or not known else session.digest(known)
        self._survivors = 0

    def has_rows_above(self) -> bool:
        """The cheap look: whether a row lies above all that were taken."""
        return not self.ranges[-2].rows and self._queries.has_rows(self._spans()[-2])

    def changed(self, *, settled: bool = False) -> list[int]:
        """The places of the settled ranges, or of the others, that differ from the database's."""
        spans, ranges = self._spans(), self.ranges
        places = [at for at, it in enumerate(ranges) if it.is_settled == settled]
        found = [at for at in places if not ranges[at].rows and self._queries.has_rows(spans[at])]
        if filled := [at for at in places if ranges[at].rows]:
            sums = self._queries.checksums([spans[at] for at in filled], self._digest)
            taken = ((ranges[at].rows, int(ranges[at].checksum)) for at in filled)
            found += compress(filled, (sums.get(n) != it for n, it in enumerate(taken)))
        return sorted(found)

    def new_rows(self, transaction: Transaction, remaining: Remaining | None) -> Iterator[Rows]:
        """The digests are staged in `transaction`. `remaining` is needed if it `lacks_a_column`."""
        if self.has_other_columns:
            yield from self._compared(transaction, range(len(self.ranges)), remaining)
            return
        crowded = (at for at, it in enumerate(self.ranges) if is_crowded(it) and not it.is_settled)
        changed = sorted({*self.changed(), *crowded})
        self._survivors = sum(
            it.rows for at, it in enumerate(self.ranges[:-1]) if not it.is_settled
            if at not in changed
        )  # fmt: skip
        yield from self._compared(transaction, changed)
        if not self._survivors:  # It was emptied or made anew, and its cursor may have gone back.
            yield from self._compared(transaction, self.changed(settled=True))

    def move_to(self, transaction: Transaction, first: Transaction) -> None:
        """Stage the new digests again, as a wider column has replaced the `first` transaction."""
        first.staging.make_durable()

        def moved(part: Part) -> Part:
            if part in self._stored_parts:
                return part
            return put_part(transaction, scan_part(first.log, part).collect())

        self.ranges = [replace(it, digests=tuple(map(moved, it.digests))) for it in self.ranges]

    def _spans(self) -> list[Span]:
        bounds = [None, *(it.high for it in self.ranges[:-1])]
        return [*(Span(*it) for it in pairwise(bounds)), Span(is_null=True)]

    def _compared(
        self, transaction: Transaction, places: Iterable[int], remaining: Remaining | None = None
    ) -> Iterator[Rows]:
        spans, groups = self._spans(), defaultdict(list)
        for at in places:
            groups[bool(self.ranges[at].rows)].append(at)
        now: dict[int, list[CursorRange]] = defaultdict(list)
        for had_rows, group in sorted(groups.items(), reverse=True):
            pieces = [(at, it) for at in group for it in self._pieces(self.ranges[at], spans[at])]
            digests = Digests(transaction, [it for _, it in pieces])
            yield from self._taken(digests, pieces, remaining, had_rows=had_rows)
            for (at, _), each in zip(pieces, digests.ranges, strict=True):
                now[at].append(each)
        self.ranges = [new for at, old in enumerate(self.ranges) for new in now.get(at, [old])]

    def _pieces(self, old: CursorRange, span: Span) -> list[tuple[Span, CursorRange | None]]:
        """The spans that take its place, with the range itself if its digests are only added to."""
        is_last = span.high is None and not span.is_null
        if old.rows and not (is_last or self.has_other_columns or is_crowded(old)):
            return [(span, old)]
        is_cut = is_last or (old.rows > 2 * RANGE_ROWS and not span.is_null)
        cuts = (
            [it for it in self._queries.cuts(span, RANGE_ROWS) if it != span.high] if is_cut else []
        )
        ends = pairwise([span.low, *cuts, span.high])
        return [(Span(low, high, span.is_null), None) for low, high in ends]

    def _taken(
        self,
        digests: Digests,
        pieces: Sequence[tuple[int, tuple[Span, CursorRange | None]]],
        remaining: Remaining | None,
        *,
        had_rows: bool,
    ) -> Iterator[Rows]:
        spans, spill = [span for _, (span, _) in pieces], Spill({"match": pl.Int64()})
        wanted, is_compared = {"digest": self._digest, "key": self._key}, had_rows and not remaining
        if is_compared and self.has_other_columns:
            wanted["match"] = self._match
        for rows in self._queries.digests(spans, **wanted):
            digests.add(rows := rows.with_columns(weight=pl.lit(1, pl.Int64)))
            if is_compared:
                match = rows["match" if "match" in wanted else "digest"]
                spill.add(rows.select("place", *STORED, match=match, is_old=False))
        digests.flush()
        if not had_rows:
            count = sum(it.rows for it in digests.ranges)
            yield from _counted(self._queries.rows(spans), count) if count else ()
            return
        stored = (
            scan_part(digests.transaction.log, part)
            .collect()
            .with_columns(place=pl.lit(place, pl.Int64))
            for at, place in {at: place for place, (at, _) in enumerate(pieces)}.items()
            for part in self.ranges[at].digests
        )
        if remaining:
            found = remaining.fresh(stored, self._queries.rows(spans, self._digest, self._key))
        else:
            for old in stored:
                old = old.with_columns(-WEIGHT)
                spill.add(old.select("place", *STORED, match="digest", is_old=True))
            spill.reserve(3 * spill.size)  # For the groupings.
            found = (self._fresh(digests, rows) for rows in spill.by_slice())
        for fresh in _gathered(found):
            yield from _counted(self._fetched(spans, fresh), int(fresh["count"].sum()))

    def _fresh(self, digests: Digests, rows: pl.DataFrame) -> pl.DataFrame:
        """How many rows to take with each `match`: identical rows count one by one."""
        digests.patch(rows)
        is_old = pl.col("is_old")
        counts = rows.group_by("match").agg(
            was=-(WEIGHT * is_old).sum(), now=(~is_old).sum().cast(pl.Int64)
        )
        self._survivors += counts.select(pl.min_horizontal("was", "now").sum()).item() or 0
        return counts.select("match", count=pl.col("now") - pl.col("was")).filter(
            pl.col("count") > 0
        )

    def _fetched(self, spans: Sequence[Span], fresh: pl.DataFrame) -> Iterator[Rows]:
        among = fresh["match"].to_list() if fresh.height <= _DIGESTS_IN_A_QUERY else []
        fresh = fresh.sort("match")
        matches, left = fresh["match"], fresh["count"].to_numpy().copy()
        for rows in self._queries.rows(spans, self._match, among=among):
            found = pl.Series([it[-1] for it in rows]).cast(pl.Int64)
            places = matches.search_sorted(found).clip(upper_bound=len(matches) - 1)
            kept = []
            for at in (matches.gather(places) == found).arg_true():
                if left[place := places[at]]:
                    left[place] -= 1
                    kept.append(rows[at])
            if kept:
                yield kept


def _gathered(found: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """In few frames, since the database scans the spans again for each."""
    held: list[pl.DataFrame] = []
    for fresh in (it for it in found if it.height):
        held.append(fresh)
        if sum(it.height for it in held) >= _DIGESTS_IN_A_SCAN:
            yield pl.concat(held)
            held = []
    if held:
        yield pl.concat(held)


def _counted(batches: Iterable[Rows], wanted: int) -> Iterator[Rows]:
    for rows in batches:
        wanted -= len(rows)
        yield rows
    if wanted:
        raise ConflictError(
            "the table changed between two queries of one transaction, as one of MyISAM or a view "
            "of the clock can. Nothing was committed. Poll a table that has transactions."
        )
