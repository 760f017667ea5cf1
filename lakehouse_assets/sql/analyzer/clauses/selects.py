"""Analyzes one SELECT. Its expressions are compiled first, and then put where they are computed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, suggest, unsupported
from lakehouse_assets.expressions.typing.casts import field_of
from lakehouse_assets.expressions.typing.scope import Field, Scope, match_name
from lakehouse_assets.expressions.typing.values import Value, columns_of, conjuncts, substituted
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer, Planned
from lakehouse_assets.sql.analyzer.clauses.blocks import Block
from lakehouse_assets.sql.analyzer.clauses.generators import Generator, generator, is_generator
from lakehouse_assets.sql.analyzer.clauses.grouping import Grouping, Groups, group_by
from lakehouse_assets.sql.analyzer.clauses.joins import from_clause
from lakehouse_assets.sql.analyzer.clauses.ordering import (
    ORDER_AND_LIMIT,
    by_ordinal,
    order_clause,
    ordered,
    sort_keys,
)
from lakehouse_assets.sql.plan.building import distinct
from lakehouse_assets.sql.plan.nodes import Filter, Node, SortKey

_CLAUSES = ("with_", "expressions", "distinct", "from_", "joins", "laterals", "where", "windows")
_OF_MANY_ROWS = ("group", "having", "qualify", "limit", "offset")


@dataclass
class _SelectList:
    fields: list[Field] = field(default_factory=list)
    nodes: list[exp.Expr] = field(default_factory=list)
    """What each field was written as."""
    generator: Generator | None = None


def select(analyzer: Analyzer, node: exp.Expr, outer: Scope) -> Planned:
    allow_only(node, *_CLAUSES, *_OF_MANY_ROWS, *ORDER_AND_LIMIT, "hint")  # A hint changes no row.
    source = from_clause(analyzer, node, outer)
    windows = {window.name: window for window in node.args.get("windows") or ()}
    scope = replace(outer.within(source.fields), windows=windows, rows=None)
    with analyzer.block() as block:
        block.source, plan = source.plan.schema, source.plan
        if where := node.args.get("where"):
            condition = block.of_each_row(analyzer.condition(where.this, scope), "WHERE", where)
            block.note_condition(condition)
            plan = _filtered(block, plan, condition)
            analyzer.note_filter(where.this, scope)
        return _result(analyzer, block, node, plan, scope)


def _result(analyzer: Analyzer, block: Block, node: exp.Expr, plan: Node, scope: Scope) -> Planned:
    listed = _select_list(analyzer, node, scope)
    chosen, exploding = listed.fields, listed.generator
    with_aliases = _with_aliases(scope, chosen)
    grouping = _grouping(analyzer, block, node.args.get("group"), chosen, with_aliases)
    # Outside an aggregate's arguments, the later clauses see the result's names too.
    result_first = replace(scope.within(chosen), rows=with_aliases)
    tests = []
    if having := node.args.get("having"):
        grouped = [each for each in scope.fields if each.value in grouping.keys]
        tests.append((analyzer.condition(having.this, result_first.within(grouped)), having))
        if block.has_window([tests[0][0]]):
            raise SqlError("A window cannot stand in HAVING. Use QUALIFY.", having)
    if qualify := node.args.get("qualify"):
        tests.append((analyzer.condition(qualify.this, with_aliases), qualify))
    keys = sort_keys(analyzer, node, chosen, result_first)
    earlier = [*grouping.keys, *block.aggregates.values(), *(test for test, _ in tests)]
    earlier += [call for call in block.pending.values() if isinstance(call, Value)]
    if exploding and any(name in exploding.arrays for name in block.reads(earlier)):
        raise unsupported("Using what the same SELECT explodes", node, "Use LATERAL VIEW.")
    # A filter further out may skip files only if each row here stands for itself.
    is_plain = not any(node.args.get(key) for key in _OF_MANY_ROWS)
    is_plain = is_plain and not block.is_aggregated([each.value for each in chosen])
    groups = None
    if node.args.get("group") or having or block.aggregates:
        groups, is_plain = Groups(analyzer, block, plan, grouping), False
        plan = groups.plan

    def staged(value: Value, at: exp.Expr | None) -> Value:
        return groups.value(value, at) if groups else value

    values = [staged(each.value, at) for each, at in zip(chosen, listed.nodes, strict=True)]
    keys = [replace(key, value=staged(key.value, order_clause(node))) for key in keys]
    arrays = {n: staged(it, node) for n, it in exploding.arrays.items()} if exploding else {}
    later = [*values, *arrays.values(), *(key.value for key in keys)]
    for test, clause in tests:
        condition = staged(test, clause)
        if clause is qualify:  # Windows see the rows that QUALIFY removes.
            plan = block.computed(plan, [condition, *later], only_windows=True)
        plan = _filtered(block, plan, condition)
    if exploding:
        plan = block.computed(block.computed(plan, later, only_windows=True), arrays.values())
        plan = replace(exploding, arrays=arrays).over(plan)
    result = analyzer.projected(block.computed(plan, later), chosen, values, keeps_origin=is_plain)
    plan, keys = _distinct_rows(node, result, values, keys)
    return Planned(ordered(analyzer, node, plan, keys), result.fields)


def _distinct_rows(
    node: exp.Expr, result: Planned, values: Sequence[Value], keys: Sequence[SortKey]
) -> tuple[Node, list[SortKey]]:
    """Apply DISTINCT, and restate the sort keys over the result's columns."""
    shown = {old.sql: new.value for old, new in zip(values, result.fields, strict=True)}
    keys = [replace(key, value=shown.get(key.value.sql, key.value)) for key in keys]
    if not (clause := node.args.get("distinct")):
        return result.plan, keys
    allow_only(clause)
    plan = distinct(result.plan, [each.value.sql for each in result.fields])
    shown = {old.sql: shown[old.sql] for old in values if columns_of(old)}
    keys = [replace(key, value=substituted(key.value, shown)) for key in keys]
    read = (name for key in keys for name in columns_of(key.value))
    if any(name in result.plan.schema and name not in plan.schema for name in read):
        raise unsupported(
            "With DISTINCT, ordering by what is not in the result", order_clause(node)
        )
    return plan, keys


