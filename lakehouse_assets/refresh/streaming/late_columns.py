"""Whether the rows that a table took in would come out the same with its input's new columns.

A wildcard or a selector, in the function, `delete_when` or a rule, reads the columns that the
input has at the time. So an earlier row is computed without a column that came later, where one
refresh of all the rows would have seen a null.
"""

from collections.abc import Collection, Sequence
from functools import partial

import polars as pl

from lakehouse_assets.delta.transaction.transaction import batches
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.algebra.nodes import Node, conformed
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.expectations import Rules, flag
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_of
from lakehouse_assets.ivm.query import call
from lakehouse_assets.ivm.streaming.opaque import agree
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.steps.renames import Alteration, absent, listed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.inputs.row_function import carrying
from lakehouse_assets.refresh.streaming.intake import added_columns

_SAMPLE_ROWS = 1000
_SET_ASIDE = "__lh_set_aside"


def check_same_outcome(
    target: Target,
    rows: pl.LazyFrame,
    lookups: Sequence[pl.LazyFrame],
    root: Node | None,
    source: Alteration,
    table: Alteration,
) -> None:
    """Run the function on all the input's `rows`, with its old and new columns, and compare."""
    function, schema = target.dataset.function, rows.collect_schema()
    assert function is not None
    if source.keeps_names:
        return
    now = call(function, [rows.clear(), *lookups]).collect_schema()
    # What someone added to the table by hand is meant to be null in its rows.
    by_hand = {*table.undone.schema_before} - {*map(table.renamed, table.schema_before)}
    of_the_feed = {k: v for k, v in schema.items() if k not in source.undone.schema_before}
    then = pl.Schema({**source.schema_before, **of_the_feed})

    def earlier(batch: pl.DataFrame) -> pl.DataFrame:
        kept = source.undone.applied(batch)
        # A type that was widened since stays wide.
        return conformed(kept.lazy(), {**then, **kept.schema}).collect()

    def as_it_was(batch: pl.DataFrame) -> pl.DataFrame:
        given = table.applied(call(function, [earlier(batch).lazy(), *lookups]).collect())
        return outcome(target, given.lazy(), now, by_hand)

    def as_it_is(batch: pl.DataFrame) -> pl.DataFrame:
        filled = padded(source.applied(earlier(batch)).lazy(), schema)
        return outcome(target, call(function, [filled, *lookups]), now, by_hand)

    try:
        as_it_was(pl.DataFrame(schema=schema))
    except Exception:
        return  # It was rewritten for the new columns, and applies to new rows only.
    late = {name for name, dtype in schema.items() if then.get(name) != dtype}
    if root is not None and source.only_adds and only_hands_on(target, root, late):
        rows = rows.head(_SAMPLE_ROWS)
    for batch in batches(rows):
        if not agree(partial(as_it_was, batch), partial(as_it_is, batch)):
            changed = listed(absent(then, schema) + absent(schema, then))
            raise DeclarationError(
                f"{target.name}: the columns of {target.dataset.inputs[0].name} have changed "
                f"({changed or 'some have swapped names'}), and with them what the rows that it "
                "has taken in would give: a wildcard or a selector in the function, delete_when or "
                "a rule now reads other columns. Name the columns that are meant, as in "
                f'.drop_nulls(["a", "b"]). {reset_advice(target.name)}'
            )


def padded(rows: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
    """The rows in `schema`, with null for the columns and struct fields that they lack."""
    have = rows.collect_schema()
    # Not strict, because only that cast fills a struct's missing fields.
    return rows.with_columns(
        (pl.col(name) if name in have else pl.lit(None)).cast(dtype, strict=False).alias(name)
        for name, dtype in schema.items()
    ).select(*schema)


def outcome(
    target: Target, given: pl.LazyFrame, schema: pl.Schema, ignored: Collection[str]
) -> pl.DataFrame:
    """What of the function's rows reaches the table or its quarantine."""
    rules, write = Rules(target.name, target.dataset.expect), target.dataset.by_key
    flagged = given.with_columns(added_columns(target, given.collect_schema()))
    ours = {k: v for k, v in flagged.collect_schema().items() if k not in given.collect_schema()}
    flagged = padded(flagged, pl.Schema({**schema, **ours})).drop(ignored, strict=False)
    kept = rules.kept(flagged).with_columns(pl.lit(False).alias(_SET_ASIDE))
    if write:
        kept = kept.drop(write.unstored)
    aside = [
        flagged.filter(flag(rule)).drop(rules.flags).with_columns(pl.lit(True).alias(_SET_ASIDE))
        for rule in rules.all
        if rule.action == "quarantine"
    ]
    return pl.concat([kept, *aside], how="diagonal").collect()


def only_hands_on(target: Target, root: Node, late: set[str]) -> bool:
    """Whether the plan shows that nothing is computed from the late columns."""
    for node, holding, is_used in carrying(root, late):
        if is_used or (node.inputs and not holding <= set(node.passes)):
            return False
    try:
        read = [columns_of(it, root.schema) for it in added_columns(target, root.schema)]
    except Unprovable:
        return False
    return holding.isdisjoint(set().union(*read))
