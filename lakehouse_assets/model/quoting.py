"""Marking the rows' values in a message, so that it can be kept where erasure does not reach."""

import re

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
    r"|name '\w+' is not defined|No module named '[\w.]+'|division by zero"
    r"|\[Errno \d+\] [\w /-]+(: )?"
    r"|(s3a?|gs|az|azure|abfss?)://[^\s/]+: [^(]*"
)


def quoted(value: object) -> str:
    """Every value of a row goes into an error, a warning or a reason through this."""
    lines = str(value).translate(_MARKS).split("\n")
    return "\n".join(f"\u2039{line}\u203a" for line in lines)


def foreign(text: object) -> str:
    """Another library's message, or a user's. It may hold values, wherever it is not known."""
    said = str(text)
    known = found[0] if (found := _WITHOUT_VALUES.match(said)) else ""
    rest = said.removeprefix(known)
    return known + (quoted(rest) if rest else "")


def without_values(message: str) -> str:
    blanked = _PARTITION.sub(f"={HIDDEN}", _QUOTED.sub(HIDDEN, message))
    return re.sub(f"{HIDDEN}(\n{HIDDEN})+", HIDDEN, blanked)
