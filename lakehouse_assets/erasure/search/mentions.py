"""Trying a condition on the values in a text that no column holds, such as a broken message."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.ingest.schema.casts import cast

_TEXT, _AT = "__lh_text", "__lh_at"
_QUOTED = r'"[^"]*"'
# A shorter word or a bare number could stand for anything.
_WORDS = (r"[\w.%+@'-]{5,}\w", r"[\w.%+@-]{5,}\w", r"[\w-]{6,}")
_NO_ONES = ["!", "~~~~~~~~", "m" * 300]


@dataclass(frozen=True, eq=False)
class Condition:
    where: pl.Expr
    schema: pl.Schema
    """Of the table that it is for."""

    @cached_property
    def columns(self) -> dict[str, pl.DataType]:
        return {name: self.schema[name] for name in self.where.meta.root_names()}

    def holds(self, rows: pl.DataFrame) -> pl.Series:
        """Evaluate it for each row. It is false where it raises, as a cast of a word does."""
        try:
            return rows.with_columns(self.where.fill_null(False).alias(_TEXT))[_TEXT]
        except pl.exceptions.PolarsError:
            if rows.height <= 1 or not self._fits(rows):
                return pl.repeat(False, rows.height, eager=True).alias(_TEXT)
            half = rows.height // 2
            return pl.concat([self.holds(rows[:half]), self.holds(rows[half:])])

    def named_in(self, texts: pl.Series) -> pl.Series:
        """Whether it holds for values that stand behind its columns' names, as in `"id": 7`."""
        plain = _unescaped(texts)
        rows = pl.DataFrame([_named(plain, name, it) for name, it in self.columns.items()])
        leaves = rows.select(pl.any_horizontal(_has_value(*it) for it in self.columns.items()))
        return leaves.to_series() & self.holds(rows)

    def quoted_in(self, texts: pl.Series, *, exactly: bool = False) -> pl.Series:
        """Whether it holds for the text, or for a string or a word in it, under whatever name.

        That takes a condition which picks out values of one text column. With `exactly`, a value
        that only starts or ends alike does not count.
        """
        name, *others = self.columns
        if others or self.columns[name] != pl.String or not self._is_selective(name):
            return pl.repeat(False, len(texts), eager=True)
        text, value = pl.col(_TEXT), pl.col(name)
        parts = (text.str.extract_all(pattern) for pattern in (_QUOTED, *_WORDS))
        frame = _unescaped(texts).to_frame(_TEXT).with_row_index(_AT)
        found = frame.select(_AT, pl.concat_list(text, *parts).alias(name)).explode(name)
        found = found.with_columns(value.str.strip_chars('" \t\r\n'))
        found = found.filter(value.str.contains(r"[^\d.,-]"))
        found = found.filter(self.holds(found))
        for longer in (value + "~", "~" + value) if exactly else ():
            found = found.filter(~self.holds(found.with_columns(longer.alias(name))))
        return frame[_AT].is_in(found[_AT].implode())

    def mentioned_in(self, texts: pl.Series) -> pl.Series:
        return self.named_in(texts) | self.quoted_in(texts)

    def _fits(self, rows: pl.DataFrame) -> bool:
        try:
            rows.clear().filter(self.where)
        except pl.exceptions.PolarsError:
            return False
        return True

    def _is_selective(self, name: str) -> bool:
        try:
            return pl.DataFrame({name: _NO_ONES}).filter(self.where).is_empty()
        except pl.exceptions.PolarsError:
            return False


def leniently(texts: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Parse values that did not fit their column, such as `#7` or a number that is too large."""
    if dtype.is_nested():
        return _named(_unescaped(texts), texts.name, dtype)
    if dtype.is_integer():
        digits = texts.str.extract(r"^[^\w.,-]*(-?\d+)(?:\.0*)?\W*$")
        return digits.cast(pl.UInt64 if dtype == pl.UInt64 else pl.Int64, strict=False)
    return texts if dtype == pl.String else cast(texts, dtype).alias(texts.name)


def _named(texts: pl.Series, name: str, dtype: pl.DataType) -> pl.Series:
    if isinstance(dtype, pl.Struct):
        fields = [_named(texts, it.name, pl.Series(dtype=it.dtype).dtype) for it in dtype.fields]
        return pl.DataFrame(fields).to_struct(name)
    if dtype.is_nested():
        return pl.repeat(None, len(texts), dtype=dtype, eager=True).alias(name)
    # As a header is matched: "Order ID" is order_id.
    spelled = r"[\s_-]*".join(map(pl.escape_regex, re.split(r"(?<=[^\W_])[\s_-]+", name)))
    behind = rf"""(?i)(?:^|\W){spelled}["']?\s*[:=]\s*(?:"([^"]*)|'([^']*)|([^\s,;&/}}\]]+))"""
    found = texts.str.extract_groups(behind).struct.unnest()
    return leniently(found.select(pl.coalesce(pl.all()).alias(name)).to_series(), dtype)


def _has_value(name: str, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Struct):
        return pl.any_horizontal(pl.col(name).struct.unnest().is_not_null())
    return pl.col(name).is_not_null()


def _unescaped(texts: pl.Series) -> pl.Series:
    """Undo JSON's escapes, in text that may be invalid or nested in a JSON string."""
    texts = texts.str.replace_all(r'\\+(["/])', "$1").str.replace_all(r"\\+[nrt]", " ")
    coded = texts.filter(texts.str.contains("\\u", literal=True)).unique()
    letters = r"\\+u((?![dD][89a-fA-F])[0-9a-fA-F]{4})"
    plain = {it: re.sub(letters, lambda found: chr(int(found[1], 16)), it) for it in coded}
    return texts.replace(plain) if plain else texts
