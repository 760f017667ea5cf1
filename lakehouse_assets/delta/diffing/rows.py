"""How a branch's table differs from the original's, from the files that the two do not share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.diffing.columns import aligned, column_changes, unlike_columns
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.footers import read_footers
from lakehouse_assets.delta.log.borrowing import native_identity
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot, load_snapshot
from lakehouse_assets.delta.log.unshared import unshared
from lakehouse_assets.delta.operations.overwriting import differences
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.errors import DataError, DeclarationError
from lakehouse_assets.ivm.algebra.multisets import Change, differs
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.model.writes import VALID_FROM
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.state.streaming import StreamingState

DIFFERENCE = "_difference"
ADDED, REMOVED = "added", "removed"
_SAMPLE_ROWS = 20


@dataclass(eq=False)
class Difference:
    """`added` rows are only in the branch, and `removed` ones only in the original."""

    name: str
    only_in: str | None
    """"branch" or "original", if the other has no such table."""
    keys: Sequence[str]
    schema_changes: Mapping[str, str]
    sample: pl.DataFrame
    rows: Spill = field(default_factory=Spill)
    added: int = 0
    removed: int = 0
    _counts: Counter[str] = field(default_factory=Counter)
    """By column: its changed rows or, without keys, the added values' hashes less the removed."""

    @property
    def is_none(self) -> bool:
        return not (self.only_in or self.schema_changes or self.rows.height)

    @property
    def columns(self) -> dict[str, str]:
        """In words, how each column differs that does."""
        found = dict(self.schema_changes)
        if not (self.added and self.removed):  # Rows only came or went, so no value has changed.
            return found
        for name, count in self._counts.items():
            if count and found.get(name) not in (ADDED, REMOVED):
                values = f"other values in {count:,} row(s)" if self.keys else "other values"
                found[name] = f"{found[name]}, {values}" if name in found else values
        return found

    def take(self, change: Change) -> None:
        """Add a slice, which has all the rows of its keys."""
        sides = {REMOVED: change.removed, ADDED: change.added}
        rows = pl.concat(it.with_columns(pl.lit(k).alias(DIFFERENCE)) for k, it in sides.items())
        self.rows.add(rows)
        self.added += change.added.height
        self.removed += change.removed.height
        self._counts.update(_changed_values(change, self.keys))
        plain = [k for k, it in change.added.schema.items() if not it.is_nested()]
        by = [*(pl.col(it) for it in self.keys or plain), pl.col(DIFFERENCE) == ADDED]
        self.sample = pl.concat([self.sample, rows]).lazy().sort(by).head(_SAMPLE_ROWS).collect()


def original_of(catalog: Catalog) -> Catalog:
    if catalog.original is None:
        raise DeclarationError(
            'A diff compares a branch with its original. Call lake.branch("name").diff(...), or '
            "pass --branch NAME."
        )
    return catalog.original


def table_names(catalog: Catalog) -> list[str]:
    """The tables of the branch and of its original."""
    sides = (catalog, original_of(catalog))
    return sorted(
        {it.name for side in sides for each in side.folders() for it in side.tables(each)}
    )


def difference(catalog: Catalog, name: str, uri: str | None = None) -> Difference:
    """Compare the table of a branch's catalog with the original's, both as they are now."""
    logs = [it.named(name, uri) for it in (catalog, original_of(catalog))]
    with explained(name := logs[0].name):
        new, old = map(find_snapshot, logs)
        some = new or old or load_snapshot(logs[0])
        sides = _unshared_rows(new, old)
        if DIFFERENCE in (schema := sides[0].collect_schema()):
            raise DataError(
                f'{name}: it has a column "{DIFFERENCE}", which a diff needs. Rename it.'
            )
        only_in = None if new and old else "branch" if new else "original"
        keys = _keys(some)
        is_keyed = all(it in side.metadata.schema for it in keys for side in (new, old) if side)
        found = Difference(
            name,
            only_in,
            keys if is_keyed else (),
            column_changes(new.metadata, old.metadata) if new and old else {},
            pl.DataFrame(schema={**schema, DIFFERENCE: pl.String}),
        )
        for change in differences(*sides, found.keys):
            found.take(change)
        return found


def _unshared_rows(new: Snapshot | None, old: Snapshot | None) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    if not (new and old):
        some: Any = new or old
        rows = reader(some).scan(some.files)
        return (rows, rows.clear()) if new else (rows.clear(), rows)
    apart = _read_apart(new, old)

    def key(file: DataFile) -> object:
        path = native_identity(file)[0]
        return file if path in apart else (path, file.size)

    def rows_of(ours: Snapshot, theirs: Snapshot) -> pl.LazyFrame:
        own, source = unshared(ours, theirs, key), reader(ours)
        return pl.concat([*source.frames(own.files, only=own.only)] or [source.scan([])])

    return aligned(rows_of(new, old), rows_of(old, new))


def _read_apart(new: Snapshot, old: Snapshot) -> set[str]:
    """The shared files that give each side other rows, as when one has dropped a column."""
    if not (unlike := unlike_columns(new.metadata, old.metadata)):
        return set()
    theirs = {native_identity(it)[0] for it in old.files}
    shared = [it for it in new.files if native_identity(it)[0] in theirs]
    if "id" in (new.metadata.mapping, old.metadata.mapping):  # Files may use any names.
        return theirs
    return {
        native_identity(file)[0]
        for file, footer in read_footers(new.log, shared).items()
        if not unlike.isdisjoint(map(str.lower, [*footer.arrow.names, *file.partition_values]))
    }


def _keys(table: Snapshot) -> tuple[str, ...]:
    """The columns that tell its rows apart, if its declaration has said so."""
    try:
        state = standing(table).content
    except MissingStateError:
        return ()
    if isinstance(state, StreamingState):
        return (*state.write.keys, *[VALID_FROM] * state.write.kind.keeps_history)
    return state.keys if isinstance(state, ViewState) else ()


def _changed_values(change: Change, keys: Sequence[str]) -> dict[str, int]:
    added, removed = change.added, change.removed
    if not keys:
        return {it: _hash_sum(added[it]) - _hash_sum(removed[it]) for it in added.columns}
    added, removed = (it.unique(keys) for it in (added, removed))
    new, old = (
        ours.join(theirs[list(keys)], keys, "semi", nulls_equal=True).sort(keys)
        for ours, theirs in ((added, removed), (removed, added))
    )
    return {it: int(differs(new[[it]], old[[it]]).sum()) for it in new.columns if it not in keys}


def _hash_sum(values: pl.Series) -> int:
    return int(values.hash().cast(pl.Int128).sum())
