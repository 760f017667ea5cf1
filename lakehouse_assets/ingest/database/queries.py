"""The queries of a poll. The database alone compares cursors, by its own types and collations."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from lakehouse_assets.ingest.database.session import Column, Rows, Session


class Span(NamedTuple):
    """The rows whose cursor is above `low` and at most `high`. None is no limit."""

    low: str | None = None
    high: str | None = None
    is_null: bool = False
    """Instead, the rows with no cursor."""


def checksum(session: Session) -> str:
    """The table's count and the sum of its digests, which no order of the rows changes."""
    digest = session.digest(sorted(session.columns))
    query = f"SELECT count(*), {session.sum('d')} FROM (SELECT {digest} d FROM {session.table}) t"
    [(count, total)] = session.rows(query)
    return f"{count} {total or 0}"


def all_rows(session: Session, clauses: str = "", *more: str) -> Iterator[Rows]:
    texts = ", ".join([*(it.text for it in session.columns), *more])
    return session.batches(f"SELECT {texts} FROM {session.table} t {clauses}")


class CursorQueries:
    """Spans are given in ascending order, with that of the nulls last, and named by their place."""

    def __init__(self, session: Session, column: Column) -> None:
        self._session, self._column = session, column
        # With the table's alias, or ORDER BY would take the selected text of that name.
        self._cursor, self._from = f"t.{session.quote(column.name)}", f"FROM {session.table} t"

    def has_rows(self, span: Span) -> bool:
        if span.is_null and not self._column.is_nullable:
            return False
        # In order, or PostgreSQL scans the table in the hope of an early match.
        order = "" if span.is_null else f"ORDER BY {self._cursor}"
        query = f"SELECT 1 {self._from} WHERE {self._where([span])} {order} LIMIT 1"
        return bool(self._session.rows(query))

    def checksums(self, spans: Sequence[Span], digest: str) -> dict[int, tuple[int, int]]:
        """The count and the sum of the digests of each span that has rows."""
        rows = f"SELECT {self._place(spans)} p, {digest} d {self._from} WHERE {self._where(spans)}"
        query = f"SELECT p, count(*), {self._session.sum('d')} FROM ({rows}) r GROUP BY p"
        return {int(at): (int(count), int(total)) for at, count, total in self._session.rows(query)}

    def cuts(self, span: Span, step: int) -> list[str]:
        """The cursor of every `step`th row in the span, and of the last."""
        numbered = (
            f"SELECT {self._cursor} c, row_number() OVER (ORDER BY {self._cursor}) n, "
            f"count(*) OVER () total {self._from} WHERE {self._where([span])}"
        )
        bound, name = self._session.bound(self._column), self._session.quote(self._column.name)
        cut = f"SELECT c AS {name}, n AS {self._spare} FROM ({numbered}) r WHERE n % {step} = 0"
        found = self._session.rows(
            f"SELECT {bound} FROM ({cut} OR n = total) t ORDER BY {self._spare}"
        )
        return list(dict.fromkeys(it for (it,) in found if isinstance(it, str)))

    def digests(self, spans: Sequence[Span], **digests: str) -> Iterator[pl.DataFrame]:
        """These digests of each row, with its span's `place`."""
        selected = ", ".join([self._place(spans), *digests.values()])
        query = f"SELECT {selected} {self._from} WHERE {self._where(spans)} ORDER BY {self._cursor}"
        for rows in self._session.batches(query):
            columns = zip(["place", *digests], zip(*rows, strict=True), strict=True)
            yield pl.DataFrame([pl.Series(name, values).cast(pl.Int64) for name, values in columns])

    def rows(
        self, spans: Sequence[Span], *digests: str, among: Sequence[int] = ()
    ) -> Iterator[Rows]:
        """The rows in order, each ending in `digests`, and only if the last is `among` these."""
        where = self._where(spans)
        where += f" AND {digests[-1]} IN ({', '.join(map(str, among))})" if among else ""
        return all_rows(self._session, f"WHERE {where} ORDER BY {self._cursor}", *digests)

    @property
    def _spare(self) -> str:
        return "m" if self._column.name.lower() == "n" else "n"

    def _where(self, spans: Sequence[Span]) -> str:
        joined: list[Span] = []
        for span in spans:
            if joined and not span.is_null and joined[-1].high == span.low:
                span = Span(joined.pop().low, span.high)
            joined.append(span)
        return "(" + " OR ".join(map(self._within, joined)) + ")"

    def _within(self, span: Span) -> str:
        if span.is_null:
            return f"{self._cursor} IS NULL AND {self._is_no_date}"
        limits = [
            f"{self._cursor} {sign} {self._session.literal(self._column, bound)}"
            for sign, bound in ((">", span.low), ("<=", span.high))
            if bound is not None
        ]
        return " AND ".join(limits) or f"{self._cursor} IS NOT NULL"

    @property
    def _is_no_date(self) -> str:
        """To MySQL's WHERE, a zero date IS NULL."""
        return f"CASE WHEN {self._cursor} = {self._cursor} THEN 0 ELSE 1 END = 1"

    def _place(self, spans: Sequence[Span]) -> str:
        """A binary search, so that many spans cost little more than one."""

        def search(first: int, last: int) -> str:
            if first >= last:
                return str(first)
            middle = (first + last) // 2
            below, above = search(first, middle), search(middle + 1, last)
            within = self._within(Span(high=spans[middle].high))
            return f"CASE WHEN {within} THEN {below} ELSE {above} END"

        last = len(spans) - 1
        if not spans[last].is_null:
            return search(0, last)
        return f"CASE WHEN {self._cursor} IS NULL THEN {last} ELSE {search(0, last - 1)} END"
