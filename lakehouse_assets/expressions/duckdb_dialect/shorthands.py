"""Restates the clauses that only DuckDB has in those that the analyzer knows."""

from sqlglot import exp

from lakehouse_assets.expressions.duckdb_dialect.binding import function_kinds, name_of
from lakehouse_assets.expressions.errors import SqlError, allow_only, unsupported

_SERIES = ("range", "generate_series", "unnest")
_PLACE = "unnest place"


def spelled_out(query: exp.Expr) -> exp.Expr:
    holder = exp.Paren(this=query)
    for node in reversed(list(query.walk())):  # From the inside out.
        match node:
            case exp.Select():
                _hoist_joins(node)
                _distinct_on(node)
                _unnest_columns(node)
            case exp.Table(this=exp.Anonymous()) | exp.Lateral(this=exp.Anonymous()):
                _series(node)
            case exp.Pivot() if node.this is not None:
                node.replace(_pivot(node))
            case exp.EQ(expression=exp.Any()) | exp.NEQ(expression=exp.All()):
                node.replace(_membership(node))
            case exp.Fetch():
                allow_only(node.args.get("limit_options") or exp.LimitOptions(), "rows")
                node.replace(exp.Limit(expression=node.args.get("count") or exp.Literal.number(1)))
    found: exp.Expr = holder.this.pop()
    return found


def _call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(arguments))


def _alias(table: str, column: str) -> exp.TableAlias:
    return exp.TableAlias(this=exp.to_identifier(table), columns=[exp.to_identifier(column)])


def _hoist_joins(select: exp.Expr) -> None:
    """Where FROM comes first, sqlglot hangs the joins on the first table."""
    if (clause := select.args.get("from_")) and (joins := clause.this.args.pop("joins", None)):
        select.set("joins", [*joins, *(select.args.get("joins") or ())])


def _distinct_on(select: exp.Expr) -> None:
    """DISTINCT ON keeps the first row of each key, in the query's order."""
    if not (clause := select.args.get("distinct")) or not (on := clause.args.get("on")):
        return
    if select.args.get("qualify") or any(each.find(exp.Window) for each in select.expressions):
        raise unsupported("DISTINCT ON beside a window", on, "Put the window in a subquery.")
    aliases = {each.alias.lower(): each.this for each in select.expressions if each.alias}

    def meant(key: exp.Expr) -> exp.Expr:
        if isinstance(key, exp.Literal) and key.is_int:
            before = select.expressions[: int(key.name)]
            if len(before) != int(key.name) or not before or any(it.is_star for it in before):
                raise SqlError(f"With DISTINCT ON, write column {key.name} by its name.", key)
            key = before[-1].unalias()
        elif isinstance(key, exp.Column) and not key.table:
            key = aliases.get(key.name.lower(), key)
        return key.copy()

    window = exp.Window(this=_call("row_number"), partition_by=[*map(meant, on.expressions)])
    if order := select.args.get("order"):
        window.set("order", order.copy())
        for key in window.args["order"].expressions:
            key.set("this", meant(key.this))
    select.set("distinct", None)
    select.set("qualify", exp.Qualify(this=exp.EQ(this=window, expression=exp.Literal.number(1))))


