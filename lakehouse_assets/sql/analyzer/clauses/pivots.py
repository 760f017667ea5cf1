"""Analyzes PIVOT, as an aggregate with a filter for each value, and UNPIVOT."""

from collections.abc import Sequence

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, unsupported
from lakehouse_assets.expressions.functions.aggregates import AGGREGATES
from lakehouse_assets.expressions.functions.scalar import case
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.values import number, operation, text
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer, Planned
from lakehouse_assets.sql.analyzer.clauses.grouping import Grouping, Groups
from lakehouse_assets.sql.analyzer.clauses.sources import aliased
from lakehouse_assets.sql.plan.nodes import Filter, Join, Values

_NAMING = ("columns", "identify_pivot_strings", "prefixed_pivot_columns", "pivot_column_naming")


def pivoted(analyzer: Analyzer, rows: Planned, node: exp.Expr, outer: Scope) -> Planned:
    """Apply each PIVOT and UNPIVOT that follows an item of FROM."""
    for clause in node.args.get("pivots") or ():
        known = ("expressions", "fields", "unpivot", "include_nulls", "value_columns_first")
        allow_only(clause, "alias", *known, *_NAMING)
        fields = clause.args["fields"]
        if len(fields) != 1 or not fields[0].expressions or fields[0].find(exp.PivotAny, exp.Query):
            advice = "Write one FOR column IN (value, ...)."
            raise unsupported("PIVOT or UNPIVOT without one list of values", clause, advice)
        turned = _unpivot if clause.args.get("unpivot") else _pivot
        rows = aliased(turned(analyzer, rows, clause, outer.within(rows.fields)), clause)
    return rows


def _pivot(analyzer: Analyzer, rows: Planned, clause: exp.Expr, scope: Scope) -> Planned:
    listing = clause.args["fields"][0]
    columns = _items(listing.this)
    cells = []
    with analyzer.block() as block:
        block.source = rows.plan.schema
        consumed = [analyzer.value(column, scope) for column in columns]
        for listed in listing.expressions:
            name, given = _heading(analyzer, listed, len(columns))
            tests = (
                exp.NullSafeEQ(this=a.copy(), expression=b.copy())
                for a, b in zip(columns, given, strict=True)
            )
            test = exp.and_(*tests)
            values = [
                analyzer.value(_where(it.unalias(), test), scope) for it in clause.expressions
            ]
            for value, written in zip(values, clause.expressions, strict=True):
                if not block.is_aggregated([value]) or block.has_window([value]):
                    raise SqlError("PIVOT takes aggregates, such as sum(amount).", written)
            is_plain = all(it.dtype.is_numeric() or it.dtype == types.BOOLEAN for it in values)
            if is_plain and not analyzer.has_empty_totals:
                # In Spark a cell with no rows is then null, even that of a count.
                count = exp.Anonymous(this="count", expressions=[exp.Star()])
                found = analyzer.condition(
                    exp.GT(this=_where(count, test), expression=exp.Literal.number(0)), scope
                )
                values = [case([found], [value]) for value in values]
            for value, written in zip(values, clause.expressions, strict=True):
                is_named = len(values) > 1 or (analyzer.is_duckdb and written.alias)
                suffix = f"_{analyzer.label(written)}" if is_named else ""
                cells.append(Field(name + suffix, value))
    kept = _others(rows.fields, block.reads([*consumed, *block.aggregates.values()]))
    groups = Groups(analyzer, block, rows.plan, Grouping([field.value for field in kept]))
    values = [groups.value(field.value, clause) for field in (*kept, *cells)]
    return analyzer.projected(block.computed(groups.plan, values), [*kept, *cells], values)


def _heading(analyzer: Analyzer, listed: exp.Expr, width: int) -> tuple[str, list[exp.Expr]]:
    """The name and the values of one item of PIVOT's IN list."""
    written = listed.this if isinstance(listed, exp.PivotAlias) else listed
    given = _items(written)
    if len(given) != width:
        raise SqlError(f"FOR names {width} column(s), and this has {len(given)} value(s).", listed)
    if written.find(exp.Column):
        raise SqlError("PIVOT lists constants. Put text in quotes.", listed)
    if isinstance(listed, exp.PivotAlias):
        return listed.args["alias"].name, given
    shown = (
        each.name if each.is_string else analyzer.constant(each, types.STRING) for each in given
    )
    name = ", ".join("null" if each is None else each for each in shown)
    return f"{{{name}}}" if width > 1 else name, given


def _where(node: exp.Expr, test: exp.Expr) -> exp.Expr:
    """The expression with each of its aggregates restricted to the rows that pass `test`."""

    def restricted(part: exp.Expr) -> exp.Expr:
        if isinstance(part, exp.Filter):
            both = exp.and_(test, part.expression.this)
            return exp.Filter(this=part.this.copy(), expression=exp.Where(this=both))
        if isinstance(part, exp.Anonymous) and part.name.lower() in AGGREGATES:
            return exp.Filter(this=part.copy(), expression=exp.Where(this=test.copy()))
        return part

    return node.transform(restricted)


def _unpivot(analyzer: Analyzer, rows: Planned, clause: exp.Expr, scope: Scope) -> Planned:
    listing = clause.args["fields"][0]
    targets = [each for written in clause.expressions for each in _items(written)]
    names, table = [], []
    for listed in listing.expressions:
        columns = _items(listed.this if isinstance(listed, exp.PivotAlias) else listed)
        if len(columns) != len(targets) or not all(isinstance(it, exp.Column) for it in columns):
            raise SqlError(f"Each item of this UNPIVOT names {len(targets)} column(s).", listed)
        table.append([analyzer.value(column, scope) for column in columns])
        spelled = {field.value.sql: field.name for field in rows.fields}
        own = "_".join(
            spelled.get(it.sql, c.name) for it, c in zip(table[-1], columns, strict=True)
        )
        names.append(listed.args["alias"].name if isinstance(listed, exp.PivotAlias) else own)
    place, heading = (
        analyzer.new_field("", types.INT),
        analyzer.new_field(listing.this.name, types.STRING),
    )
    places = [number(str(each)) for each in range(len(names))]
    headings = Values({place.value.sql: places, heading.value.sql: [*map(text, names)]})
    tests = [operation("=", [place.value, each]) for each in places]
    cells = []
    for target, values in zip(targets, zip(*table, strict=True), strict=True):
        try:
            dtype = analyzer.common_type([each.dtype for each in values], reading_text=False)
        except SqlError as error:
            raise SqlError(f"UNPIVOT: {error}", listing) from None
        cells.append(
            Field(target.name, case(tests, [analyzer.cast(each, dtype) for each in values]))
        )
    consumed = [value for values in table for value in values]
    fields = [*(it for it in _others(rows.fields, ()) if it.value not in consumed), heading, *cells]
    pairs = Join("inner", rows.plan, headings)
    result = analyzer.projected(pairs, fields, [field.value for field in fields])
    if clause.args.get("include_nulls"):
        return result
    nulls = [operation("is null", [field.value]) for field in result.fields[-len(cells) :]]
    return Planned(
        Filter(result.plan, [operation("not", [operation("and", nulls)])]), result.fields
    )


def _others(fields: Sequence[Field], consumed: Sequence[str]) -> list[Field]:
    return [field for field in fields if not field.is_merged and field.value.sql not in consumed]


def _items(node: exp.Expr) -> list[exp.Expr]:
    return list(node.expressions) if isinstance(node, exp.Tuple) else [node.unnest()]
