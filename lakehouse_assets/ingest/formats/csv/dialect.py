"""A delimited file's separator, quote and escape, and the unescaping of its fields."""

import re
from dataclasses import dataclass
from functools import cached_property

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.model.quoting import quoted

_CONTROLS = dict(zip("0bfnrtvZ", "\0\b\f\n\r\t\v\x1a", strict=True))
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
    one_column_tsv: bool = False
    """Whether it is a TSV file of one column, which shows no separator."""
    quotes_after_spaces: bool = True
    """Whether a quote opens a field also if spaces come before it."""

    @cached_property
    def quote(self) -> str:
        return '"' if self.declared_quote is None else self.declared_quote

    @cached_property
    def escape(self) -> str:
        """The escape character, or "" if there is none or quotes are escaped by doubling."""
        return "" if self.declared_escape == self.quote else self.declared_escape or ""

    @cached_property
    def rarely_quotes(self) -> bool:
        """Whether quotes are likely plain text: most writers of TSV never quote."""
        return self.declared_quote is None and self.separator == "\t"

    @cached_property
    def usually_quotes(self) -> bool:
        """Whether quotes likely surround fields, as they do with commas and semicolons."""
        return self.separator in ",;" and not self.one_column_tsv

    def quoted_value(self, text: str) -> str:
        if self.escape and self.escape in text:
            return self._escapes_or_doubled.sub(self._unescaped, text)
        return text.replace(self.quote * 2, self.quote)

    def bare_value(self, text: str, line: int) -> str | None:
        """Unescape a field that has no quotes around it."""
        if not self.escape or self.escape not in text:
            return text or None
        if text == self.escape + "N":
            return None
        letters = {it for it in self._escapes.findall(text) if it.isalnum()}
        # MySQL and PostgreSQL write a tab as \t. Spark leaves a bare C:\temp as it is.
        if letters and self.quote and self.escape == "\\":
            if self.declared_quote or not letters <= _CONTROLS.keys():
                return text
            if not self.rarely_quotes:
                raise BadFileError(
                    f"line {line}: {quoted(text[:40])} may hold an escape, as MySQL and "
                    "PostgreSQL write them in text with no quotes, or a plain backslash, as Spark "
                    'writes it outside quotes. Pass quote="" or quote=\'"\' to lh.Files.'
                )
        return self._escapes.sub(self._unescaped, text)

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
