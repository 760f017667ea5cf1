"""Fingerprints of plans. Polars' own bytes vary between processes, and leave out a UDF's body."""

import pickle
import re
from contextlib import suppress
from typing import Any

import polars as pl

from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.fingerprint.code_digest import CodeDigest, digest_of
from lakehouse_assets.ivm.fingerprint.dependencies import Dependencies
from lakehouse_assets.ivm.fingerprint.purity import SQL_READS
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Literal,
    Raw,
    Subplan,
    decode_expression,
    decode_frame,
    decode_plan,
    folded_into_scan,
    is_bytes,
    placeholder_number,
    rewrite,
)
from lakehouse_assets.ivm.polars_plan.format.days import zone_of
from lakehouse_assets.ivm.polars_plan.format.normalizing import (
    ARROW_STREAM,
    members_of,
    normalize_order,
    unordered,
)
from lakehouse_assets.ivm.polars_plan.format.round_trip import check_round_trip, inputs_in
from lakehouse_assets.ivm.polars_plan.format.unreadable import unreadable

_CALLBACKS = ("function", "callback", "Map", "scan_fn", "Python")
_PICKLE = re.compile(rb"\x80[\x04\x05]")
# The second form is a pickle's start as a MessagePack list of numbers.
_ANY_PICKLE = re.compile(rb"\x80[\x04\x05]\x95|\xcc\x80[\x04\x05]\xcc\x95")
_UDF = re.compile(r"udf|map|fold|reduce|rename")


