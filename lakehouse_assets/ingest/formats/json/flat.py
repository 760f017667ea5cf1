"""The fastest path: blocks of JSON Lines that all have the same keys, and nothing nested."""

from collections.abc import Mapping
from json.encoder import encode_basestring

import polars as pl

from lakehouse_assets.ingest.formats.json.keys import Keys
from lakehouse_assets.ingest.schema.casts import without_exponents
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.tokens import SPACE, TOKEN, lines_of, numbers_of, texts_of
from lakehouse_assets.ingest.schema.json.values import DECODER, Members

_WIDEST = 200


def read_flat_lines(
    block: bytes, line: int, schema: Mapping[str, pl.DataType], columns: Columns | Keys
) -> Chunk | None:
    if (found := _read_tokens(block)) is None:
        return None
    keys, tokens = found
    texts, exact = {}, {}
    for name, column in zip(columns.names_for(keys, f"line {line}"), tokens, strict=True):
        texts[name] = texts_of(column)
        if name in schema and schema[name].is_numeric():
            numbers = numbers_of(column)
            exact[name] = numbers if schema[name].is_float() else without_exponents(numbers)
    return Chunk(pl.DataFrame(texts), lambda at: f"line {line + at}", exact)


def _read_tokens(block: bytes) -> tuple[list[str], list[pl.Series]] | None:
    """The keys and each column's JSON tokens, or None unless all lines have the same keys."""
    try:
        first = DECODER.decode(block[: block.find(b"\n")].decode())
        if type(first) is not Members or not 0 < len(first) <= _WIDEST:
            return None
        keys = [key for key, _ in first]
        members = (
            f"{SPACE}{pl.escape_regex(encode_basestring(key))}{SPACE}:{SPACE}(?:{TOKEN}){SPACE}"
            for key in keys
        )
        lines = lines_of(block)
        if not lines.str.contains(rf"^{SPACE}\{{{','.join(members)}\}}{SPACE}$").all():
            return None
        # Keys and values alternate. Capture groups would be many times slower on wide rows.
        tokens = lines.str.extract_all(TOKEN).explode()
        return keys, [tokens.gather_every(2 * len(keys), 2 * at + 1) for at in range(len(keys))]
    except (ValueError, RecursionError, pl.exceptions.PolarsError):
        return None