def _filtered(block: Block, plan: Node, condition: Value) -> Node:
    return Filter(block.computed(plan, [condition]), conjuncts(condition))


def _grouping(
    analyzer: Analyzer, block: Block, group: exp.Expr | None, chosen: list[Field], scope: Scope
) -> Grouping:
    def key_of(node: exp.Expr) -> Value:
        value = by_ordinal(node, chosen) or analyzer.value(node, scope)
        return block.of_each_row(value, "GROUP BY", node)

    if group is None:
        return Grouping()
    if group.args.get("all"):
        allow_only(group, "all")
        return Grouping([each.value for each in chosen if not block.is_aggregated([each.value])])
    return group_by(group, key_of)


def _with_aliases(scope: Scope, aliases: Sequence[Field]) -> Scope:
    """A scope that looks in the source's columns, then in `aliases`, then in outer queries."""
    return replace(scope, outer=(scope.outer or Scope()).within(aliases))


def _select_list(analyzer: Analyzer, node: exp.Expr, scope: Scope) -> _SelectList:
    listed = _SelectList()
    aliases: list[Field] = []
    for each in node.expressions:
        inner, visible = each.unalias(), _with_aliases(scope, list(aliases))
        if isinstance(each, exp.Star) or (isinstance(each, exp.Column) and each.is_star):
            found = _edited(analyzer, each, _star(each, scope), scope)
        elif is_generator(call := each.this if isinstance(each, exp.Aliases) else inner):
            if listed.generator:
                raise unsupported("A second explode() in one SELECT", each, "Use LATERAL VIEW.")
            listed.generator = generator(analyzer, call, visible)
            found = listed.generator.named(each)
        else:
            found = [Field(analyzer.label(each), analyzer.value(inner, visible))]
            aliases += found if isinstance(each, exp.Alias) else []
        listed.fields += found
        listed.nodes += [each] * len(found)
    return listed


def _edited(
    analyzer: Analyzer, node: exp.Expr, shown: Iterator[Field], scope: Scope
) -> list[Field]:
    """A star's columns after REPLACE and RENAME, which DuckDB has."""
    star, fields = node.this if isinstance(node, exp.Column) else node, list(shown)
    names = [field.name for field in fields]
    for clause in ("replace", "rename"):
        for item in star.args.get(clause) or ():
            if not (analyzer.is_duckdb and isinstance(item, exp.Alias)):
                raise unsupported(f"This {clause.upper()} after *", item)
            old = item.alias if clause == "replace" else item.this.name
            place = names.index(match_name(old, names, "column", item))
            value = analyzer.value(item.this, scope) if clause == "replace" else fields[place].value
            fields[place] = Field(item.alias, value)
    return [Field(field.name, field.value) for field in fields]


def _star(node: exp.Expr, scope: Scope) -> Iterator[Field]:
    star, qualifier = node, []
    if isinstance(node, exp.Column):
        star, qualifier = node.this, [part.name for part in node.parts[:-1]]
    allow_only(star, "except_", "replace", "rename")
    fields = [field for field in scope.fields if field.is_in(qualifier)]
    if not fields and qualifier and (value := scope.find(qualifier, node)):
        names = value.dtype.to_schema() if isinstance(value.dtype, pl.Struct) else ()
        fields = [Field(name, field_of(value, name)) for name in names]
    if not fields:
        tables = {field.table[-1] for field in scope.fields if field.table}
        advice = suggest(".".join(qualifier), sorted(tables), "tables")
        raise SqlError(f"This * stands for no columns. {advice}", node)
    columns = star.args.get("except_") or ()
    if other := next((each for each in columns if not isinstance(each, exp.Column)), None):
        raise SqlError("Syntax error: EXCEPT takes the names of columns.", other)
    left_out = [Scope(fields).resolve([part.name for part in each.parts], each) for each in columns]
    if any(value not in [field.value for field in fields] for value in left_out):
        raise unsupported("EXCEPT of a struct's field", node)
    return (field for field in fields if field.value not in left_out)
