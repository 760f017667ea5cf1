"""Converts Polars' serialized plans and expressions to plain Python data, and back."""

import io
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgpack
import polars as pl

from lakehouse_assets.ivm.fingerprint.declared import Declared
from lakehouse_assets.ivm.polars_plan.format.unreadable import reading

Raw = Any
"""A part of a serialized plan: a variant's name, or a dict from one name to its body."""

PLACEHOLDER = "lakehouse-placeholder-"
_HEADER_BYTES = 79


@dataclass(eq=False)
class Subplan:
    raw: Raw


@dataclass(eq=False)
class Literal:
    """A data frame inside a plan."""

    raw: Raw


def placeholder(schema: Mapping[str, Any], number: int = 0) -> pl.LazyFrame:
    """A frame with a schema and no data: collecting it raises instead of giving no rows."""
    path = f"{PLACEHOLDER}{number}/none.parquet"
    return pl.scan_parquet(path, schema=dict(schema), glob=False, credential_provider=None)


def result_schema(raw: Raw, schema: pl.Schema) -> pl.Schema:
    return placeholder(schema).select(encode_expression(raw)).collect_schema()


def split(raw: Raw) -> tuple[str, Any]:
    if isinstance(raw, str):
        return raw, None
    ((kind, body),) = raw.items()
    return kind, body


def walk(raw: Raw) -> Iterator[Raw]:
    """Yield every nested dict, name and subplan, without entering the subplans."""
    pending = [raw]
    while pending:
        yield (piece := pending.pop())
        if isinstance(piece, dict):
            pending += reversed(piece.values())
        elif isinstance(piece, list) and not is_bytes(piece):
            pending += reversed(piece)


def may_hold(raw: Raw, *names: str) -> bool:
    """False if `walk` would meet none of these in any key or text. It is far quicker."""
    try:
        packed = msgpack.packb(raw, default=lambda _: None)
    except ValueError:  # It is nested too deeply.
        return True
    return any(name.encode() in packed for name in names)


def rewrite(raw: Raw, replace: Callable[[Raw], Raw | None]) -> Raw:
    """Copy `raw`, substituting each outermost part for which `replace` does not return None."""
    if (replacement := replace(raw)) is not None:
        return replacement
    if isinstance(raw, dict):
        return {key: rewrite(value, replace) for key, value in raw.items()}
    if isinstance(raw, list) and not is_bytes(raw):
        return [rewrite(value, replace) for value in raw]
    return raw


def is_bytes(raw: Raw) -> bool:
    """Whether this is a byte string that Polars wrote as a list of numbers."""
    return isinstance(raw, list) and len(raw) > 16 and all(type(item) is int for item in raw)


def decode_expression(expression: pl.Expr) -> Raw:
    with reading("an expression"):
        return _unpack(expression.meta.serialize())


def decode_frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(io.BytesIO(data))


def encode_expression(raw: Raw) -> pl.Expr:
    return pl.Expr.deserialize(io.BytesIO(msgpack.packb(raw)))


@reading("the format")
def decode_plan(frame: pl.LazyFrame) -> Subplan:
    content = _unpack(frame.serialize()[_HEADER_BYTES:])
    plans, frames = content["dsl_plans"], content["dataframes"]

    @cache
    def subplan(index: int) -> Subplan:
        given = Subplan(plans[index]["value"])
        return given if _is_placeholder(given) else Subplan(rewrite(given.raw, link))

    def link(raw: Raw) -> Raw | None:
        if not isinstance(raw, dict):
            return raw if isinstance(raw, list) and not may_hold(raw, "idx", "Union") else None
        if _is_link(raw):
            return subplan(raw["idx"])
        for field in ("df", "on_columns"):
            if _is_link(raw.get(field)):
                rest = {key: rewrite(value, link) for key, value in raw.items() if key != field}
                return rest | {field: Literal(frames[raw[field]["idx"]]["value"])}
        match raw:
            case {"Union": {"inputs": list(inputs)} as body}:  # These lie inline.
                return {"Union": body | {"inputs": [Subplan(rewrite(i, link)) for i in inputs]}}
        return None

    return subplan(content["root"]["idx"])


