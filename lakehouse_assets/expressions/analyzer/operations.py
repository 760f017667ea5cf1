"""Compiles each kind of expression node into a `Value`. A node that is not listed is refused."""

from collections.abc import Callable
from typing import Any

from sqlglot import exp

from lakehouse_assets.expressions.analyzer import predicates
from lakehouse_assets.expressions.analyzer.calls import call, named_moment, struct_call
from lakehouse_assets.expressions.analyzer.compiler import ExpressionCompiler
from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, start_of, unsupported
from lakehouse_assets.expressions.functions.collection_functions import item
from lakehouse_assets.expressions.functions.json_functions import path_value
from lakehouse_assets.expressions.functions.number_functions import numeric
from lakehouse_assets.expressions.functions.scalar import FUNCTIONS, case
from lakehouse_assets.expressions.functions.text_functions import concat
from lakehouse_assets.expressions.functions.time_functions import extract, interval
from lakehouse_assets.expressions.rowwise.json_paths import Step
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.arithmetic import calculate, comparable
from lakehouse_assets.expressions.typing.casts import cast, unified
from lakehouse_assets.expressions.typing.scope import Scope, member
from lakehouse_assets.expressions.typing.values import NULL, Value, number, operation, text, typed

_ARITHMETIC = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_ARITHMETIC |= {exp.IntDiv: "div"}
_BITWISE = {exp.BitwiseAnd: "{} & {}", exp.BitwiseOr: "{} | {}", exp.BitwiseXor: "xor({}, {})"}
_CALLS = (exp.Anonymous, exp.Window, exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.Any)
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}


class ScalarCompiler(ExpressionCompiler):
    """Compiles expressions that have no subqueries and no parameters."""

    def value(self, node: exp.Expr, scope: Scope) -> Value:
        try:
            found = _leaf(self, node, scope) or _operation(self, node, scope)
            found = found or predicates.predicate(self, node, scope)
        except SqlError as error:
            error.at = start_of(node) if error.at is None else error.at
            raise
        if found is None:
            raise unsupported(f"`{excerpt(node)}`", node)
        return found


