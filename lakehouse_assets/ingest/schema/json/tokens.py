"""Cutting a column of JSON texts into members and elements, with regular expressions.

Polars' JSON reader would turn 1.10 into 1.1. What these patterns leave out, Python reads.
"""

import polars as pl

from lakehouse_assets.ingest.schema.json.values import DECODER, as_text

SPACE = r"[ \t\r]*"
_HEX, _NOT_0 = "[0-9a-fA-F]", "[1-9a-fA-F]"
# Neither NUL nor half of a surrogate pair.
_CODE = (
    rf"000{_NOT_0}|00{_NOT_0}{_HEX}|0{_NOT_0}{_HEX}{{2}}|[1-9a-cefA-CEF]{_HEX}{{3}}"
    rf"|[dD](?:[0-7]|[89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]){_HEX}{{2}}"
)
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:{_CODE}))*"'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
TOKEN = f"{_STRING}|{_NUMBER}|true|false|null"
# Each level doubles the pattern that matches brackets.
_LEVELS = 5
_ANY_STRING, _ANY_WORD = r'"(?:[^"\\]|\\.)*"', r"[-+.0-9A-Za-z]+"


def _bracketed(levels: int) -> str:
    """Objects of members and arrays of values, whatever their commas."""
    inner = f"|{_bracketed(levels - 1)}" if levels > 1 else ""
    value = f"(?:{_ANY_STRING}|{_ANY_WORD}{inner})"
    return rf"\{{(?:[ \t\r,]|{_ANY_STRING}{SPACE}:{SPACE}{value})*\}}|\[(?:[ \t\r,]|{value})*\]"


def _skipped(levels: int) -> str:
    """An object or an array in text that is known to be valid."""
    inner = f"|{_skipped(levels - 1)}" if levels > 1 else ""
    return rf'[\[{{](?:{_ANY_STRING}|[^"\[\]{{}}]{inner})*[\]}}]'


_LEAF = (
    rf"(?:{SPACE}(?:[\[{{]|{_STRING}{SPACE}:))*{SPACE}(?:{TOKEN}|[\[{{]{SPACE}[\]}}])[ \t\r\]}}]*"
)
_TOKENS_AND_COMMAS = f"^{_LEAF}(?:,{_LEAF})*$"
_BRACKETS = f"^{SPACE}(?:{_bracketed(_LEVELS)}){SPACE}$"
_PART = f"{_ANY_STRING}|{_ANY_WORD}|{_skipped(_LEVELS - 1)}"


def lines_of(block: bytes) -> pl.Series:
    text = pl.Series([block.removesuffix(b"\n")], dtype=pl.Binary).cast(pl.String)
    return text.str.split("\n").explode()


def can_cut(texts: pl.Series, opener: str) -> pl.Series:
    """Whether each is a valid object or array, as `opener` says, and not too deep."""
    text = pl.col("text").str
    begins = f"^{SPACE}{pl.escape_regex(opener)}"
    found = [text.contains(it) for it in (begins, _TOKENS_AND_COMMAS, _BRACKETS)]
    return _in_parallel(texts, pl.all_horizontal(found).fill_null(False))


def parts_of(texts: pl.Series) -> pl.Series:
    """For texts that `can_cut` passed, their elements, or their keys and values in turn."""
    parts = pl.col("text").str.strip_chars_start(" \t\r").str.slice(1).str.extract_all(_PART)
    return _in_parallel(texts, parts)


def members_of(texts: pl.Series) -> pl.DataFrame:
    """For objects that `can_cut` passed, or nulls: each member's `row`, `key` and `token`."""
    parts = parts_of(texts).to_frame("token").with_row_index("row")
    parts = parts.filter(pl.col("token").list.len() > 0).explode("token")
    keys = texts_of(parts["token"].gather_every(2))
    return parts.gather_every(2, 1).with_columns(key=keys)


def texts_of(tokens: pl.Series) -> pl.Series:
    """As `as_text`: strings are unescaped, and objects and arrays are made compact."""
    token = pl.col("token")
    text: pl.Expr = pl.when(token != "null").then(token.str.strip_chars('"'))
    if tokens.str.contains("\\", literal=True).any():
        escaped = pl.when(token.str.starts_with('"') & token.str.contains("\\", literal=True))
        text = pl.coalesce(escaped.then(token).str.json_decode(pl.String), text)
    texts = tokens.to_frame("token").select(text).to_series()
    nested = (tokens.str.starts_with("{") | tokens.str.starts_with("[")).arg_true()
    return texts.scatter(nested, _compact(tokens.gather(nested))) if len(nested) else texts


def numbers_of(tokens: pl.Series) -> pl.Series:
    return tokens.set(~tokens.str.contains("^[-0-9]"), None)


def _in_parallel(texts: pl.Series, result: pl.Expr) -> pl.Series:
    return texts.to_frame("text").lazy().select(result).collect(engine="streaming").to_series()


def _compact(tokens: pl.Series) -> pl.Series:
    if tokens.str.contains(r"[ \t\r]").any():
        tokens = tokens.str.extract_all(rf'(?:{_ANY_STRING}|[^" \t\r])+').list.join("")
    # The other escapes stay as they are written.
    odd = tokens.filter(tokens.str.contains(r"\\[u/]")).unique()
    return (
        tokens.replace(odd, [as_text(DECODER.decode(it), 0) for it in odd]) if len(odd) else tokens
    )


def placed(values: pl.Series, places: pl.Series, length: int) -> pl.Series:
    """A column with each value at its place, and null elsewhere."""
    if not values.dtype.is_nested():
        return values.clear(length).scatter(places, values)
    return values.gather(placed(pl.int_range(len(values), eager=True), places, length))


def spread(cells: pl.DataFrame, height: int) -> dict[str, pl.Series]:
    """From cells of a row, a name and a value: a column for each name, in the order they come."""
    rows, names, values = cells
    distinct = names.unique(maintain_order=True)
    places = names.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64) * height + rows
    # One scatter for all the columns is three times as fast as one for each.
    joined = placed(values, places, height * len(distinct))
    return {name: joined.slice(at * height, height).alias(name) for at, name in enumerate(distinct)}