class Digests:
    """Hashes plans and values. With `normalized`, orders without effect are ignored."""

    def __init__(self, own_package: str, *, normalized: bool = False) -> None:
        self.outside = Dependencies()
        self.holds_input = False
        """Whether a UDF closes over an input's placeholder, which means that it collects it."""
        self.is_revised = False
        """Whether a digest differs from the one that the first release made."""
        self.has_reordered = False
        self._normalized = normalized
        self._code = CodeDigest(own_package, self._of_polars, self.outside)
        self._known: dict[Subplan, str] = {}

    def of_plan(self, plan: Subplan) -> str:
        if plan not in self._known:
            # A placeholder's schema is left out: only the columns that are used count.
            number = placeholder_number(plan)
            form = self._rewritten(plan.raw) if number is None else (number, folded_into_scan(plan))
            self._known[plan] = digest_of(form)
        return self._known[plan]

    def of_value(self, value: object) -> str:
        return digest_of(self._code.describe(value))

    def _of_polars(self, value: pl.Expr | pl.LazyFrame) -> object:
        try:
            if isinstance(value, pl.LazyFrame):
                self.holds_input |= bool(inputs_in(value))
                check_round_trip(plan := decode_plan(value), value)
                return self.of_plan(plan)
            return self._rewritten(decode_expression(value))
        except Exception:
            return self._of_undecoded(value)

    def _of_undecoded(self, value: pl.Expr | pl.LazyFrame) -> object:
        self.is_revised = True
        try:
            data = value.meta.serialize() if isinstance(value, pl.Expr) else None
        except Exception:
            data = None
        if data is not None and not (_ANY_PICKLE.search(data) or _UDF.search(str(value))):
            return digest_of(data)
        self.outside.cannot_see(f"holds a Polars {type(value).__name__} that cannot be read")
        return re.sub(r" at 0x\w+", "", str(value))

    def _rewritten(self, raw: Raw) -> Raw:
        return rewrite(raw, self._canonical)

    def _canonical(self, raw: Raw) -> Raw | None:
        if type(raw) in (str, int, bool, type(None)):
            return None
        if isinstance(raw, dict):
            if len(raw) == 1 and type(raw.get("Column")) is str:
                return raw
            if zone := zone_of(raw):  # The day is an input, and no part of the function.
                self.outside.zones.add(zone)
                return {"Today": zone}
            self._note_sources(raw)
            if self._normalized and (settled := normalize_order(raw, self._rewritten)) is not None:
                self.has_reordered = True
                return settled
        match raw:
            case Subplan():
                return self.of_plan(raw)
            case Literal():
                return self._rewritten(raw.raw)
            case list() if is_bytes(raw) and raw[:4] == list(ARROW_STREAM):
                return self._of_bytes(bytes(raw))
            case list() if is_bytes(raw) and raw[3:6] in ([128, 4, 149], [128, 5, 149]):
                raise unreadable("its Python functions")
            case bytes():
                return self._of_bytes(raw)
            case {"Binary": bytes(data)} if len(raw) == 1:
                return {"Binary": digest_of(data)}
            case {"PythonDataset": _} | {"PythonScan": _}:
                self.outside.cannot_see("scans a source through Python")
                self.is_revised = True
                return list(raw)
            case {"apply": [callback, schema]} if _is_pickle(callback):
                return self._rewritten(raw | {"apply": {"callback": callback, "schema": schema}})
            case dict() if held := [name for name in _CALLBACKS if _is_pickle(raw.get(name))]:
                rest = {name: part for name, part in raw.items() if name not in held}
                callbacks = [self._of_callback(bytes(raw[name])) for name in held]
                return [callbacks, self._rewritten(rest)]
            case {"Cache": {"input": inner}}:
                return self.of_plan(inner)
            case {
                "input": [values, members],
                "function": (
                    {"Boolean": {"IsIn": _}} | {"StringExpr": {"ContainsAny": _}}
                ) as function,
            }:
                return [self._rewritten(values), self._of_members(members), function]
            case {"function": {"Hash": _}}:
                return [pl.__version__, self._rewritten(list(raw.values()))]
            case {"AnyOf": list(dtypes)}:
                return sorted(map(repr, dtypes))
            case {"Scan": {"unified_scan_args": dict(arguments)} as scan} if arguments.get(
                "cloud_options"
            ):
                plain = scan | {"unified_scan_args": arguments | {"cloud_options": None}}
                return self._rewritten(plain)
        return None

    def _note_sources(self, raw: dict[str, Raw]) -> None:
        match raw:
            case {"Scan": _} if placeholder_number(Subplan(raw)) is not None:
                pass
            case {"Scan": {"sources": {"Paths": list(paths)}}}:
                for path in (each["inner"].removeprefix("file://") for each in paths):
                    if "://" in path:
                        self.outside.cannot_see("scans a file that is not on this machine")
                    else:
                        self.outside.files.add(path)
            case {"Scan": {"sources": {"Buffers": _}}}:
                pass  # Their bytes are in the plan.
            case {"Scan": dict()}:
                self.outside.cannot_see("scans a source that is not known")
            case {"FfiPlugin": {"lib": str(library)} as plugin}:
                self.outside.files.add(library)
                if not plugin.get("is_deterministic"):
                    self.outside.cannot_see("calls a plugin that is not deterministic")
            case {"SQL": {"query": str(text)}} if SQL_READS.search(text):
                self.outside.cannot_see("reads a file or the clock in SQL")

    def _of_members(self, raw: Raw) -> Raw:
        """Hash the values of `is_in` without their order, which for a set varies by process."""
        if (values := members_of(raw)) is None:
            self.is_revised |= "Column" not in raw
            return self._rewritten(raw)

        def digest(piece: Raw) -> str | None:
            if not isinstance(piece, bytes):
                return None
            listed = values if self._normalized else decode_frame(piece).to_series()
            self.has_reordered |= "Series" in raw["Literal"]
            return digest_of((listed.dtype, unordered(listed)))

        return rewrite(raw, digest)

    def _of_bytes(self, data: bytes) -> object:
        if data.startswith(ARROW_STREAM) and len(data) > 64:
            try:
                return self.of_value(decode_frame(data))
            except (pl.exceptions.PolarsError, OSError):
                return digest_of(data)
        if data.startswith(b"PLPYFN") or _ANY_PICKLE.search(data[:8]):
            raise unreadable("its Python functions")
        return digest_of(data)

    def _of_callback(self, data: bytes) -> object:
        self.is_revised = True
        header, callback = load_callback(data)
        return digest_of(header), self.of_value(callback)


def load_callback(data: bytes) -> tuple[bytes, Any]:
    """A UDF and the bytes before it. It is safe to load: this process has just pickled it."""
    for start in _PICKLE.finditer(data):
        with suppress(Exception):
            return data[: max(start.start() - 3, 0)], pickle.loads(data[start.start() :])
    raise Unprovable("one of its Python functions cannot be loaded again")


def _is_pickle(raw: Raw) -> bool:
    return isinstance(raw, bytes) or is_bytes(raw)
