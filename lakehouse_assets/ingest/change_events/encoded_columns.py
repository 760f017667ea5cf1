"""Declared columns of change events whose text can be read in two ways: bytes and numbers."""

import base64
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.logical_types import LEFT_OUT, LEFT_OUT_FORMS
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.nested import cast_nested
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.sources.source import Source

_HEX = re.compile("(?:[0-9a-f]{2})*")
_BASE64 = "^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_NUMBER = r"^[+-]?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?$"
_NO_NUMBER = "^(?i:null|none|infinity|)$"
# Base64 of this length has only hex digits once in four billion values.
_SURELY_HEX = 16


class EncodedColumns:
    """Reads the chunks of one file. With `alone`, no value affects how another is read.

    A chunk's `exact` has the texts that the event's schema vouches for. The columns in `numbers`
    have had plain numbers before.
    """

    def __init__(
        self, source: Source, as_sent: Collection[str], numbers: Collection[str], *, alone: bool
    ) -> None:
        self._schema: Mapping[str, pl.DataType] = source.schema or {}
        self._as_sent, self._alone = as_sent, alone
        self._numbers_are_text = source.decimal_mark is not None
        self._is_base64: dict[str, bool] = dict.fromkeys(numbers, False)

    def read(self, chunk: Chunk) -> Chunk:
        exact = dict(chunk.exact)
        for name, dtype in self._schema.items():
            if name not in chunk.frame.columns or name in self._as_sent:
                continue
            text = chunk.frame[name]
            sure = exact.get(name, text.clear(len(text)))
            if dtype == pl.Binary:
                exact[name] = self._bytes(text, sure)
            elif dtype == pl.List(pl.Binary):
                exact[name] = _lists_of_bytes(text)
            elif dtype.is_numeric() and not self._numbers_are_text:
                doubtful = self._doubtful(chunk, text.zip_with(sure.is_null(), text.clear(1)))
                if doubtful.any():
                    exact[name] = sure.zip_with(~doubtful, pl.Series(["invalid"]))
        return replace(chunk, exact=exact)

    def _bytes(self, text: pl.Series, sure: pl.Series) -> pl.Series:
        texts: list[str | None] = text.to_list()
        if not self._alone:
            for it in filter(None, texts):
                if text.name in self._is_base64:
                    break
                if it not in LEFT_OUT_FORMS and not (_HEX.fullmatch(it) and _is_short_quads(it)):
                    self._is_base64[text.name] = not _HEX.fullmatch(it)
        known = self._is_base64.get(text.name)
        decoded = [
            _decoded(it, True if vouched else known)
            for it, vouched in zip(texts, sure, strict=True)
        ]
        return pl.Series(text.name, decoded, dtype=pl.Binary)

    def _doubtful(self, chunk: Chunk, text: pl.Series) -> pl.Series:
        """Which texts, such as "1234", may be a base64 decimal, unreadable without its scale."""
        name, dtype = text.name, self._schema[text.name]
        is_base64, is_number = text.str.contains(_BASE64), text.str.contains(_NUMBER)
        if not self._alone:
            is_encoded = is_base64 & ~is_number & ~text.str.contains(_NO_NUMBER) & ~_left_out(text)
            # A word such as "free" is valid base64 too, so it yields to a plain number.
            if (is_encoded & text.str.ends_with("=")).any():
                self._is_base64[name] = True
            elif (is_number & ~is_base64).any():
                self._is_base64.setdefault(name, False)
            elif is_encoded.any():
                self._is_base64.setdefault(name, True)
        doubtful, known = (is_base64 & is_number).fill_null(False), self._is_base64.get(name)
        # As text, a decimal with a scale has a point. A whole number has none.
        is_whole = dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale)
        if known is False or (known is None and is_whole):
            return doubtful & False
        if known is None and not self._alone and doubtful.any():
            at = doubtful.arg_true()[0]
            raise BadFileError(
                f'{chunk.place(at)}: {quoted(text[at])} in column "{name}" may be a number or a '
                "decimal in base64, as the event has no schema. If the connector's "
                'decimal.handling.mode is string, pass decimal_mark="." to lh.Files. If not, make '
                "it so."
            )
        return doubtful


def readings_of_bytes(chunk: Chunk, source: Source) -> Iterator[Chunk]:
    """Give a chunk as sent, as base64 and as hex, for a search that must miss none of them."""
    yield chunk
    schema = source.schema or {}
    texts = [it for it in chunk.frame if schema.get(it.name) in (pl.Binary, pl.List(pl.Binary))]
    for is_base64 in (True, False) if texts else ():
        decoded = {
            text.name: pl.Series([_decoded(it, is_base64) for it in text], dtype=pl.Binary)
            if schema[text.name] == pl.Binary
            else _lists_of_bytes(text)
            for text in texts
        }
        yield replace(chunk, exact={**chunk.exact, **decoded})


def _left_out(text: pl.Series) -> pl.Series:
    return text.is_in(LEFT_OUT_FORMS)


def _is_short_quads(text: str) -> bool:
    return len(text) % 4 == 0 and len(text) < _SURELY_HEX


def _decoded(text: str | None, is_base64: bool | None) -> bytes | None:
    """Read any binary.handling.mode. Gives None for text that is in none of them, or in two."""
    if not text:
        return None if text is None else b""
    if text in LEFT_OUT_FORMS:
        return LEFT_OUT.encode()
    if not is_base64 and _HEX.fullmatch(text):
        return None if is_base64 is None and _is_short_quads(text) else bytes.fromhex(text)
    with suppress(ValueError):
        return base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True)
    return None


def _lists_of_bytes(text: pl.Series) -> pl.Series:
    def read(items: list[str | None] | None) -> list[bytes | None] | None:
        found = [_decoded(it, True) for it in items or ()]
        return found if items is not None and found.count(None) == items.count(None) else None

    lists = cast_nested(text, pl.List(pl.String)).to_list()
    return pl.Series(text.name, list(map(read, lists)), dtype=pl.List(pl.Binary))
