"""Following a PostgreSQL table. The slot advances only after the commit of what it has sent."""

from collections.abc import Mapping

from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import find_snapshot
from lakehouse_assets.delta.state.files import STATE_APP
from lakehouse_assets.errors import ConflictError, HistoryError
from lakehouse_assets.ingest.postgres.catalog import SourceTable, born_empty
from lakehouse_assets.ingest.postgres.server import Server
from lakehouse_assets.ingest.postgres.session import Session, connect
from lakehouse_assets.ingest.postgres.slot import Slot, snapshot_of
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.kafka.step import NO_GAPS
from lakehouse_assets.refresh.bronze.postgres.alterations import Alteration, alterations
from lakehouse_assets.refresh.bronze.postgres.loading import Loading
from lakehouse_assets.refresh.bronze.postgres.notices import left_out, numbers_as_text
from lakehouse_assets.refresh.bronze.postgres.ownership import is_copy, new_slot_name
from lakehouse_assets.refresh.bronze.postgres.survey import Standpoint, look_up, require, standpoint
from lakehouse_assets.refresh.bronze.step import BronzeStep
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.postgres import PostgresCursor, drop_statements

_QUIET_BYTES = 16 << 20
"""So much log with no change of the table makes a sensor or a watch ask for a refresh."""
_GAPS_KEPT = 20
_NOTHING_NEW = Decision("skip", "No change is new.")
_ON_BRANCH = Decision("skip", "A branch does not follow the slot, which is the original's.")


