"""What can be told from a condition's form: its common parts, its join keys, its nulls."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from lakehouse_assets.expressions.lowering.in_engine import unseen_in
from lakehouse_assets.expressions.lowering.scalars import is_safe
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.values import (
    Value,
    columns_of,
    conjuncts,
    is_column,
    operation,
)

_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class JoinKey:
    left: Value
    right: Value
    nulls_equal: bool


def reads_only(value: Value, columns: Collection[str]) -> bool:
    """Whether it reads some of these columns, and no other."""
    names = columns_of(value)
    return bool(names) and all(name in columns for name in names)


def join_key(condition: Value, left: Collection[str], right: Collection[str]) -> JoinKey | None:
    if is_equality(condition):
        for one, other in (condition.args, condition.args[::-1]):
            if reads_only(one, left) and reads_only(other, right):
                return JoinKey(one, other, condition.op == "<=>")
    return None


def is_equality(condition: Value) -> bool:
    """Whether it equates expressions of different columns, and so may be a join's key."""
    if condition.op not in ("=", "<=>") or condition.args[0].dtype == types.NULL:
        return False
    one, other = (set(columns_of(each)) for each in condition.args)
    return bool(one and other) and not one & other and not unseen_in(condition)


def factored(conditions: Iterable[Value]) -> list[Value]:
    """The conjuncts, with what all branches of an OR have in common as conjuncts of their own."""
    found: list[Value] = []
    for condition in (part for each in conditions for part in conjuncts(each)):
        branches = [conjuncts(each) for each in condition.args] if condition.op == "or" else [[]]
        common = [it for it in branches[0] if all(it in other for other in branches[1:])]
        if common := [each for each in common if is_safe(each) or is_equality(each)]:
            rests = [[part for part in branch if part not in common] for branch in branches]
            rest = [operation("or", [operation("and", it) for it in rests])] if all(rests) else []
            found += [*rest, *common]
        else:
            found.append(condition)
    return found


def implied(condition: Value, columns: Collection[str]) -> Value | None:
    """What an OR over several tables asks of one of them in every branch."""
    if condition.op != "or" or reads_only(condition, columns):
        return None
    branches = [
        [part for part in conjuncts(branch) if reads_only(part, columns) and is_safe(part)]
        for branch in condition.args
    ]
    return operation("or", [operation("and", each) for each in branches]) if all(branches) else None


def rejects_nulls(conditions: Sequence[Value], columns: Collection[str]) -> bool:
    """Whether the conditions are sure to remove a row in which all these columns are null."""

    def is_null(value: Value) -> bool:
        return (
            is_null(value.args[0])
            if value.op == "cast"
            else is_column(value) and value.sql in columns
        )

    def rejects(condition: Value) -> bool:
        match condition.op:
            case "and" | "or":
                return (any if condition.op == "and" else all)(map(rejects, condition.args))
            case "not":
                inner = condition.args[0]
                return inner.op == "is null" and is_null(inner.args[0])
            case "in":
                return is_null(condition.args[0])
        return condition.op in _COMPARISONS and any(map(is_null, condition.args))

    return any(map(rejects, conditions))
