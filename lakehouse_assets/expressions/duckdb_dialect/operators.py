"""Writes each kind of expression node as a `Term`. A node that is not listed is refused."""

import re
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from sqlglot import exp

from lakehouse_assets.expressions.duckdb_dialect.terms import Term, joined, term, word
from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.typing.types import quoted

Of = Callable[[exp.Expr], Term]

# DuckDB's spelling, and the name that the lowering knows.
_INFIX: dict[Any, tuple[str, str]] = {
    exp.Add: ("+", "+"),
    exp.Sub: ("-", "-"),
    exp.Mul: ("*", "*"),
    exp.Div: ("/", "/"),
    exp.IntDiv: ("//", ""),
    exp.Mod: ("%", "%"),
    exp.Pow: ("**", ""),
    exp.DPipe: ("||", "concat"),
    exp.BitwiseAnd: ("&", ""),
    exp.BitwiseOr: ("|", ""),
    exp.BitwiseLeftShift: ("<<", ""),
    exp.BitwiseRightShift: (">>", ""),
    exp.EQ: ("=", "="),
    exp.NEQ: ("<>", "<>"),
    exp.LT: ("<", "<"),
    exp.LTE: ("<=", "<="),
    exp.GT: (">", ">"),
    exp.GTE: (">=", ">="),
    exp.NullSafeEQ: ("IS NOT DISTINCT FROM", "<=>"),
    exp.NullSafeNEQ: ("IS DISTINCT FROM", ""),
    exp.ILike: ("ILIKE", ""),
    exp.Glob: ("GLOB", ""),
    exp.RegexpLike: ("~", ""),
    exp.RegexpFullMatch: ("SIMILAR TO", ""),
    exp.StartsWith: ("^@", ""),
    exp.ArrayOverlaps: ("&&", ""),
    exp.ArrayContainsAll: ("@>", ""),
    exp.ArrayContainedBy: ("<@", ""),
    exp.JSONExtract: ("->", ""),
    exp.JSONExtractScalar: ("->>", ""),
}
_PREFIX: dict[Any, tuple[str, str]] = {
    exp.Not: ("NOT ", "not"),
    exp.Neg: ("-", "negative"),
    exp.BitwiseNot: ("~", ""),
}
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}


def operator(node: exp.Expr, of: Of) -> Term | None:
    found = _literal(node) or _predicate(node, of) or _special_form(node, of)
    found = found or _collection(node, of)
    return term("(NOT {})", found, op="not") if found and node.args.get("negate") else found


def text_literal(text: str) -> Term:
    return word("'" + text.replace("'", "''") + "'", text)


def _literal(node: exp.Expr) -> Term | None:
    match node:
        case exp.Literal(is_string=True) | exp.RawString() | exp.ByteString() | exp.Heredoc():
            return text_literal(node.name)
        case exp.Literal():
            return _number(node.name)
        case exp.Neg(this=exp.Literal(is_string=False)):
            return _number(f"-{node.this.name}")
        case exp.Boolean():
            return word(str(bool(node.this)), bool(node.this))
        case exp.Null():
            return word("NULL")
    return None


def _number(written: str) -> Term:
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", written):
        raise SqlError(f"{written} is not a number.")
    kind = float if "e" in written.lower() else Decimal if "." in written else int
    # DuckDB reads a longer one as a double.
    return word(f"({written})", kind(written) if len(written) <= 38 else None)


def _predicate(node: exp.Expr, of: Of) -> Term | None:
    if type(node) in _INFIX:
        allow_only(node, "this", "expression", "typed", "safe", "negate")
        symbol, op = _INFIX[type(node)]
        return term(f"({{}} {symbol} {{}})", of(node.this), of(node.expression), op=op)
    if type(node) in _PREFIX:
        symbol, op = _PREFIX[type(node)]
        return term(f"({symbol}{{}})", of(node.this), op=op)
    match node:
        case exp.And() | exp.Or():
            return _chain(node.key, [of(part) for part in node.flatten(unnest=False)])
        case exp.Is(expression=exp.Null()):
            return term("({} IS NULL)", of(node.this), op="is null")
        case exp.Is(expression=exp.Boolean()):
            return term("({} IS {})", of(node.this), of(node.expression))
        case exp.Between():
            allow_only(node, "this", "low", "high")
            subject, low, high = (of(node.args[key]) for key in ("this", "low", "high"))
            return term("({} BETWEEN {} AND {})", subject, low, high, op="between")
        case exp.In() if node.args.get("field"):
            return term("({} IN {})", of(node.this), of(node.args["field"]))
        case exp.In():
            allow_only(node, "this", "expressions")
            listed = ", ".join(["{}"] * len(node.expressions))
            return term(f"({{}} IN ({listed}))", *map(of, [node.this, *node.expressions]), op="in")
        case exp.Like():
            no_escape = text_literal("")
            return term("({0} LIKE {1})", of(node.this), of(node.expression), no_escape, op="like")
        case exp.Escape(this=exp.Like() | exp.ILike() as like):
            symbol = ("NOT " if like.args.get("negate") else "") + like.key.upper()
            parts = map(of, (like.this, like.expression, node.expression))
            return term(f"({{}} {symbol} {{}} ESCAPE {{}})", *parts)
    return None


