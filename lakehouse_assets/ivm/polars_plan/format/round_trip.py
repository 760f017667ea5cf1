"""Checks that decoding lost no part of a plan, assuming little about Polars' format."""

import re

import polars as pl

from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.format.codec import (
    PLACEHOLDER,
    Subplan,
    decode_plan,
    encode_plan,
    placeholder_number,
    walk_plan,
)
from lakehouse_assets.ivm.polars_plan.format.tracing import COLLECTS
from lakehouse_assets.ivm.polars_plan.format.unreadable import unreadable

_INPUT = re.compile(re.escape(PLACEHOLDER).encode() + rb"(\d+)/")


def inputs_in(frame: pl.LazyFrame) -> set[int]:
    """The numbers of the placeholders that occur in the frame's serialized bytes."""
    return {int(number) for number in _INPUT.findall(serialized(frame))}


def serialized(frame: pl.LazyFrame) -> bytes:
    try:
        return frame.serialize()
    except Exception as error:
        if "pickl" not in str(error).lower():
            raise
        raise Unprovable(
            "one of its UDFs holds a value that cannot be pickled; make that inside the UDF, or "
            "define the UDF at the top of a module"
        ) from error


def decode_checked(frame: pl.LazyFrame) -> Subplan:
    """Decode a plan, and raise if an input is missing from it: its changes would be ignored."""
    missing, plan = inputs_in(frame), decode_plan(frame)
    for piece in walk_plan(plan, "Scan", "PLPYFN"):
        if isinstance(piece, dict) and "Scan" in piece:
            missing -= {placeholder_number(Subplan(piece))}
        elif isinstance(piece, bytes) and piece.startswith(b"PLPYFN") and _INPUT.search(piece):
            raise Unprovable(COLLECTS)
    if missing:
        raise unreadable("its inputs")
    return plan


def check_round_trip(plan: Subplan, frame: pl.LazyFrame) -> None:
    """Raise unless the decoded plan encodes back into a frame with the same schema."""
    if encode_plan(plan).collect_schema() != frame.collect_schema():
        raise unreadable("its steps")
