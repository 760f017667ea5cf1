"""Loading one poll of a database's table: one snapshot of the database, as one commit."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.ingest.database.opening import open_table
from lakehouse_assets.ingest.database.queries import all_rows, checksum
from lakehouse_assets.ingest.database.session import Rows, Session
from lakehouse_assets.ingest.database.values import Values
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.sources.database import DatabaseOptions
from lakehouse_assets.refresh.bronze.database.comparison import Comparison
from lakehouse_assets.refresh.bronze.database.ranges import RANGE_ROWS, coalesced, passed, settled
from lakehouse_assets.refresh.bronze.database.remaining import Remaining
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery, DeliveryLog
from lakehouse_assets.refresh.bronze.staging import Staging, explaining_misfits
from lakehouse_assets.refresh.bronze.step import BronzeStep
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.polling import DatabaseCursor, Mark
from lakehouse_assets.state.sources import FilesCursor

_UNCHANGED = Decision("skip", "Nothing is new.")
_ANOTHER_NAME = "Change it back, or give this dataset another name."


class _PollStep(BronzeStep[DatabaseOptions]):
    def __init__(self, target: Target, source: DatabaseOptions) -> None:
        super().__init__(target, source, DatabaseCursor)
        self._stored = target.standing.content.cursor_as(DatabaseCursor)
        self._last = self._furthest.last_delivery
        # Not the news, or a busy table would never let a failing load back off.
        self.work = repr(source)

    def _check_same(self, session: Session, column: str | None) -> None:
        stored, name = self._stored, self._target.name
        if stored.table and stored.table != session.name:
            raise DeclarationError(
                f'{name}: it was loaded from the table "{stored.table}", and cannot switch to '
                f'"{session.name}". {_ANOTHER_NAME}'
            )
        if stored.table and stored.column != column:
            raise DeclarationError(
                f"{name}: it was loaded with cursor={stored.column!r}, which cannot change. "
                + _ANOTHER_NAME
            )

    def _values(self, staging: Staging, session: Session) -> Values:
        """Stages the table's columns, so that one with no rows has them too."""
        columns = Columns([*(self._source.schema or ()), *staging.columns], (), staging.twins)
        names = columns.names_for(
            [it.name for it in session.columns], f'the table "{session.name}"'
        )
        values = Values(session, self._source, names)
        self._stage(staging, values, [[]])
        return values

    def _stage(self, staging: Staging, values: Values, batches: Iterable[Rows]) -> int:
        count = 0
        for rows in batches:
            with explaining_misfits(self._target.name):
                staging.insert(values.typed(rows), self._last + 1)
            count += len(rows)
        return count


class SnapshotStep(_PollStep):
    """With no cursor, a table that differs from the last poll's is one delivery, even if empty."""

    def __init__(self, target: Target, source: DatabaseOptions) -> None:
        super().__init__(target, source)
        with self._polled() as (session, now):
            news = Decision("incremental", f"A snapshot of {session.name} is due.")
        self.decision = news if now else _UNCHANGED

    @contextmanager
    def _polled(self) -> Iterator[tuple[Session, str | None]]:
        """With the table's checksum, unless that is the last snapshot's."""
        with open_table(self._source.url, self._source.table) as session:
            session.begin()
            self._check_same(session, None)
            now = f"{checksum(session)} {digest_of(sorted(it.name for it in session.columns))}"
            is_same = now == self._stored.checksum and self._stored.loaded == self._last
            yield session, None if is_same else now

    def _load(self) -> Decision:
        number = self._last + 1
        with self._polled() as (session, now), self._staging() as staging:
            if now is None:
                return _UNCHANGED
            count = self._stage(staging, self._values(staging, session), all_rows(session))
            if count != int(now.split()[0]):
                now = ""  # A table without transactions has changed meanwhile.
            # In a folder of its own, so that snapshot="folder" means the same.
            name, time = f"snapshot_{number}/rows", staging.time_ms * 10**6
            entry = Delivery(number, name, time, number, number, size=count)
            log = DeliveryLog(self._target.log, FilesCursor(delivery_log=self._stored.delivery_log))
            parts = log.extended(staging.transaction, [entry]).delivery_log
            cursor = DatabaseCursor(
                table=session.name, checksum=now, delivery_log=parts, loaded=number
            )
            reason = f"A snapshot of {session.name}, with {count:,} row{'s' * (count != 1)}."
            staging.commit(cursor, number, reason)
        return Decision("incremental", reason)


