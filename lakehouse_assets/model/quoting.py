"""Marking row values in messages, to hide them in logs that erasure cannot reach."""

import re
from http import HTTPStatus

HIDDEN = "\u2039hidden\u203a"

_MARKS = str.maketrans("\u2039\u203a", "<>")
# One that was cut short is hidden to the end of its line.
_QUOTED = re.compile("\u2039[^\u203a\n]*\u203a?")
# A data file's path holds its partition's values, as in city=Oslo/part-1.parquet.
_PARTITION = re.compile(r"=[^/=\n]*(?=/(?:[^/=\n]+=[^/=\n]*/)*(?:part-|[^/\s]*\.parquet))")
# How libraries' messages start, as far as they name only columns, types and causes.
_WITHOUT_VALUES = re.compile(
    r"conversion from `[^`]*` to `[^`]*` failed in column '[^']*' for \d+ out of \d+ values: "
    r"|unable to find column \"[^\"]*\"(; valid columns: \[.*\])?"
    r"|join keys did not fulfill \S+ validation|'\w+' object has no attribute '\w+'"
    r"|datatypes of join keys don't match - `[^`]*`: \w+ on left does not match `[^`]*`: \w+"
    r"|cannot compare string with numeric type \(\w+\)"
    r"|name '\w+' is not defined|No module named '[\w.]+'|division by zero"
    r"|Division by zero\. Use .*|Overflow in \w+ of [\w ]+(\(\d+\))?"
    r"|\[Errno \d+\] [\w /-]+(: )?"
    r"|(s3a?|gs|az|azure|abfss?)://[^\s/]+: [^(]*"
)
# Why a request failed, wherever a message says so.
_REFUSALS = [f"{it.value} {it.phrase}" for it in HTTPStatus if it >= HTTPStatus.BAD_REQUEST]
_REFUSAL = re.compile(f"({'|'.join(_REFUSALS)}|Connection refused|timed out)")


def quoted(value: object) -> str:
    """Mark a row's value. Every one in an error, a warning or a reason goes through this."""
    lines = str(value).translate(_MARKS).split("\n")
    return "\n".join(f"\u2039{line}\u203a" if line or len(lines) == 1 else "" for line in lines)


def foreign(text: object) -> str:
    """Mark another library's or a user's message, except for parts known to hold no value."""
    said = str(text)
    known = found[0] if (found := _WITHOUT_VALUES.match(said)) else ""
    parts = _REFUSAL.split(said.removeprefix(known))
    parts[::2] = (part and quoted(part) for part in parts[::2])
    return known + "".join(parts)


def without_values(message: str) -> str:
    blanked = _PARTITION.sub(f"={HIDDEN}", _QUOTED.sub(HIDDEN, message))
    return re.sub(f"{HIDDEN}(\n+{HIDDEN})+", HIDDEN, blanked)