def encode_plan(plan: Subplan) -> pl.LazyFrame:
    vacant = {"value": None, "version": 0}
    plans: list[Raw] = [vacant]
    frames: list[Raw] = [vacant]

    def unlink(raw: Raw) -> Raw | None:
        match raw:
            case {"Union": {"inputs": list(inputs)} as body}:
                return {"Union": body | {"inputs": [rewrite(i.raw, unlink) for i in inputs]}}
            case Subplan() | Literal():
                value, slots = rewrite(raw.raw, unlink), plans if type(raw) is Subplan else frames
                slots.append({"value": value, "version": 1})
                return {"idx": len(slots) - 1, "version": 1}
        return None

    content = {"root": unlink(plan), "dataframes": frames, "dsl_plans": plans}
    header = pl.LazyFrame().serialize()[:_HEADER_BYTES]
    return pl.LazyFrame.deserialize(io.BytesIO(header + msgpack.packb(content)))


def inputs_of(plan: Subplan) -> list[Subplan]:
    met: list[Subplan | Literal] = []
    msgpack.packb(plan.raw, default=met.append)  # It meets them in the order that `walk` would.
    return [piece for piece in met if isinstance(piece, Subplan)]


def on_inputs(plan: Subplan, frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Rebuild the plan's last step with these frames as its inputs."""
    given = map(decode_plan, frames)
    return encode_plan(
        Subplan(rewrite(plan.raw, lambda it: next(given) if isinstance(it, Subplan) else None))
    )


def placeholder_number(plan: Subplan) -> int | None:
    match plan.raw:
        case {"Scan": {"sources": {"Paths": [{"inner": str(path)}]}}} if PLACEHOLDER in path:
            return int(path.split(PLACEHOLDER)[-1].split("/")[0])
    return None


def calls_python(plan: Subplan) -> bool:
    """Whether it has a UDF other than ours, which may not give the same result twice."""
    return any(
        ("AnonymousFunction" in piece and not declared_in(piece)) or "callback" in piece
        for piece in walk_plan(plan, "AnonymousFunction", "callback")
        if isinstance(piece, dict)
    )


def declared_in(raw: Raw) -> Declared | None:
    """An expression's UDF, if it is ours. Polars has just pickled it in this process."""
    match raw:
        case {"AnonymousFunction": {"function": bytes(data)}} if b"breaks_ties" in data:
            if start := re.search(rb"\x80[\x04\x05]\x95", data):
                function = getattr(pickle.loads(data[start.start() :]), "function", None)
                return function if isinstance(function, Declared) else None
    return None


def walk_plan(plan: Subplan, *names: str) -> Iterator[Raw]:
    """Like `walk`, but enters each subplan once. It may pass over steps that hold no such name."""
    pending, seen = [plan], {plan}
    while pending:
        step = pending.pop()
        if not names or may_hold(step.raw, *names):
            yield from _pieces(step)
        for below in inputs_of(step):
            if below not in seen:
                seen.add(below)
                pending.append(below)


def folded_into_scan(plan: Subplan) -> dict[str, Raw]:
    """The scan options that Polars changed by folding later steps into a placeholder."""
    fresh, given = (each.raw["Scan"]["unified_scan_args"] for each in (_fresh_placeholder(), plan))
    return {name: value for name, value in given.items() if fresh.get(name) != value}


@cache
def _fresh_placeholder() -> Subplan:
    return decode_plan(placeholder({"column": pl.Int64}))


def _is_placeholder(plan: Subplan) -> bool:
    return placeholder_number(plan) is not None


def _pieces(plan: Subplan) -> Iterable[Raw]:
    """A placeholder's options are most of a small plan, and hold no input and no function."""
    return [plan.raw] if _is_placeholder(plan) else walk(plan.raw)


def _is_link(raw: Raw) -> bool:
    return isinstance(raw, dict) and raw.keys() == {"idx", "version"} and type(raw["idx"]) is int


def _unpack(data: bytes) -> Raw:
    return msgpack.unpackb(data, strict_map_key=False)
