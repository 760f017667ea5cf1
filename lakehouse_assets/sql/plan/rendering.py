"""Writes a logical plan as DuckDB's SQL, which `lake.sql` runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from lakehouse_assets.expressions.analyzer.windows import order_sql
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.plan.nodes import (
    Aggregate,
    Explode,
    Extend,
    Filter,
    Join,
    Node,
    Range,
    Scan,
    Sort,
    Subquery,
    Union,
    Values,
    Window,
)


def as_sql(plan: Node, columns: Sequence[str]) -> str:
    """A query for these columns of the plan."""
    return _select(plan, "*" if list(columns) == list(plan.schema) else ", ".join(columns))


def subquery_sql(subquery: Subquery) -> str:
    plan, results = subquery.plan, ", ".join(each.sql for each in subquery.results)
    if subquery.kind != "in":
        return f"({_select(plan, results)})" if results else f"(EXISTS ({_select(plan, '1')}))"
    if len(subquery.operands) == 1:
        return f"({subquery.operands[0].sql} IN ({_select(plan, results)}))"
    pairs = zip(subquery.operands, subquery.results, strict=True)
    equal = " AND ".join(f"{ours.sql} = {theirs.sql}" for ours, theirs in pairs)
    found, unknown = (
        f"EXISTS (SELECT 1 FROM {_source(plan)} WHERE ({equal}){test})" for test in ("", " IS NULL")
    )
    return f"CASE WHEN {found} THEN true WHEN NOT {unknown} THEN false END"


def recursion_sql(name: str, union: Union, *, is_distinct: bool) -> str:
    """A query for a union whose second part scans `name`, which is the rows last added."""
    body = (" UNION " if is_distinct else " UNION ALL ").join(_parts(union))
    return f"WITH RECURSIVE {name} AS ({body}) SELECT * FROM {name}"


def _select(node: Node, listed: str) -> str:
    match node:
        case Filter():
            return f"SELECT {listed} FROM {_source(node.input)} WHERE {_all(node.conditions)}"
        case Sort():
            sql = f"SELECT {listed} FROM {_source(node.input)}"
            keys = (order_sql(key.value, key.descending, key.nulls_first) for key in node.keys)
            sql += f" ORDER BY {', '.join(keys)}" if node.keys else ""
            sql += "" if node.limit is None else f" LIMIT {node.limit}"
            return sql + (f" OFFSET {node.offset}" if node.offset else "")
    return f"SELECT {listed} FROM {_source(node)}"


def _source(node: Node) -> str:
    """The plan as what follows FROM."""
    match node:
        case Scan():
            return node.name
        case Join():
            right = _select(node.right, "*")
            kind = f"{node.kind.upper()} JOIN{' LATERAL' * node.is_lateral}"
            return f"{_source(node.left)} {kind} ({right}) ON {_all(node.conditions)}"
        case Filter() | Sort():
            return f"({_select(node, '*')})"
    return f"({_query(node)})"


def _query(node: Node) -> str:
    match node:
        case Range():
            bounds = f"{node.numbers.start}, {node.numbers.stop}, {node.numbers.step}"
            return f"SELECT range AS {node.name} FROM range({bounds})"
        case Values():
            rows = zip(*node.columns.values(), strict=True)
            listed = ", ".join(f"({', '.join(cell.sql for cell in row)})" for row in rows)
            return f"SELECT * FROM (VALUES {listed}) cells({', '.join(node.columns)})"
        case Extend() | Window():
            return f"SELECT *, {_named(node.columns)} FROM {_source(node.input)}"
        case Explode():
            listed = ", ".join(f"unnest({it.sql}) AS {name}" for name, it in node.columns.items())
            if node.is_outer:
                return f"SELECT * FROM {_source(node.input)} LEFT JOIN (SELECT {listed}) ON true"
            return f"SELECT *, {listed} FROM {_source(node.input)}"
        case Aggregate():
            return _grouped(node)
        case Union():
            return " UNION ALL ".join(_parts(node))
    raise TypeError(node)


def _parts(node: Union) -> Iterator[str]:
    for place, part in enumerate(node.parts):
        columns = {name: values[place] for name, values in node.columns.items()}
        yield f"(SELECT {_named(columns)} FROM {_source(part)})"


def _grouped(node: Aggregate) -> str:
    computed = {name: value for name, value in node.keys.items() if name != value.sql}
    source = _source(Extend(node.input, computed) if computed else node.input)
    listed = ", ".join([*node.keys, *filter(None, [_named(node.calls)])])
    if not node.keys and node.sets is None:
        return f"SELECT {listed} FROM {source}"
    groups = ", ".join(node.keys)
    if node.sets is not None:
        sets = ", ".join(f"({', '.join(names)})" for names in node.sets)
        groups = f"GROUPING SETS ({sets})"
    # Of no rows, the engine still makes a ROLLUP's total, or a group whose key is a constant.
    may_be_empty = not node.has_empty_totals if node.sets else bool(computed)
    return f"SELECT {listed} FROM {source} GROUP BY {groups}{' HAVING count(*) > 0' * may_be_empty}"


def _named(columns: Mapping[str, Value]) -> str:
    return ", ".join(f"{_sql(value)} AS {name}" for name, value in columns.items())


def _all(conditions: Iterable[Value]) -> str:
    return " AND ".join(each.sql for each in conditions) or "true"


def _sql(value: Value) -> str:
    return f"CAST({value.sql} AS INTEGER)" if value.dtype == types.NULL else value.sql
