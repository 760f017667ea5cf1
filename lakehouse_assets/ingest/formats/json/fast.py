"""The fast path: Polars reads blocks of flat JSON Lines.

Its JSON reader would turn 1.10 into 1.1, so a regular expression cuts out the values instead.
"""

from json.encoder import encode_basestring

import polars as pl

from lakehouse_assets.ingest.schema.json_values import DECODER, Members

_WIDEST = 200
_SPACE = r"[ \t\r]*"
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_TOKEN = f"{_STRING}|{_NUMBER}|true|false|null"


def read_tokens(block: bytes) -> tuple[list[str], list[pl.Series]] | None:
    """The keys and each column's JSON tokens, or None unless all lines have the same keys."""
    try:
        first = DECODER.decode(block[: block.find(b"\n")].decode())
        if type(first) is not Members or not 0 < len(first) <= _WIDEST:
            return None
        keys = [key for key, _ in first]
        members = (
            f"{_SPACE}{pl.escape_regex(encode_basestring(key))}{_SPACE}:{_SPACE}"
            f"(?:{_TOKEN}){_SPACE}"
            for key in keys
        )
        form = rf"^{_SPACE}\{{{','.join(members)}\}}{_SPACE}$"
        text = pl.Series([block.removesuffix(b"\n")], dtype=pl.Binary).cast(pl.String)
        lines = text.str.split("\n").explode()
        if not lines.str.contains(form).all():
            return None
        # Keys and values alternate. Capture groups would be many times slower on wide rows.
        tokens = lines.str.extract_all(_TOKEN).explode()
        return keys, [tokens.gather_every(2 * len(keys), 2 * at + 1) for at in range(len(keys))]
    except (ValueError, RecursionError, pl.exceptions.PolarsError):
        return None


def texts_of(tokens: pl.Series) -> pl.Series | None:
    """Unescape strings. None if one has a surrogate or a NUL, which the slow path checks."""
    token = pl.col("token")
    text: pl.Expr = pl.when(token != "null").then(token.str.strip_chars('"'))
    if tokens.str.contains("\\", literal=True).any():
        if tokens.str.contains(r"\\u(?:[dD][89a-fA-F]|0000)").any():
            return None
        escaped = pl.when(token.str.contains("\\", literal=True)).then(token)
        text = pl.coalesce(escaped.str.json_decode(pl.String), text)
    return tokens.to_frame("token").select(text).to_series()


def numbers_of(tokens: pl.Series) -> pl.Series:
    return tokens.set(~tokens.str.contains("^[-0-9]"), None)
