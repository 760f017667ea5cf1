"""How a delimited file marks its fields: separator, quote and escape."""

import re
from dataclasses import dataclass
from functools import cached_property

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.header import is_value
from lakehouse_assets.model.quoting import quoted

_CONTROLS = dict(zip("0bfnrtvZ", "\0\b\f\n\r\t\v\x1a", strict=True))
_LINE_END = re.compile(r"\r\n|\n|\r")
NAME_THE_ESCAPE = (
    'If backslashes are escapes, as MySQL, PostgreSQL and Spark write them, pass escape="\\\\" '
    "to lh.Files."
)


@dataclass(frozen=True)
class Dialect:
    separator: str
    declared_quote: str | None = None
    declared_escape: str | None = None
    spaced: bool = False
    """Whether a space belongs to each separator, as in `a, b`."""
    tabular: bool = False
    """Whether it is a TSV file of one column, which shows no separator."""

    @cached_property
    def quote(self) -> str:
        return '"' if self.declared_quote is None else self.declared_quote

    @cached_property
    def escape(self) -> str:
        """A quote that escapes itself is the usual doubling."""
        return "" if self.declared_escape == self.quote else self.declared_escape or ""

    @cached_property
    def may_not_quote(self) -> bool:
        """Most writers of tab-separated text never quote, so their quotes are plain text."""
        return self.declared_quote is None and self.separator == "\t"

    @cached_property
    def quotes_as_a_rule(self) -> bool:
        """With commas and semicolons it takes more to doubt a quote: a column of values too."""
        return self.separator in ",;" and not self.tabular

    def inside_quotes(self, text: str) -> str:
        if self.escape and self.escape in text:
            return self._escapes_or_doubled.sub(self._unescaped, text)
        return text.replace(self.quote * 2, self.quote)

    def bare(self, text: str, line: int) -> str | None:
        """Give the value of a field that has no quotes around it."""
        if not self.escape or self.escape not in text:
            return text or None
        if text == self.escape + "N":
            return None
        letters = {it for it in self._escapes.findall(text) if it.isalnum()}
        # MySQL and PostgreSQL write a tab as \t. Spark leaves a bare C:\temp as it is.
        if letters and self.quote and self.escape == "\\":
            if self.declared_quote or not letters <= _CONTROLS.keys():
                return text
            if not self.may_not_quote:
                raise BadFileError(
                    f"line {line}: {quoted(text[:40])} may hold an escape, as MySQL and "
                    "PostgreSQL write them in text with no quotes, or a plain backslash, as Spark "
                    'writes it outside quotes. Pass quote="" or quote=\'"\' to lh.Files.'
                )
        return self._escapes.sub(self._unescaped, text)

    def may_be_rows(self, record: str, widths: range) -> bool:
        """Whether a record's lines are as good rows by themselves, if its quotes are plain text."""
        if self.declared_quote is not None:
            return False
        rows = [it.split(self.separator) for it in _LINE_END.split(record) if it.strip()]
        fitting = [row for row in rows if len(row) in widths]
        if len(fitting) < 2:
            return False
        has_values = any(all(map(is_value, it)) for it in zip(*fitting, strict=False))
        all_fit = len(fitting) == len(rows)
        if not self.quotes_as_a_rule:
            return has_values or all_fit
        return (
            has_values and all_fit and any(map(self._may_hold_rows, self._quoted.findall(record)))
        )

    def _may_hold_rows(self, field: str) -> bool:
        """A separator with a space after it is punctuation, as in an address."""
        is_prose = not self.spaced and f"{self.separator} " in field
        return self.separator in field and not is_prose and bool(_LINE_END.search(field))

    @cached_property
    def _quoted(self) -> re.Pattern[str]:
        return re.compile(r'"[^"]*+(?:""[^"]*+)*+"')

    @cached_property
    def _escapes(self) -> re.Pattern[str]:
        return re.compile(rf"{re.escape(self.escape)}(.)", re.DOTALL)

    @cached_property
    def _escapes_or_doubled(self) -> re.Pattern[str]:
        return re.compile(f"{self._escapes.pattern}|{re.escape(self.quote * 2)}", re.DOTALL)

    def _unescaped(self, found: re.Match[str]) -> str:
        character = found[1] or self.quote
        if self.escape == "\\" and character.isalnum():
            # No writer escapes any other letter, so its backslash is text.
            return _CONTROLS.get(character, found[0])
        return character
