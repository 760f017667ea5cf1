"""DELETE, UPDATE and replace-where, of the rows that match a Polars expression."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.merging import exchange
from lakehouse_assets.delta.scan.scanning import PLACE, located
from lakehouse_assets.delta.scan.skipping import files_matching, partitions_matching
from lakehouse_assets.delta.transaction.transaction import Rows, Transaction, batches
from lakehouse_assets.errors import DataError, DeclarationError
from lakehouse_assets.ivm.algebra.multisets import differs
from lakehouse_assets.ivm.polars_plan.expressions.columns import is_row_wise, without_selectors
from lakehouse_assets.model.quoting import quoted

_NEW = "__lh_new_"


def delete_where(transaction: Transaction, snapshot: Snapshot, where: pl.Expr) -> None:
    metadata = snapshot.metadata
    _check_condition(snapshot, where)
    if (whole := partitions_matching(metadata, snapshot.files, where)) is not None:
        transaction.read_predicate = lambda files: files_matching(metadata, files, where)
        transaction.swap_files(whole)
        return
    for rows in _matching(transaction, snapshot, where, {}):
        transaction.delete(rows)


def update_where(
    transaction: Transaction, snapshot: Snapshot, where: pl.Expr, values: Mapping[str, pl.Expr]
) -> None:
    schema = snapshot.metadata.schema
    transaction.fit(pl.DataFrame(schema=schema).with_columns(**values).clear())
    for rows in _matching(transaction, snapshot, where, values):
        old = rows.select(*schema, *PLACE)
        new = rows.select(pl.col(_NEW + n if n in values else n).alias(n) for n in schema)
        new = transaction.fit(new)
        changed = differs(old.drop(PLACE), new)
        transaction.update(old.filter(changed), new.filter(changed))


def overwrite_where(
    transaction: Transaction, snapshot: Snapshot, rows: Rows, where: pl.Expr
) -> None:
    _check_condition(snapshot, where)
    if not is_row_wise(where, snapshot.metadata.schema):
        raise DeclarationError(f"{snapshot.name}: overwrite's where must look at each row alone.")
    replace_where(
        transaction,
        rows,
        matching=lambda: _matching(transaction, snapshot, where, {}),
        delete=lambda: delete_where(transaction, snapshot, where),
        checked=lambda new: _inside(transaction, new, where),
    )


def replace_where(
    transaction: Transaction,
    rows: Rows,
    *,
    matching: Callable[[], Iterable[pl.DataFrame]],
    delete: Callable[[], object],
    checked: Callable[[pl.DataFrame], pl.DataFrame] = lambda new: new,
) -> None:
    """Replace the stored rows that a Polars or SQL condition picks by `rows`.

    `matching` reads those stored rows with their places, and `delete` deletes them. `checked`
    gives new rows in the table's schema, and raises for one that fails the condition.
    """
    if not transaction.has_feed:
        delete()
        for batch in batches(rows):
            transaction.insert(checked(batch))
        return
    # Both sides are held in memory, so that the feed leaves out the rows that stay.
    new = checked(rows.lazy().collect())
    if found := list(matching()):
        old = pl.concat(found)
        exchange(transaction, transaction.fit(old.drop(PLACE)).hstack(old.select(PLACE)), new)
    else:
        transaction.insert(new)


def _check_condition(snapshot: Snapshot, where: pl.Expr) -> None:
    """Let Polars raise if `where` names an unknown column or is not boolean."""
    pl.DataFrame(schema=snapshot.metadata.schema).filter(where)


def _inside(transaction: Transaction, rows: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    fitted = transaction.fit(rows)
    if (outside := fitted.remove(where)).height:
        raise DataError(
            f"{transaction.log.name}: a new row lies outside where={where}: "
            f"{quoted(outside.row(0, named=True))}. Filter the rows, or widen the condition."
        )
    return fitted


def _matching(
    transaction: Transaction, snapshot: Snapshot, where: pl.Expr, values: Mapping[str, pl.Expr]
) -> Iterator[pl.DataFrame]:
    """The rows that match `where`, with their places and their new values."""
    metadata, schema = snapshot.metadata, snapshot.metadata.schema
    _check_condition(snapshot, where)
    condition = without_selectors(where, schema)
    new = [without_selectors(value, schema).alias(_NEW + name) for name, value in values.items()]
    if all(is_row_wise(each, schema) for each in (where, *values.values())):
        transaction.read_predicate = lambda files: files_matching(metadata, files, where)
        for rows in located(snapshot, transaction.read_predicate(snapshot.files)):
            yield rows.filter(condition).with_columns(new).collect()
    else:
        # An aggregate or a window must see the whole table, not a file at a time.
        transaction.read_predicate = list
        for rows in located(snapshot, snapshot.files, at_once=True):
            yield rows.with_columns(new).filter(condition).collect()
