"""Checking one rule across rows from the change.

Its state has, for each key of the table, the number of its rows and whether they break the rule.
A change touches only its own keys there, however the table's files are laid out. The state has
no value of a referenced table, which is searched for the keys that are new or that it lost.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.model.cells import Sample, as_text
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.expectations import SIGN, Keys, TableRule, Variation
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh.expectations.rule_rows import (
    RuleRows,
    are_comparable,
    changes_after,
    exactly,
    keeps_history,
)
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.state.records import Parts
from lakehouse_assets.state.tables import RuleState

_THEIRS, _ROWS, _BREAKS = "theirs", "rows", "breaks"
_SAMPLE_KEYS, _COMPARED_WITH_SAMPLE = 5, 1000


@dataclass(frozen=True, eq=False)
class KeyCounts:
    """A rule on one version of its table. `parent` is the referenced table, if that is another."""

    dataset: Dataset
    rule: TableRule[Dataset]
    table: Snapshot
    parent: Input | None
    stored: RuleState | None

    @cached_property
    def digest(self) -> str:
        rule, theirs = self.rule, self._theirs and self._theirs.identity
        reads = [self._ours.identity, theirs, self.parent is None]
        return digest_of([rule.kind, rule.action, rule.keys.logic, reads])

    @property
    def news(self) -> str | None:
        """Why the stored result no longer holds for the table as it stands, if so."""
        try:
            if self.stored is None or self.stored.of != self.digest:
                return "it is new or has changed"
            if self.stored.day != self._day:
                return f"the day is now {self._day}"
        except DeclarationError:
            # The refresh may bring the column, and else it says what is wrong.
            return "its columns have changed"
        changes = changes_after(self.table, self.stored.version)
        if changes is None or changes.data_commits:
            return "the table's rows have changed"
        if self.parent and ((moved := self.parent.movement(())).lost or moved.changed_rows):
            return f"{moved.name} has changed"
        return None

    def staged(self, transaction: Transaction) -> RuleState:
        """Check the transaction, of which `table` is the outcome, and stage the new counts."""
        try:
            return self._from_change(transaction)
        except (Unprovable, HistoryError):
            theirs = [self._theirs.all()] if self._theirs else []
            return self._counted(transaction, None, [self._ours.all()], theirs)

    def _from_change(self, transaction: Transaction) -> RuleState:
        stored, base, parent = self.stored, transaction.snapshot, self.parent
        if stored is None or base is None or stored.of != self.digest:
            raise Unprovable("it has no counts yet")
        if stored.day != self._day or self._variation == "always":
            raise Unprovable("the rows that stay may count otherwise now")
        if not transaction.files.change_files and len(transaction.files.removed) == len(base.files):
            raise Unprovable("the change is as large as the table")
        if (edits := changes_after(base, stored.version)) is None:
            raise Unprovable("the table's changes cannot be followed")

        def own(rows: RuleRows) -> list[pl.LazyFrame]:
            if not edits.data_commits:
                return [*rows.staged(transaction)]
            if base.metadata.struct != self.table.metadata.struct:
                raise Unprovable("the table's changes have other columns")
            edits.check(rows.columns)
            return [rows.logged(edits), *rows.staged(transaction)]

        theirs = own(self._theirs) if self._theirs and not parent else []
        if self._theirs and parent and not parent.has_same_files:
            if (moved := parent.movement(self._theirs.columns)).lost:
                raise Unprovable(moved.lost)
            theirs = [self._theirs.logged(parent.changes)] if moved.changed_rows else []
        return self._counted(transaction, stored, own(self._ours), theirs)

    def _counted(
        self,
        transaction: Transaction,
        stored: RuleState | None,
        ours: Sequence[pl.LazyFrame],
        theirs: Sequence[pl.LazyFrame],
    ) -> RuleState:
        """Add the signed rows of both tables to `stored`, a slice of the keys at a time."""
        check = stored.check if stored else Check(action=self.rule.action, checked=0, failed=0)
        counts = KeyedRows(transaction.log, self._keys, stored.counts if stored else ())
        spill = Spill(self._types)
        if ours:
            rows = pl.concat(ours)
            more = rows.select(pl.col(SIGN).sum()).collect().item()
            check = replace(check, checked=check.checked + more)
            spill.extend(self._keyed(rows).with_columns(pl.lit(0, pl.Int64).alias(_THEIRS)))
        if theirs:
            spill.extend(self._as_ours(pl.concat(theirs)))
        transaction.is_sliced = spill.slices.count > 1
        staged: list[Parts] = []
        for signed in spill.by_slice() if spill.height else ():
            if (touched := self._touched(signed, counts, is_whole=stored is None)).height:
                check = self._adjusted(check, touched)
                staying = touched.filter(pl.col(_ROWS) > 0).select(*self._keys, _ROWS, _BREAKS)
                staged.append(counts.replacing(transaction, staying, touched[self._keys]).parts)
        if transaction.is_sliced:
            staged = [counts.extended(transaction, [it[-1] for it in staged]).parts]
        return RuleState(
            of=self.digest,
            version=self.table.version,
            check=check,
            counts=staged[0] if staged else counts.parts,
            parent=self.parent.cursor if self.parent else None,
            day=self._day,
        )

    def _touched(self, signed: pl.DataFrame, counts: KeyedRows, *, is_whole: bool) -> pl.DataFrame:
        """The keys whose count or verdict changes: with both, and with `had` and `broke` before."""
        keys, change, theirs = self._keys, pl.col(SIGN), pl.col(_THEIRS)
        net = signed.group_by(keys).agg(change.sum(), theirs.sum())
        net = net.filter((change != 0) | (theirs != 0))
        if counts.parts and net.height:
            old = counts.scan(net[keys]).rename({_ROWS: "had", _BREAKS: "broke"}).collect()
            net = net.join(old, on=keys, how="left", nulls_equal=True)
            net = net.with_columns(pl.col("had").fill_null(0), pl.col("broke").fill_null(False))
        else:
            net = net.with_columns(had=pl.lit(0, pl.Int64), broke=False)
        had, rows = pl.col("had"), pl.col(_ROWS)
        net = net.filter((change != 0) | (had > 0)).with_columns((had + change).alias(_ROWS))
        if (net[_ROWS] < 0).any():
            raise Unprovable("the change removes a row that was not counted")
        breaks = rows > (1 if self.rule.kind == "unique" else 0)
        if self._theirs:
            is_known = (theirs > 0) | is_whole | ((had > 0) & (theirs == 0))
            found = self._in_parent(net.filter(breaks & ~is_known)[keys])
            is_found = pl.when(is_known).then((theirs > 0) | ((had > 0) & ~pl.col("broke")))
            breaks &= ~is_found.otherwise(pl.col(keys[0]).is_in(found.implode()))
        net = net.with_columns(breaks.alias(_BREAKS))
        return net.filter((change != 0) | (pl.col(_BREAKS) != pl.col("broke")))

    def _adjusted(self, check: Check, touched: pl.DataFrame) -> Check:
        broke, breaks = touched.filter("broke"), touched.filter(_BREAKS)
        failed = check.failed + int(breaks[_ROWS].sum()) - int(broke["had"].sum())
        sample, mended = check.sample, broke.remove(_BREAKS)
        if sample and mended.height:
            gone = self._texts(mended) if mended.height <= _COMPARED_WITH_SAMPLE else sample
            sample = tuple(it for it in sample if it not in gone)
        more = self._texts(breaks.bottom_k(_SAMPLE_KEYS, by=self._keys).sort(self._keys))
        sample = (*sample, *(it for it in more if it not in sample))[:_SAMPLE_KEYS]
        return replace(check, failed=failed, sample=sample)

    def _texts(self, rows: pl.DataFrame) -> Sample:
        names, texts = self.rule.keys.names, as_text(rows[self._keys])
        return tuple(dict(zip(names, it.values(), strict=True)) for it in texts)

    def _keyed(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """As in SQL, a key with a null is no duplicate and needs no parent."""
        keyed = self.rule.keys.of(rows)
        return keyed if self.rule.kind == "forbidden" else keyed.drop_nulls(self._keys)

    def _as_ours(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The referenced values in the key's type. One that it lacks is no row's parent."""
        [(key, dtype)], (name, given) = self._types.items(), self._other_column
        value = exactly(name, given, dtype).alias(key)
        signs = pl.lit(0, pl.Int64).alias(SIGN), pl.col(SIGN).alias(_THEIRS)
        return rows.select(value, *signs).drop_nulls(key)

    def _in_parent(self, keys: pl.DataFrame) -> pl.Series:
        assert self._theirs is not None
        [(key, dtype)], (_, theirs) = self._types.items(), self._other_column
        wanted = keys.select(exactly(key, dtype, theirs)).to_series().drop_nulls()
        return self._theirs.among(wanted).cast(dtype)

    @property
    def _keys(self) -> list[str]:
        return self.rule.keys.aliases

    @property
    def _variation(self) -> Variation | None:
        return self.rule.keys.varies(self._ours.schema)

    @property
    def _day(self) -> date | None:
        return Calendar.current().day("UTC") if self._variation else None

    @cached_property
    def _types(self) -> dict[str, pl.DataType]:
        keyed = self.rule.keys.of(pl.LazyFrame(schema=self._ours.schema)).collect_schema()
        types = {it: keyed[it] for it in self._keys}
        for name, alias in zip(self.rule.keys.names, self._keys, strict=True):
            if types[alias].is_nested():
                raise self._misfit(f'"{name}" is {types[alias]}. Give it columns of plain values.')
        ours, text = types[self._keys[0]], self.rule.matches_text
        if self._theirs and not are_comparable(ours, self._other_column[1], matches_text=text):
            raise self._misfit(
                f'"{self.rule.keys.names[0]}" is {ours}, and "{self._other_column[0]}" of '
                f"{self._theirs.snapshot.name} is {self._other_column[1]}. Cast one to the type "
                "of the other."
            )
        return types

    @cached_property
    def _other_column(self) -> tuple[str, pl.DataType]:
        assert self._theirs is not None
        [name] = self._theirs.names
        return name, self._theirs.snapshot.metadata.schema[name]

    @cached_property
    def _ours(self) -> RuleRows:
        return self._rows(self.dataset, self.table, self.rule.keys)

    @cached_property
    def _theirs(self) -> RuleRows | None:
        if (other := self.rule.parent) is None:
            return None
        keys = Keys((self.rule.other_column,))
        if self.parent is None:
            return self._rows(self.dataset, self.table, keys)
        return self._rows(other, self.parent.snapshot, keys)

    def _rows(self, dataset: Dataset, table: Snapshot, keys: Keys) -> RuleRows:
        known: Iterable[str] = table.metadata.schema.names()
        try:
            return RuleRows(table, keys.columns(known), keeps_history(dataset, table))
        except KeyError as missing:
            raise self._misfit(
                f'{table.name} has no column "{missing.args[0]}". It has {known}.'
            ) from None

    def _misfit(self, cause: str) -> DeclarationError:
        return DeclarationError(
            f'{self.dataset.name}: the rule "{self.rule.name}" does not fit: {cause}'
        )