def _chain(op: str, parts: list[Term]) -> Term:
    return replace(term("({})", joined(parts, f" {op.upper()} ")), op=op, args=tuple(parts))


def _special_form(node: exp.Expr, of: Of) -> Term | None:
    def parts(*keys: str) -> list[Term]:
        return [of(node.args[key]) for key in keys if node.args.get(key) is not None]

    match node:
        case exp.Paren():
            return of(node.this)
        case exp.Cast():
            allow_only(node, "this", "to", "safe")
            name = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST"
            found = term(f"{name}({{}} AS {{}})", of(node.this), word(node.to.meta["written"]))
            return replace(found, op="cast" if name == "CAST" else "", args=found.args[:1])
        case exp.Case():
            return _case(node, of)
        case exp.Interval():
            if not node.args.get("unit"):
                return term("CAST({} AS INTERVAL)", of(node.this))
            return term(f"(INTERVAL ({{}}) {node.text('unit')})", of(node.this))
        case exp.Extract():
            part, moment = node.name.lower(), of(node.expression)
            found = term("date_part({}, {})", text_literal(part), moment)
            return replace(found, op=f"extract {part}", args=(moment,))
        case exp.AtTimeZone():
            return term("({} AT TIME ZONE {})", *parts("this", "zone"))
        case exp.Substring():
            return function("substring", parts("this", "start", "length"), op="substring")
        case exp.StrPosition():
            allow_only(node, "this", "substr")
            return function("strpos", parts("this", "substr"))
        case exp.Trim():
            allow_only(node, "this", "expression", "position")
            name, given = (
                _TRIMS.get(node.text("position").upper(), "trim"),
                parts("this", "expression"),
            )
            return function(name, given)
    return None


def function(name: str, args: list[Term], op: str = "") -> Term:
    return replace(term(f"{name}({{}})", joined(args)), op=op, args=tuple(args))


def _case(node: exp.Expr, of: Of) -> Term:
    subject = None if node.this is None else of(node.this)
    parts = []
    for branch in node.args["ifs"]:
        test = term("({} = {})", subject, of(branch.this), op="=") if subject else of(branch.this)
        parts += [test, of(branch.args["true"])]
    otherwise = of(node.args["default"]) if node.args.get("default") else word("NULL")
    branches = "WHEN {} THEN {} " * len(node.args["ifs"])
    return term(f"CASE {branches}ELSE {{}} END", *parts, otherwise, op="case")


def _collection(node: exp.Expr, of: Of) -> Term | None:
    def maybe(part: exp.Expr | None) -> Term:
        return word("") if part is None else of(part)

    match node:
        case exp.Array():
            return function("list_value", [*map(of, node.expressions)])
        case exp.Tuple():
            return function("row", [*map(of, node.expressions)])
        case exp.Struct() if all(isinstance(each, exp.PropertyEQ) for each in node.expressions):
            return function("struct_pack", [*map(of, node.expressions)])
        case exp.PropertyEQ() | exp.Kwarg():
            return term("{} := {}", word(quoted(node.this.name)), of(node.expression))
        case exp.ToMap(this=exp.Struct(expressions=pairs)):
            sides = ([of(pair.args[side]) for pair in pairs] for side in ("this", "expression"))
            return function("map", [function("list_value", side) for side in sides])
        case exp.Map():
            return function("map", [of(node.args[side]) for side in ("keys", "values")])
        case exp.Dot(expression=exp.Identifier()):
            return term("({}).{}", of(node.this), word(quoted(node.expression.name)))
        case exp.Bracket(expressions=[exp.Slice() as part]):
            bounds = [maybe(part.args.get("this")), maybe(part.args.get("expression"))]
            bounds += [of(part.args["step"])] if part.args.get("step") else []
            return term("({})[{}]", of(node.this), joined(bounds, " : "))
        case exp.Bracket(expressions=[index]):
            return term("({})[{}]", of(node.this), of(index))
    return None