def _unnest_columns(select: exp.Expr) -> None:
    """unnest() may stand inside a column's expression, and several advance in step."""
    nodes = [
        node
        for item in select.expressions
        for node in item.walk(prune=lambda inner: isinstance(inner, exp.Query))
    ]
    calls = [it for it in nodes if isinstance(it, exp.Anonymous) and it.name.lower() == "unnest"]
    if not calls:
        return
    if other := next((each for each in calls if len(each.expressions) != 1), None):
        raise unsupported("unnest() with options", other)
    for item in select.expressions:
        if not item.alias and any(each is call for each in item.walk() for call in calls):
            named = exp.Alias(alias=exp.to_identifier(name_of(item.meta["written"])))
            item.replace(named).set("this", item)
    if len(calls) == 1 and calls[0].parent and calls[0].parent.parent is select:
        calls[0].set("this", "explode")
        return
    names = {node.name.lower() for node in nodes if isinstance(node, exp.Anonymous)}
    is_grouped = select.args.get("group") or select.args.get("qualify")
    if is_grouped or {"aggregate", "window"} & {function_kinds().get(name) for name in names}:
        raise unsupported("unnest() inside an expression of a SELECT that aggregates", calls[0])
    lists = [each.expressions[0] for each in calls]
    longest = _call("greatest", *(_call("len", each.copy()) for each in lists))
    places = _call("explode", _call("generate_series", exp.Literal.number(1), longest))
    select.append("laterals", exp.Lateral(this=places, view=True, alias=_alias(_PLACE, _PLACE)))
    for each, items in zip(calls, lists, strict=True):
        each.replace(exp.Bracket(this=items, expressions=[exp.column(_PLACE)]))
    for star in (each for each in select.expressions if isinstance(each, exp.Star)):
        star.append("except_", exp.column(_PLACE))


def _series(table: exp.Expr) -> None:
    """range(), generate_series() and unnest() in FROM explode a list, and see the tables before."""
    call, name = table.this, table.this.name.lower()
    if name not in _SERIES:
        if name.startswith(("explode", "posexplode", "inline", "stack", "table_changes")):
            raise unsupported(f"Reading from {name}()", call, "Write unnest().")
        return
    if name == "unnest" and len(call.expressions) != 1:
        raise unsupported("unnest() with options", call)
    table.set("this", _call("explode", call.expressions[0] if name == "unnest" else call))
    if not table.alias_column_names:
        table.set("alias", _alias(table.alias or name, table.alias or name))
    if (
        isinstance(table, exp.Table)
        and isinstance(table.parent, exp.Join)
        and table.find(exp.Column)
    ):
        allow_only(table, "this", "alias")
        table.replace(exp.Lateral(this=table.this, alias=table.args["alias"]))


def _membership(node: exp.Expr) -> exp.Expr:
    """= ANY is IN, and <> ALL is NOT IN."""
    inner = node.expression.this
    if isinstance(listed := inner.unnest(), exp.Array):
        found: exp.Expr = exp.In(this=node.this, expressions=listed.expressions)
    elif isinstance(inner, exp.Query):
        found = exp.In(this=node.this, query=inner)
    else:
        raise unsupported("ANY or ALL of a list", node, "Use list_contains().")
    found = found if isinstance(node, exp.EQ) else exp.Not(this=found)
    found.meta.update(node.meta)
    return found


def _pivot(statement: exp.Expr) -> exp.Expr:
    """The statements PIVOT and UNPIVOT, as the clauses of those names."""
    allow_only(statement, "this", "expressions", "using", "group", "unpivot", "into", "with_")
    source, on = statement.this, statement.expressions
    if statement.args.get("unpivot"):
        into = statement.args.get("into")
        name = into.this if into else exp.column("name")
        values = into.expressions if into else [exp.column("value")]
        listed = [exp.PivotAlias(**it.args) if isinstance(it, exp.Alias) else it for it in on]
        clause = exp.Pivot(expressions=values, fields=[exp.In(this=name, expressions=listed)])
        clause.set("unpivot", True)
    else:
        if len(on) != 1 or not isinstance(on[0], exp.In):
            advice = "Write one ON column IN (value, ...)."
            raise unsupported("PIVOT without one list of values", statement, advice)
        using = statement.args.get("using") or [_call("count", exp.Star())]
        clause = exp.Pivot(expressions=using, fields=on)
        if group := statement.args.get("group"):
            allow_only(group, "expressions")
            read = (
                each
                for part in (*group.expressions, on[0].this, *using)
                for each in part.find_all(exp.Column)
            )
            columns = {each.name.lower(): each.copy() for each in read}
            narrow = exp.Select(expressions=list(columns.values()), from_=exp.From(this=source))
            source = exp.Subquery(this=narrow)
    source.append("pivots", clause)
    found = exp.Select(expressions=[exp.Star()], from_=exp.From(this=source))
    found.set("with_", statement.args.get("with_"))
    return found
