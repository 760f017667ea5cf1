"""Finding Debezium's placeholder, which stands for a large value that an update did not change."""

import base64
import hashlib
import json
import uuid
from collections.abc import Collection, Mapping

import polars as pl

PLACEHOLDER = "__debezium_unavailable_value"
_BYTES = PLACEHOLDER.encode()
# A uuid[] gets Java's UUID.nameUUIDFromBytes.
_UUID = uuid.UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3)
# As text, as bytes under each binary.handling.mode, and as a UUID.
_SCALARS = [PLACEHOLDER, base64.b64encode(_BYTES).decode(), _BYTES.hex(), str(_UUID)]
# An array has it as its one element, or has a number for each byte. An hstore maps it to itself.
_NESTED = [
    *([it] for it in _SCALARS),
    *([kind(it) for it in _BYTES] for kind in (int, float)),
    {PLACEHOLDER: PLACEHOLDER},
]
_TEXTS = [*_SCALARS, *(json.dumps(it, separators=(",", ":")) for it in _NESTED)]
# Built once: turning the list into a literal costs more than testing a small batch.
_ANY_TEXT = pl.lit(_TEXTS, pl.List(pl.String))


def placeholder_tests(
    schema: Mapping[str, pl.DataType], only: Collection[str] | None = None
) -> dict[str, pl.Expr]:
    """For each column whose type can hold a placeholder, a test for one that is never null."""
    tests = {k: _matches(pl.col(k), schema[k]) for k in schema if only is None or k in only}
    return {name: it.fill_null(False) for name, it in tests.items() if it is not None}


def found_by(tests: Mapping[str, pl.Expr], rows: pl.LazyFrame | pl.DataFrame) -> set[str]:
    """The names of the tests that some row meets."""
    if not tests:
        return set()
    found = rows.select(test.any().alias(name) for name, test in tests.items())
    found = found.collect() if isinstance(found, pl.LazyFrame) else found
    return {it.name for it in found if it.item()}


def without_placeholders(rows: pl.LazyFrame, only: Collection[str] | None = None) -> pl.LazyFrame:
    """Replace placeholders with nulls, for a trial of a function that could fail on one."""
    tests = placeholder_tests(rows.collect_schema(), only)
    return rows.with_columns(pl.when(~it).then(name) for name, it in tests.items())


def is_rescued_placeholder(name: str) -> pl.Expr:
    """Whether bronze has put this column's placeholder in `_rescued`, as not of its type."""
    return pl.col("_rescued").str.contains_any(_members(name)).fill_null(False)


def unrescued(name: str) -> pl.Expr:
    """`_rescued` with a null for this column's placeholder."""
    member = json.dumps(name, ensure_ascii=False)
    return pl.col("_rescued").str.replace_many(_members(name), [f"{member}:null"])


def has_rescued_placeholder() -> pl.Expr:
    members = [f":{json.dumps(text)}" for text in _TEXTS]
    return pl.col("_rescued").str.contains_any(members).fill_null(False)


def mentions(code: str) -> int:
    """How often an expression or a plan, as Polars prints it, spells a placeholder."""
    # Polars cuts a long text short.
    return sum(code.count(it[:24]) for it in _SCALARS)


def _members(name: str) -> list[str]:
    return [f"{json.dumps(name, ensure_ascii=False)}:{json.dumps(text)}" for text in _TEXTS]


def _matches(value: pl.Expr, dtype: object) -> pl.Expr | None:
    if dtype == pl.String:
        return value.is_in(_ANY_TEXT)
    if dtype == pl.Categorical:
        return value.cast(pl.String).is_in(_ANY_TEXT)
    if dtype == pl.Binary:
        return value.is_in([it.encode() for it in _SCALARS])
    if isinstance(dtype, pl.Map) and dtype.key == pl.String:
        return value.map.entries().list.first().struct.field("key") == PLACEHOLDER
    if isinstance(dtype, pl.Struct):
        fields = (_matches(value.struct.field(it.name), it.dtype) for it in dtype.fields)
        tests = [it for it in fields if it is not None]
        return pl.any_horizontal(tests) if tests else None
    if not isinstance(dtype, pl.List):
        return None
    if dtype.inner.is_numeric():
        return value.cast(pl.List(pl.Float64)) == pl.lit([*_BYTES], pl.List(pl.Float64))
    first = _matches(value.list.first(), dtype.inner)
    return None if first is None else (value.list.len() == 1) & first
