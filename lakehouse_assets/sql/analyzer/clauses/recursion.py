"""Analyzes a query of WITH RECURSIVE that reads itself. DuckDB runs it, whatever reads it."""

from dataclasses import replace

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, unsupported
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import CommonTable, Field
from lakehouse_assets.expressions.typing.values import Value, error_sql, number
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer, Planned
from lakehouse_assets.sql.plan.nodes import Scan, Union
from lakehouse_assets.sql.plan.rendering import recursion_sql
from lakehouse_assets.sql.plan.traversal import columns_in, outer_columns

_MOST_LEVELS = 100_000
_ENDLESS = (
    f"A recursive query still gave rows after {_MOST_LEVELS:,} levels. Make its WHERE end it."
)


def is_recursive(common: CommonTable) -> bool:
    definition = common.query.parent
    if not (definition and definition.parent and definition.parent.args.get("recursive")):
        return False
    names = (table.name.lower() for table in common.query.find_all(exp.Table) if not table.db)
    return definition.alias.lower() in names


def recursive_rows(analyzer: Analyzer, common: CommonTable) -> Planned:
    assert common.query.parent is not None
    union, name = common.query.unnest(), common.query.parent.alias.lower()
    if not isinstance(union, exp.Union):
        raise SqlError("A recursive query is its first rows, UNION ALL, and then a step.", union)
    allow_only(union, "this", "expression", "distinct")
    with analyzer.in_engine() as finish:
        first = analyzer.planned(union.this, common.scope)
        names = common.columns or [field.name for field in first.fields]
        if len(names) != len(first.fields):
            raise SqlError(f"{len(names)} name(s) for {len(first.fields)} column(s).", union)
        fields = [*map(analyzer.new_field, names, (each.value.dtype for each in first.fields))]
        level = analyzer.new_field("level", types.INT).value
        is_distinct = bool(union.args.get("distinct"))
        held = [*(field.value for field in fields), *[level] * (not is_distinct)]
        last = Scan(analyzer.engine.new_name(name), {each.sql: each.dtype for each in held})
        itself = CommonTable(exp.Null(), (), common.scope)
        analyzer.last_levels[itself] = Planned(last, fields)
        scope = replace(common.scope, tables={**common.scope.tables, name: itself})
        step = analyzer.planned(union.expression, scope)
        if len(step.fields) != len(fields):
            raise SqlError(f"UNION joins {len(fields)} column(s) to {len(step.fields)}.", union)
        columns = {
            field.value.sql: [one.value, _fitted(analyzer, other.value, field, union.expression)]
            for field, one, other in zip(fields, first.fields, step.fields, strict=True)
        }
        if not is_distinct:
            if level.sql not in step.plan.schema:
                raise unsupported("A recursive step that groups or combines its own rows", union)
            deeper = f"if({level.sql} < {_MOST_LEVELS}, {level.sql} + 1, {error_sql(_ENDLESS)})"
            columns[level.sql] = [number("0"), Value(deeper, types.INT)]
        plan = Union([first.plan, step.plan], columns)
        around = columns_in(field.value for field in common.scope.visible())
        if set(around).intersection(outer_columns(plan)):
            raise unsupported("A recursive query that reads an outer query's columns", union)
        sql = recursion_sql(last.name, plan, is_distinct=is_distinct)
        return Planned(finish(sql, plan.schema), fields)


def _fitted(analyzer: Analyzer, value: Value, field: Field, at: exp.Expr) -> Value:
    """The step's value in the type of the first rows, if that cannot round it."""
    dtype = field.value.dtype
    common = analyzer.common_type([dtype, value.dtype], reading_text=False)
    is_exact = all(each.is_integer() or each.is_decimal() for each in (dtype, common))
    scales = {getattr(each, "scale", 0) for each in (dtype, common)}
    if common == dtype or analyzer.is_duckdb or (is_exact and len(scales) == 1):
        return analyzer.cast(value, dtype)
    raise SqlError(
        f'"{field.name}" starts as {types.spark_name(dtype)}, and the step makes it '
        f"{types.spark_name(common)}. Cast it before the UNION.",
        at,
    )
