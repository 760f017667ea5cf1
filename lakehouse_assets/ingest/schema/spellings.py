"""Normalising numbers and booleans in many spellings, and recognising missing values."""

import polars as pl

from lakehouse_assets.ingest.schema.casts import without_exponents

_MISSING_WORDS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "null", "(null)", "none", "nil")
MISSING = ["", *_MISSING_WORDS, "nan", "nat", "\\n", "-", "--", "\u2013", "\u2014"]
_TRUE = ["true", "t", "yes", "y", "on", "1", "1.0", "wahr", "ja", "vrai", "oui", "verdadero"]
_FALSE = ["false", "f", "no", "n", "off", "0", "0.0", "falsch", "nein", "faux", "non", "falso"]
_LOOKALIKES = {chr(code + 0xFEE0): chr(code) for code in range(ord("+"), ord(":") + 1)}
_LOOKALIKES["\u2212"] = "-"
_GROUP = " '\u2019\u00a0\u202f\u2009_"


def in_ascii(text: pl.Series) -> pl.Series:
    """Trim, and undo full-width forms and the minus sign. NFKC would also turn 10² into 102."""
    return text.str.strip_chars().str.replace_many(_LOOKALIKES)


def is_missing(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().is_in(MISSING)


def boolean_readings(text: pl.Series) -> pl.DataFrame:
    plain = dict.fromkeys(_TRUE, "true") | dict.fromkeys(_FALSE, "false")
    words = text.str.strip_chars().str.to_lowercase()
    return words.replace_strict(plain, default=None, return_dtype=pl.String).to_frame("any")


def number_readings(text: pl.Series, dtype: pl.DataType) -> pl.DataFrame:
    """The plain number under each decimal mark, as one column each. Null if it is invalid."""
    signed = in_ascii(text).str.replace(r"^\((.+)\)$|^([0-9].*)-$", "-${1}${2}")
    readings = signed.to_frame("text").select(
        _number(".", ",").alias("."), _number(",", ".").alias(",")
    )
    if dtype.is_float():
        return readings
    # A spreadsheet shows 123456789012 as 1.23457E+11, and saves what it shows.
    whole = r"[eE](?:-[0-9]+|\+?0*(?:[0-9]|10))$"
    return pl.DataFrame([without_exponents(column, whole) for column in readings.iter_columns()])


def _number(mark: str, other: str) -> pl.Expr:
    text, group = pl.col("text"), f"[{other}{_GROUP}]"
    thousands = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    lakhs = f"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    grouped = f"(?:{thousands}|{lakhs})(?:[{mark}][0-9]*)?"
    bare = f"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    form = f"^[+-]?(?:{grouped}|{bare}|(?i:inf|infinity|nan))$"
    plain = text.str.replace_all(group, "").str.replace(f"^([+-]?)[{mark}]", "${1}0.")
    return pl.when(text.str.contains(form)).then(plain.str.replace(",", ".", literal=True))