def _leaf(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> Value | None:
    match node:
        case exp.Literal():
            return text(node.name) if node.is_string else number(node.name)
        case exp.Neg(this=exp.Literal(is_string=False)):
            return number(f"-{node.this.name}")
        case exp.RawString():
            return text(node.name)
        case exp.Concat() if all(each.is_string for each in node.expressions):
            return text("".join(each.name for each in node.expressions))  # 'a' 'b'
        case exp.HexString():
            return Value(f"unhex({text(node.name).sql})", types.BINARY)
        case exp.Boolean():
            return Value(str(bool(node.this)), types.BOOLEAN, bool(node.this))
        case exp.Null():
            return NULL
        case exp.Placeholder():
            if not node.this or node.args.get("widget"):
                raise SqlError("Name each parameter, as in :id, and pass params={'id': ...}.")
            return compiler.parameter(node.name)
        case exp.Column() if not node.is_star:
            allow_only(node, "this", "table", "db", "catalog")
            return scope.resolve([part.name for part in node.parts], node)
        case exp.Identifier():
            return scope.resolve([node.name], node)  # A lambda's variable.
        case exp.Interval(this=exp.Literal(), unit=exp.Var()):
            return interval(node.this.name, node.text("unit"))
        case exp.CurrentDate() | exp.CurrentTimestamp():
            allow_only(node)
            return compiler.today if type(node) is exp.CurrentDate else compiler.now
    return None


def _operation(compiler: "ExpressionCompiler", node: exp.Expr, scope: Scope) -> Value | None:
    def of(part: exp.Expr) -> Value:
        return compiler.value(part, scope)

    def parts(*keys: str) -> list[Value]:
        return [of(node.args[key]) for key in keys if node.args.get(key) is not None]

    kind: Any = type(node)
    if kind in _ARITHMETIC:
        return calculate(_ARITHMETIC[kind], of(node.this), of(node.expression))
    if kind in _BITWISE:
        node = _regrouped(node)
        kind = type(node)
        return _bitwise(_BITWISE[kind].format, unified(parts("this", "expression")))
    match node:
        case exp.Paren():
            return of(node.this)
        case _ if isinstance(node, (*_CALLS, exp.WithinGroup)):
            return call(compiler, node, scope)
        case exp.Pos():
            return numeric(of(node.this))
        case exp.Neg():
            operand = numeric(of(node.this))
            return typed(f"-({operand.sql})", operand.dtype).described("negative", operand)
        case exp.BitwiseNot():
            return _bitwise("~({})".format, parts("this"))
        case exp.DPipe():
            if isinstance(node.expression, exp.Add | exp.Sub):
                raise SqlError("|| and + or - meet here. Add parentheses.")
            texts = parts("this", "expression")
            return concat(*texts).described("concat", *texts)
        case exp.Cast():
            allow_only(node, "this", "to", "safe")
            target = types.parsed_type(node.to)
            subject = named_moment(compiler, node) or of(node.this)
            return cast(subject, target, safe=isinstance(node, exp.TryCast))
        case exp.Case():
            return _case(node, of)
        case exp.Dot(expression=exp.Identifier()):
            return member(of(node.this), node.expression.name, node.expression)
        case exp.Bracket(expressions=[index]):
            return item(of(node.this), of(index), first=0)
        case exp.JSONExtract() if node.args.get("variant_extract"):
            return path_value(of(node.this), [*map(_path_step, node.expression.expressions[1:])])
        case exp.Tuple():
            return struct_call(compiler, node.expressions, scope)
        case exp.Extract():
            moment = of(node.expression)
            return extract(node.name, moment).described(f"extract {node.name.lower()}", moment)
        case exp.Substring():
            given = parts("this", "start", "length")
            return FUNCTIONS["substring"](*given).described("substring", *given)
        case exp.StrPosition():
            allow_only(node, "this", "substr")
            return FUNCTIONS["instr"](*parts("this", "substr"))
        case exp.Trim():
            allow_only(node, "this", "expression", "position")
            name = _TRIMS.get(node.text("position").upper(), "trim")
            given = parts("expression", "this")
            return FUNCTIONS[name](*given).described(name, *given)
        case exp.Query():
            return compiler.subquery("scalar", node, scope)
    return None


def _path_step(step: exp.Expr) -> Step:
    if isinstance(step, exp.JSONPathKey):
        return [step.this]
    return None if isinstance(step.this, exp.JSONPathWildcard) else step.this


def _regrouped(node: exp.Expr) -> exp.Expr:
    """Regroup bitwise operators by Spark's precedence: &, then ^, then |. sqlglot has none."""
    tightness = [exp.BitwiseOr, exp.BitwiseXor, exp.BitwiseAnd]
    kind: Any = type(node)
    if type(node.this) not in tightness:
        return node
    left, right = _regrouped(node.this).copy(), node.expression.copy()
    looser: Any = type(left)
    if tightness.index(looser) < tightness.index(kind):
        kind, left, right = looser, left.this, kind(this=left.expression, expression=right)
    found: exp.Expr = kind(this=left, expression=right)
    return found


def _bitwise(written: Callable[..., str], values: list[Value]) -> Value:
    dtype = values[0].dtype
    if not dtype.is_integer():
        raise SqlError("Bitwise operators take whole numbers.")
    return typed(written(*(value.sql for value in values)), dtype)


def _case(node: exp.Expr, of: Callable[[exp.Expr], Value]) -> Value:
    branches = node.args["ifs"]
    conditions = [of(branch.this) for branch in branches]
    if node.this is not None:
        subject = of(node.this)
        conditions = [operation("=", comparable([subject, each])) for each in conditions]
    otherwise = of(node.args["default"]) if node.args.get("default") else NULL
    return case(conditions, [of(branch.args["true"]) for branch in branches], otherwise)
