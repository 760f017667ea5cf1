"""The hidden columns that say what kind of event each of a function's rows is."""

from collections.abc import Mapping

import polars as pl

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.delta.operations.merging import IS_DELETE
from lakehouse_assets.errors import DataError, DeclarationError
from lakehouse_assets.ivm.algebra.multisets import without
from lakehouse_assets.ivm.expectations import Rules, flag
from lakehouse_assets.ivm.polars_plan.expressions.columns import (
    batch_independent,
    columns_of,
    is_row_wise,
)
from lakehouse_assets.model.writes import Write
from lakehouse_assets.refresh.streaming.events.placeholders import (
    found_by,
    mentions,
    placeholder_tests,
)

IS_TRUNCATE = "__lh_is_truncate"
"""Only with `truncate_when`."""
LEFT_OUT = "__lh_left_out"
"""Null, or the names of the columns whose value the event leaves out. It may be absent."""
NEEDS_VALUE = "__lh_needs_value"
"""Null, or what reads a value that the event leaves out, and needs it. It may be absent."""


def event_flags(
    rules: Rules,
    write: Write,
    schema: pl.Schema,
    traced: Mapping[str, pl.Expr] | None = None,
    needs: Mapping[str, pl.Expr] | None = None,
) -> list[pl.Expr]:
    """The hidden columns above, `IS_DELETE` and the rules' flags. Validates the declaration.

    `traced` says where a column is left out though it holds no placeholder. `needs` has causes
    for `NEEDS_VALUE`, and where each applies.
    """
    _check_columns(rules.table, write, schema)
    deletes = _condition(rules.table, "delete_when", write.delete_when, schema)
    truncates = _condition(rules.table, "truncate_when", write.truncate_when, schema)
    traced, needs = traced or {}, dict(needs or {})

    def unless_left_out(outcome: pl.Expr, test: pl.Expr, cause: str | None) -> pl.Expr:
        """Skip a test of a left-out value, which was tested when it came.

        A test that also reads a value of this event cannot be skipped, and goes into `needs`.
        """
        read = sorted(columns_of(test, schema) - {*write.keys})
        left_out = placeholder_tests(schema, read)
        left_out |= {it: traced[it] | left_out.get(it, False) for it in read if it in traced}
        if not left_out or mentions(str(test)):
            return outcome
        lacks = [left_out.get(name, pl.lit(False)) for name in read]
        if cause and len(read) > 1:
            needs[cause] = outcome & pl.any_horizontal(lacks) & ~pl.all_horizontal(lacks)
        return outcome & ~pl.any_horizontal(lacks)

    if write.delete_when is not None:
        deletes = unless_left_out(deletes, write.delete_when, "delete_when")
    flags = [deletes.alias(IS_DELETE)]
    for rule, breach in zip(
        rules.all, rules.for_new_rows(schema, deletes, write.keys), strict=True
    ):
        excuses = [truncates]
        if write.ignore_nulls and (read := sorted(columns_of(rule.expr, schema) - {*write.keys})):
            is_partial = pl.any_horizontal(pl.col(it).is_null() for it in read)
            excuses.append(is_partial & batch_independent(rule.expr, schema).is_null())
        cause = None if rule.action == "warn" else f'the rule "{rule.name}"'
        broken = unless_left_out(breach & ~pl.any_horizontal(excuses), rule.expr, cause)
        flags.append(broken.alias(flag(rule)))
    if write.truncate_when is not None:
        flags.append(truncates.alias(IS_TRUNCATE))
    if traced:
        flags.append(named_where(traced).alias(LEFT_OUT))
    if needs:
        causes = (pl.when(where).then(pl.lit(cause)) for cause, where in needs.items())
        flags.append(pl.coalesce(causes).alias(NEEDS_VALUE))
    return flags


def named_where(conditions: Mapping[str, pl.Expr]) -> pl.Expr:
    """The names whose condition holds, or null if none does."""
    names = pl.concat_list(pl.when(it).then(pl.lit(name)) for name, it in conditions.items())
    return pl.when(pl.any_horizontal(conditions.values())).then(names.list.drop_nulls())


def leaves_out(name: str) -> pl.Expr:
    return pl.col(LEFT_OUT).list.contains(pl.lit(name)).fill_null(False)


def left_out_names(events: pl.DataFrame) -> list[str]:
    if LEFT_OUT not in events.columns:
        return []
    return sorted(events[LEFT_OUT].drop_nulls().explode().drop_nulls().unique())


def with_left_out(events: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Replace the placeholders in these columns with nulls, and name them in `LEFT_OUT`."""
    tests = placeholder_tests(schema)
    held = found_by(tests, events)
    found = {name: it for name, it in tests.items() if name in held}
    for name in left_out_names(events):
        found[name] = leaves_out(name) | found.get(name, False)
    found = {name: it & ~pl.col(IS_DELETE) for name, it in found.items() if name in schema}
    if not found:
        return without(events, LEFT_OUT)
    nulled = (pl.when(~it).then(pl.col(name)).alias(name) for name, it in found.items())
    return events.with_columns(*nulled, named_where(found).alias(LEFT_OUT))


def _check_columns(table: str, write: Write, schema: pl.Schema) -> None:
    options = {"keys": write.keys, "sequence_by": write.sequence_by, "exclude": write.exclude}
    for option, names in (options | {"track": write.track or ()}).items():
        if missing := [name for name in names if name not in schema]:
            what = "the key column" if option == "keys" else f"the {option} column"
            raise DataError(
                f'{table}: {what} "{missing[0]}" is not among the function\'s columns: '
                f"{schema.names()}."
            )
    for name in write.sequence_by:
        if isinstance(dtype := schema[name], pl.Enum) or dtype.is_nested():
            raise DataError(
                f'{table}: the sequence_by column "{name}" is {dtype}, whose order Delta does '
                "not keep. Use numbers, text or times; sequence_by takes several columns."
            )


def _condition(table: str, option: str, given: pl.Expr | None, schema: pl.Schema) -> pl.Expr:
    if given is None:
        return pl.lit(False)
    try:
        pl.DataFrame(schema=schema).filter(given)
    except pl.exceptions.PolarsError as error:
        raise DataError(
            f"{table}: {option} does not fit the function's rows. {summary(error)}"
        ) from None
    if not is_row_wise(given, schema):
        raise DeclarationError(f"{table}: {option} must look at each row on its own.")
    return batch_independent(given, schema).fill_null(False)