class CursorStep(_PollStep):
    """With `only_above`, deciding looks for no row at or below the highest cursor taken."""

    def __init__(
        self, target: Target, source: DatabaseOptions, *, only_above: bool = False
    ) -> None:
        super().__init__(target, source)
        if self._stored.loaded != self._last:
            raise HistoryError(
                f"{target.name}: a restore took out rows that the database need not hold any more. "
                "Restore the version that had them. To go on without them, then restore this one "
                "with replay=False."
            )
        self._mark: Mark | str | None = None if source.trust_default else "trust_default is off"
        with self._polled() as (session, cursor, mark):
            comparison = Comparison(session, cursor)
            if comparison.has_other_columns or comparison.has_rows_above():
                news: str | None = f"{session.name} has new rows or columns."
            elif not only_above and comparison.changed():
                news = f"Rows of {session.name} came, changed or left below the highest cursor."
            elif _settled_count(_with_mark(cursor, mark)) > _settled_count(cursor):
                news = f"Older rows of {session.name} need no more checking."
            else:
                news = None
        self.decision = Decision("incremental", news) if news else _UNCHANGED

    @contextmanager
    def _polled(self) -> Iterator[tuple[Session, DatabaseCursor, Mark | str]]:
        assert self._source.cursor is not None
        with open_table(self._source.url, self._source.table) as session:
            # First, so that what has committed by the mark is in this snapshot and later ones.
            mark = self._mark or session.mark(self._stored.column or self._source.cursor)
            self._mark = mark
            session.begin()
            column = session.column(self._source.cursor)
            if not column.is_ordered:
                raise DeclarationError(
                    f'"{column.name}" cannot be a cursor. Give a column of whole numbers, '
                    "decimals, dates, times or text, or leave cursor out to take snapshots."
                )
            self._check_same(session, column.name)
            cursor = self._stored
            if not cursor.table:
                keys = dict.fromkeys(it.name for it in (column, *session.columns) if it.is_key)
                keys = {column.name: None} | keys
                cursor = DatabaseCursor(table=session.name, column=column.name, keys=tuple(keys))
            self._check_keys(session)
            ranges = coalesced(cursor.ranges)
            if self._source.trust_default:
                ranges = settled(ranges, mark if isinstance(mark, Mark) else None)
            else:
                ranges = tuple(replace(it, is_settled=False) for it in ranges)
            yield session, replace(cursor, ranges=ranges), mark

    def _check_keys(self, session: Session) -> None:
        shapes = {it.name: it.shape for it in session.columns}
        for name in self._stored.keys:
            if shapes.get(name) != self._stored.shapes[name]:
                raise HistoryError(
                    f'{self._target.name}: "{name}" of {session.name} is gone or has another type, '
                    f"and it told the rows that were taken from new ones. {_ANOTHER_NAME}"
                )

    def _load(self) -> Decision:
        with self._polled() as (session, cursor, mark), self._staging() as staging:
            comparison, values = Comparison(session, cursor), self._values(staging, session)
            first, bronze, remaining = staging.transaction, self._target.snapshot, None
            if bronze and comparison.lacks_a_column:
                remaining = Remaining(session, values, cursor, bronze)
            count = self._stage(staging, values, comparison.new_rows(first, remaining))
            if staging.transaction is not first:
                comparison.move_to(staging.transaction, first)
            *ranges, nulls = comparison.ranges
            last = self._last + bool(count)
            cursor = _with_shapes(cursor, comparison.shapes, self._last + 1)
            cursor = replace(cursor, ranges=tuple(ranges), nulls=nulls)
            cursor = _with_mark(replace(cursor, loaded=last), mark)
            reason = f"{count:,} new row{'s' * (count != 1)} in {session.name}."
            unsettled = sum(it.rows for it in cursor.ranges if not it.is_settled)
            if isinstance(mark, str) and unsettled > 2 * RANGE_ROWS:
                reason += f" Each poll checks {unsettled:,} rows for late ones, since {mark}."
            staging.commit(cursor, last, reason)
        if remaining and remaining.unproved:
            self.warnings.append(
                f"{self._target.name}: a column of {session.name} is gone or has another type, and "
                f"{remaining.unproved:,} row(s) that were erased or trimmed here were told by "
                f"{', '.join(cursor.keys)} alone. If the table was made anew with other rows, give "
                "this dataset another name to load them all."
            )
        return Decision("incremental", reason)


def _with_shapes(cursor: DatabaseCursor, shapes: Mapping[str, str], number: int) -> DatabaseCursor:
    """`number` is that of the first delivery that can have them."""
    since = {
        name: cursor.since.get(name, 1) if cursor.shapes.get(name) == shape else number
        for name, shape in shapes.items()
    }
    return replace(cursor, shapes=shapes, since={k: it for k, it in since.items() if it > 1})


def _with_mark(cursor: DatabaseCursor, mark: Mark | str) -> DatabaseCursor:
    """For a cursor whose open ranges equal those of a snapshot that was taken after the mark."""
    if isinstance(mark, str):
        return cursor
    limit, waiting = passed(cursor.mark, mark)
    return replace(cursor, ranges=settled(cursor.ranges, mark, limit), mark=waiting)


def _settled_count(cursor: DatabaseCursor) -> int:
    return sum(it.is_settled for it in cursor.ranges)