class PostgresStep(BronzeStep[Source]):
    """It decides again as it loads, since only then does it keep the slot's lock."""

    def __init__(
        self, target: Target, source: Source, url: DatabaseUrl, table: str, allow_gaps: bool
    ) -> None:
        super().__init__(target, source, PostgresCursor)
        self._url, self._table, self._allow_gaps = url, table, allow_gaps
        self._cursor = self._furthest.cursor_as(PostgresCursor)
        loaded = (BronzeState.of(target.standing.content) or BronzeState()).last_delivery
        self._undone = self._furthest.last_delivery - loaded
        self._quiet: Standpoint | None = None
        # Not the end of the log, or a busy table would never let a failing load back off.
        self.work: object = repr(source)
        if target.is_on_branch and self._furthest.source:
            self.decision = _ON_BRANCH
        else:
            with connect(url) as session:
                self.decision = self._decide(session)

    def skipped(self) -> None:
        """Let the server have the WAL that holds no change of this table."""
        if self.decision is _NOTHING_NEW and self._quiet:
            with connect(self._url) as session:
                slot = Slot(session, self._cursor.slot)
                # Had another process moved it meanwhile, this would set it back.
                state = slot.lock(waits=False) and slot.state()
                if state and state.confirmed == self._quiet.confirmed and not self._is_outdated():
                    slot.pass_quiet(self._target.name, self._cursor.lsn, self._quiet.start)

    def _checks(self) -> Mapping[str, Check]:
        count, sample = self._cursor.gap_count, tuple({"gap": it} for it in self._cursor.gaps)
        checked = max(count, self._furthest.last_delivery)
        check = Check(action="drop", checked=checked, failed=count, sample=sample)
        return {NO_GAPS: check} if self._allow_gaps else {}

    def _decide(self, session: Session) -> Decision:
        cursor = self._cursor
        is_free = not cursor.slot or Slot(session, cursor.slot).lock(waits=False)
        server, table = self._look_up(session)
        if not cursor.slot:
            return Decision("incremental", f"A snapshot of {table.name}.")
        if not is_free:
            return Decision("incremental", f"Another process is reading the slot {cursor.slot}.")
        slot = Slot(session, cursor.slot)
        found = self._standpoint(slot, server, table)
        if found.gap and not self._is_outdated():
            self._check_allowed(found.gap, table)
            return Decision("incremental", f"A new snapshot of {table.name}, as {found.gap}.")
        if not found.gap and (altered := self._alterations(session, table, cursor)):
            return Decision(
                "incremental", f"A new snapshot of {table.name}, as {altered[0].cause}."
            )
        if found.gap or _has_other_columns(cursor, table):
            return Decision("incremental", f"New changes of {table.name}.")
        if server.flushed > found.start:
            last, _ = slot.commits(server.flushed, found.resent + 1)
            if last and last[0] >= found.start:
                return Decision("incremental", f"New changes of {table.name}.")
        if (behind := server.flushed - found.confirmed) >= _QUIET_BYTES:
            self.work = (self.work, found.confirmed)
            return Decision("incremental", f"The slot is to release {behind >> 20:,} MB of WAL.")
        if behind:
            self._quiet = Standpoint(None, found.confirmed, server.flushed)
        return _NOTHING_NEW

    def _load(self) -> Decision:
        target, cursor = self._target, self._cursor
        with connect(self._url) as session:
            loading = Loading(session, self._source, self._staging, cursor, self._furthest)
            if target.is_on_branch:
                _, table = self._look_up(session)
                with snapshot_of(session, table, with_slot=False) as snapshot:
                    return loading.snapshot(snapshot, "", truncates=False)
            is_own = cursor.slot and not is_copy(target.log, cursor)
            slot = Slot(session, cursor.slot if is_own else new_slot_name(target))
            slot.lock(waits=True)
            if self._is_outdated():
                raise ConflictError(f"{target.name}: another process has loaded it meanwhile.")
            server, table = self._look_up(session)
            found = self._standpoint(slot, server, table) if cursor.slot else None
            loading.cursor = replace(cursor, home=target.log.store.uri, database=server.database)
            if found is None or found.gap:
                done = self._start(
                    session, loading, slot, server, table, found.gap if found else None
                )
            else:
                done = self._follow(session, loading, slot, server, table, found)
        self._cursor = loading.cursor
        said = left_out(cursor, loading.cursor, table)
        said += numbers_as_text(cursor, loading.cursor, self._source)
        self.warnings += [f"{target.name}: {it}" for it in said]
        return done

    def _start(
        self,
        session: Session,
        loading: Loading,
        slot: Slot,
        server: Server,
        table: SourceTable,
        gap: str | None,
    ) -> Decision:
        """Take a snapshot with a new slot, which becomes lasting only just before the commit."""
        name, cursor, advice = self._target.name, loading.cursor, self._cursor.slot_advice
        if gap:
            self._check_allowed(gap, table)
            self.warnings.append(f"{name}: changes may be lost, as {gap}. It took a new snapshot.")
            if cursor.system != server.system:
                self.warnings.append(f"{name}: the former server may still be up. {advice}")
            gaps = (*cursor.gaps, gap)[-_GAPS_KEPT:]
            cursor = replace(cursor, gaps=gaps, gap_count=cursor.gap_count + 1)
        require(session, table, slot.unfit(server, table, is_new=True))
        self.warnings += [
            f"{name}: a table that lay at the same path made the replication slot {it}. Unless "
            f"that table is still in use, release its WAL: {drop_statements(it)}"
            for it in slot.namesakes()
        ]
        slot.start_over(table)
        if not ((publication := slot.publication(table)) and publication.is_right):
            raise ConflictError(f"{name}: its publication was altered as its snapshot began.")
        loading.cursor = replace(
            cursor, slot=slot.name, system=server.system, publication=publication.stamp, last=(0, 0)
        )
        with snapshot_of(session, table, with_slot=True) as snapshot:
            cause = f", as {gap}" if gap else ""
            return loading.snapshot(snapshot, cause, truncates=bool(gap), new_slot=slot)

    def _follow(
        self,
        session: Session,
        loading: Loading,
        slot: Slot,
        server: Server,
        table: SourceTable,
        found: Standpoint,
    ) -> Decision:
        if found.confirmed < found.start:
            slot.advance(found.start)
        if not (causes := self._alterations(session, table, loading.cursor)):
            must = _has_other_columns(loading.cursor, table)
            loading.cursor = replace(loading.cursor, shape=table.shape)
            loading.changes(self._target.name, slot, found.start, server.flushed, must=must)
            if not loading.cursor.unexplained:
                return loading.outcome() or _NOTHING_NEW
            found = Standpoint(start=server.flushed)
        require(session, table, slot.unfit(server, table, is_new=False))
        causes = causes or self._alterations(session, table, loading.cursor)
        with snapshot_of(session, table, with_slot=True) as snapshot:
            # The cursor keeps the old shape, so that the snapshot stays due if this is killed.
            loading.changes(self._target.name, slot, found.start, snapshot.lsn, also=table.shape)
            removes = bool(loading.cursor.unexplained) or any(it.removes_keys for it in causes)
            done = loading.snapshot(snapshot, f", as {causes[0].cause}", truncates=removes)
        slot.advance(snapshot.lsn)
        return done

    def _look_up(self, session: Session) -> tuple[Server, SourceTable]:
        server, table = look_up(session, self._table, self._cursor)
        faults = [*table.unreadable(server.role), *table.unfit(session.version)]
        require(session, table, faults if self._target.is_on_branch else [*server.unfit(), *faults])
        return server, table

    def _standpoint(self, slot: Slot, server: Server, table: SourceTable) -> Standpoint:
        if is_copy(self._target.log, self._cursor):
            return Standpoint(f"it is a copy of {self._cursor.home}, whose slot it cannot share")
        if self._undone:
            return Standpoint(f"a restore took out {self._undone:,} load(s) of this table")
        return standpoint(slot, self._cursor, server, table)

    def _alterations(
        self, session: Session, table: SourceTable, cursor: PostgresCursor
    ) -> list[Alteration]:
        held = self._target.snapshot.metadata.schema if self._target.snapshot else ()
        logged = Slot(session, cursor.slot).transactions()
        empty = born_empty(session, table, cursor.shape, logged)
        return [*alterations(cursor, table.shape, empty, held)]

    def _is_outdated(self) -> bool:
        """Whether another process has committed a later cursor, and may have moved the slot."""
        then, now = self._target.snapshot, find_snapshot(self._target.log)
        return (then and then.transactions.get(STATE_APP)) != (
            now and now.transactions.get(STATE_APP)
        )

    def _check_allowed(self, gap: str, table: SourceTable) -> None:
        if not self._allow_gaps:
            back = " Or restore the version that had those loads." if self._undone else ""
            raise HistoryError(
                f"{self._target.name}: changes of {table.name} may be lost, as {gap}. To take a "
                "new snapshot after a truncate event, and record the gap, pass allow_gaps=True to "
                f"lh.Postgres.{back} Until then, a slot that is left keeps the server's WAL."
            )


def _has_other_columns(cursor: PostgresCursor, table: SourceTable) -> bool:
    """Or another key, partitions or labels, which must be recorded before they can be missed."""
    old, new = cursor.shape, table.shape
    columns, others = ([(it.number, it.modifier) for it in each.columns] for each in (old, new))
    return (columns, old.key, old.attached, old.labels) != (
        others,
        new.key,
        new.attached,
        new.labels,
    )
