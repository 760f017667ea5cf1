"""Escapes output, so that a terminal or a spreadsheet does not execute it."""

import csv
import io
import re
import sys
from collections.abc import Iterable
from typing import TextIO

# Spreadsheets skip blanks and control characters, and some take the full-width signs too.
_FORMULA = re.compile(r"[\s\x00-\x1f\u200b\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def printable(text: str, keep: str = "") -> str:
    """Escape line breaks and control codes, except the characters in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def print_csv(rows: Iterable[Iterable[object]], to: TextIO | None = None) -> None:
    """Print CSV. The caller applies `escape_formula`, since only it can tell text from a number."""
    # Only with both in the line's end does the writer quote a cell that has either.
    writer = csv.writer(line := io.StringIO(), lineterminator="\r\n")
    out = to or sys.stdout
    is_terminal = out.isatty()
    for cells in rows:
        writer.writerow(cells)
        text = line.getvalue().removesuffix("\r\n")
        out.write((printable(text, keep="\n") if is_terminal else text) + "\n")
        line.seek(0)
        line.truncate()


def escape_json(text: str) -> str:
    """Escape the control characters that JSON allows and terminals obey."""
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)
