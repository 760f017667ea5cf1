"""Digests of plans. Polars' own bytes vary between processes, and leave out a UDF's body."""

import io
import pickle
import re
from typing import Any

import polars as pl

from lakehouse_assets.algebra.code_digest import CodeDigest, digest_of
from lakehouse_assets.algebra.dsl.codec import (
    Literal,
    Raw,
    Subplan,
    decode_expression,
    decode_plan,
    folded_into_scan,
    is_bytes,
    placeholder_number,
    rewrite,
)
from lakehouse_assets.algebra.unprovable import Unprovable

_ARROW_STREAM = b"\xff\xff\xff\xff"
_CALLBACKS = ("function", "callback", "Map", "scan_fn", "Python")
_PICKLE = re.compile(rb"\x80[\x04\x05]")


class Digests:
    def __init__(self, own_package: str) -> None:
        self._code = CodeDigest(own_package, self._of_polars)
        self._known: dict[Subplan, str] = {}

    def of_plan(self, plan: Subplan) -> str:
        if plan not in self._known:
            # A placeholder's schema is left out: only the columns that are used count.
            number = placeholder_number(plan)
            form = (
                rewrite(plan.raw, self._canonical)
                if number is None
                else (number, folded_into_scan(plan))
            )
            self._known[plan] = digest_of(form)
        return self._known[plan]

    def of_value(self, value: object) -> str:
        return digest_of(self._code.describe(value))

    def _of_polars(self, value: pl.Expr | pl.LazyFrame) -> object:
        try:
            if isinstance(value, pl.LazyFrame):
                return self.of_plan(decode_plan(value))
            return rewrite(decode_expression(value), self._canonical)
        except Unprovable:
            return re.sub(r" at 0x\w+", "", str(value))

    def _canonical(self, raw: Raw) -> Raw | None:
        match raw:
            case Subplan():
                return self.of_plan(raw)
            case Literal():
                return rewrite(raw.raw, self._canonical)
            case list() if is_bytes(raw) and raw[:4] == list(_ARROW_STREAM):
                return self._of_bytes(bytes(raw))
            case bytes():
                return self._of_bytes(raw)
            case dict() if held := [name for name in _CALLBACKS if _is_pickle(raw.get(name))]:
                rest = {name: part for name, part in raw.items() if name not in held}
                callbacks = [self._of_callback(bytes(raw[name])) for name in held]
                return [callbacks, rewrite(rest, self._canonical)]
            case {"Cache": {"input": inner}}:
                return self.of_plan(inner)
            case {
                "input": [values, members],
                "function": (
                    {"Boolean": {"IsIn": _}} | {"StringExpr": {"ContainsAny": _}}
                ) as function,
            }:
                return [
                    rewrite(values, self._canonical),
                    rewrite(members, self._unordered),
                    function,
                ]
            case {"function": {"Hash": _}}:
                return [pl.__version__, rewrite(list(raw.values()), self._canonical)]
            case {"AnyOf": list(dtypes)}:
                return sorted(map(repr, dtypes))
            case {"Scan": {"unified_scan_args": dict(arguments)} as scan} if arguments.get(
                "cloud_options"
            ):
                plain = scan | {"unified_scan_args": arguments | {"cloud_options": None}}
                return rewrite(plain, self._canonical)
        return None

    def _unordered(self, raw: Raw) -> Raw | None:
        """A Python set comes in another order in each process."""
        if isinstance(raw, bytes) and raw.startswith(_ARROW_STREAM):
            values = pl.read_ipc_stream(io.BytesIO(raw)).to_series()
            return digest_of((values.dtype, sorted(map(repr, values.to_list()))))
        return self._canonical(raw)

    def _of_bytes(self, data: bytes) -> object:
        if data.startswith(_ARROW_STREAM) and len(data) > 64:
            try:
                return self.of_value(pl.read_ipc_stream(io.BytesIO(data)))
            except (pl.exceptions.PolarsError, OSError):
                return digest_of(data)
        return digest_of(data)

    def _of_callback(self, data: bytes) -> object:
        """Polars pickled these bytes in this process, just now."""
        for start in _PICKLE.finditer(data):
            try:
                callback: Any = pickle.loads(data[start.start() :])
            except Exception:
                continue
            return digest_of(data[: max(start.start() - 3, 0)]), self.of_value(callback)
        return digest_of(data)


def _is_pickle(raw: Raw) -> bool:
    return isinstance(raw, bytes) or is_bytes(raw)
