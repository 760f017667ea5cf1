"""The name that Spark gives a result column that has no alias."""

from typing import Any

from sqlglot import exp

_OPERATORS = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.IntDiv: "div",
    exp.EQ: "=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "<=>",
    exp.And: "AND",
    exp.Or: "OR",
    exp.Is: "IS",
}
_NAMED = (exp.Column, exp.Paren, exp.JSONExtract)


def label(node: exp.Expr) -> str:
    match node:
        case exp.Alias():
            return node.alias
        case exp.Column() | exp.Dot():
            return node.name
        case exp.JSONExtract(expression=exp.JSONPath(expressions=steps)):
            names = [step.this for step in steps if isinstance(step.this, str)]
            return names[-1] if names else label(node.this)
        case exp.Paren() | exp.Cast() if isinstance(node.this, _NAMED):
            return label(node.this)
    return _pretty(node)


def distinct_labels(names: list[str]) -> list[str]:
    """Number repeated column names, which Spark allows and a data frame does not."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in range(1, len(names) + 1))
        unused = (each for each in numbered if each not in names and each not in found)
        found.append(next(unused) if name in found else name)
    return found


def _pretty(node: exp.Expr) -> str:
    kind: Any = type(node)
    if isinstance(node, exp.And | exp.Or):
        first, *rest = (_pretty(each) for each in node.flatten())
        return "(" * len(rest) + first + "".join(f" {_OPERATORS[kind]} {each})" for each in rest)
    if kind in _OPERATORS:
        return f"({_pretty(node.this)} {_OPERATORS[kind]} {_pretty(node.expression)})"
    match node:
        case exp.Column() | exp.Literal():
            return node.name
        case exp.Boolean():
            return str(node.this).lower()
        case exp.Paren():
            return _pretty(node.this)
        case exp.Neg() if isinstance(node.this, exp.Literal):
            return f"-{node.this.name}"
        case exp.Neg():
            return f"(- {_pretty(node.this)})"
        case exp.NEQ():
            return f"(NOT ({_pretty(node.this)} = {_pretty(node.expression)}))"
        case exp.Not(this=exp.Is(expression=exp.Null())):
            return f"({_pretty(node.this.this)} IS NOT NULL)"
        case exp.Not():
            return f"(NOT {_pretty(node.this)})"
        case exp.Star():
            return "1"
        case exp.Distinct():
            return "DISTINCT " + ", ".join(map(_pretty, node.expressions))
        case exp.Anonymous():
            return f"{node.name.lower()}({', '.join(map(_pretty, node.expressions))})"
        case exp.DPipe():
            return f"concat({_pretty(node.this)}, {_pretty(node.expression)})"
        case exp.CurrentDate():
            return "current_date()"
        case exp.CurrentTimestamp():
            return "current_timestamp()"
        case exp.Query():
            return "scalarsubquery()"
    return node.sql("databricks", comments=False)
