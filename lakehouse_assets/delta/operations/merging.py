"""MERGE: upserting and deleting rows by key or by value. Unchanged rows are not rewritten."""

from collections.abc import Callable, Collection, Sequence

import polars as pl

from lakehouse_assets.delta.index.arrays import places_among
from lakehouse_assets.delta.scan.lookup_values import wanted_values
from lakehouse_assets.delta.scan.scanning import PLACE, find_keys
from lakehouse_assets.delta.scan.skipping import files_with_values
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.multisets import (
    consolidate,
    differs,
    has_repeats,
    having_keys,
    lacking_keys,
    take_matching,
)
from lakehouse_assets.model.quoting import quoted

IS_DELETE = "__lh_is_delete"
UNIQUE_KEYS_ADVICE = "The table declares it unique in keys: mend the function, or drop keys."
_INDEX = "__lh_index"


def check_keys(table: str, rows: pl.DataFrame, keys: Sequence[str]) -> None:
    """Raise if a key column is missing or has a null."""
    for key in keys:
        if key not in rows.columns:
            raise DataError(
                f'{table}: the key column "{key}" is not in the rows, which have {rows.columns}.'
            )
        if count := rows[key].null_count():
            example = quoted(rows.filter(rows[key].is_null()).row(0, named=True))
            raise DataError(
                f'{table}: the key column "{key}" is null in {count} row(s), such as {example}. '
                "Fill it in, or filter those rows out."
            )


def check_unique(table: str, keys: pl.DataFrame, advice: str) -> None:
    if has_repeats(keys):
        repeated = keys.filter(keys.is_duplicated()).row(0, named=True)
        key = ", ".join(f"{name}={quoted(repr(value))}" for name, value in repeated.items())
        raise DataError(f"{table}: the key {key} occurs more than once. {advice}")


def merge(
    transaction: Transaction,
    events: pl.DataFrame,
    keys: Sequence[str],
    sequence_by: Sequence[str] = (),
    check: Callable[[pl.DataFrame, pl.DataFrame], None] | None = None,
    ignored: Collection[str] = (),
) -> pl.DataFrame:
    """Apply one event for each key: the table's columns, and `IS_DELETE`.

    Gives the keys of the events that lost to a stored row with a higher sequence. `check` sees
    the events beside the stored rows that they meet. A row that differs only in `ignored` stays,
    unless it lacks a value there, as after the column was added.
    """
    snapshot, columns = transaction.snapshot, [it for it in events.columns if it != IS_DELETE]
    wanted, compared = events[list(keys)], [it for it in columns if it not in ignored]
    stale, matched = [wanted.clear()], []
    if snapshot is not None:
        metadata = snapshot.metadata
        if new_keys := [key for key in keys if key not in metadata.schema]:
            raise DataError(
                f'{snapshot.name}: the key column "{new_keys[0]}" is not in the table yet, so no '
                "stored row has a key. Add the column with an append first."
            )
        transaction.read_predicate = lambda files: files_with_values(
            metadata, files, wanted_values(wanted)
        )
        for found in find_keys(snapshot, wanted):
            located, index = _beside(found, wanted)
            matched.append(index)
            new = events[index]
            old = transaction.fit(located[[it for it in located.columns if it not in PLACE]])
            if check:
                check(new, old)
            wins = ~is_before(new, old, sequence_by)
            stale.append(_chosen(new[list(keys)], ~wins))
            deletes = new[IS_DELETE]
            is_changed = differs(old[compared], new)
            for name in (it for it in columns if it in ignored and old[it].has_nulls()):
                is_changed |= old[name].is_null() & new[name].is_not_null()
            updates = wins & ~deletes & is_changed
            transaction.delete(_chosen(located, wins & deletes))
            transaction.update(_chosen(located, updates), _chosen(new[columns], updates))
    unmatched = ~events[IS_DELETE]
    if matched:
        unmatched.scatter(pl.concat(matched), False)
    transaction.insert(_chosen(events[columns], unmatched))
    return pl.concat(stale)


def _beside(found: pl.DataFrame, keys: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The stored rows that were found for these unique keys, and the index of each one's key."""
    first = keys.to_series()
    if keys.width == 1 and (index := places_among(first, found[first.name])) is not None:
        return found, index
    joined = found.join(keys.with_row_index(_INDEX), on=keys.columns, maintain_order="left")
    return joined[found.columns], joined[_INDEX]


def _chosen(rows: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """As `filter`. Most masks here keep all rows or none, which needs no query."""
    count = mask.sum()
    return rows if count == rows.height else rows.filter(mask) if count else rows.clear()


def is_before(rows: pl.DataFrame, others: pl.DataFrame, columns: Sequence[str]) -> pl.Series:
    """Row by row, whether `rows` sorts strictly before `others`. A null in `others` is lowest."""
    before = pl.Series([False]).new_from_index(0, rows.height)
    for name in reversed(columns):
        lower, equal = rows[name] < others[name], rows[name] == others[name]
        before = lower | (equal & before)
        before = before.fill_null(False) if before.has_nulls() else before
    return before


def exchange(transaction: Transaction, located: pl.DataFrame, rows: pl.DataFrame) -> None:
    """Replace the stored rows `located` by `rows`, leaving alone those that are in both."""
    change = consolidate(rows, located.drop(PLACE))
    if change.removed.height < located.height:
        located = take_matching(located, change.removed)
    put_in_place(transaction, located, change.added, ())


def put_in_place(
    transaction: Transaction, located: pl.DataFrame, rows: pl.DataFrame, keys: Sequence[str]
) -> None:
    """Replace `located` by `rows`. With unique `keys`, a row that keeps its key is an update."""
    if keys and located.height and rows.height:
        old_keys, new_keys = located.select(keys), rows.select(keys)
        transaction.update(having_keys(located, new_keys), having_keys(rows, old_keys))
        located, rows = lacking_keys(located, new_keys), lacking_keys(rows, old_keys)
    transaction.delete(located)
    transaction.insert(rows)
