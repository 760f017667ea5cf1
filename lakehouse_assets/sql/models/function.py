"""A query as the function of a view. Its errors say where its text is kept."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl
import sqlglot

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.expressions.errors import SqlError, caret_at
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.expressions.typing.scope import match_name
from lakehouse_assets.ivm.query import built_once
from lakehouse_assets.model.dataset import SqlText
from lakehouse_assets.sql.lowering.analyzer import PlainView
from lakehouse_assets.sql.lowering.query import lower, tables_read


@dataclass(frozen=True)
class Query:
    text: str
    dialect: str
    origin: str
    """Its file, or the view that stores it."""

    @cached_property
    def tables(self) -> Sequence[Name]:
        return tables_read(self.text, self.dialect)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give a SQL error its origin, line and column."""
        try:
            yield
        except SqlError as error:
            lines = [f"{self.origin}: {error}"]
            if error.at is not None and "\nAt line " not in lines[0]:
                lines.append(caret_at(self.text, error.at))
            if re.search(r"\{[{%]", self.text):
                lines.append("If it has dbt's Jinja, have dbt compile it, and use lh.dbt_models.")
            error.args, error.at = ("\n".join(lines),), None
            raise

    def place(self, at: int | None) -> str:
        return f"{self.origin}: {caret_at(self.text, at or 0)}"


class SqlFunction(SqlText):
    """`tables` gives, for each name in lower case, an input's number or a plain view's function.

    `columns` picks from the query's columns, and renames them.
    """

    def __init__(
        self,
        query: Query,
        tables: Mapping[str, "int | SqlFunction"],
        columns: Sequence[tuple[str, str]] = (),
        description: str | None = None,
    ) -> None:
        self.query, self._tables, self._columns = query, tables, columns
        self.text, self.__doc__ = query.text, description
        # A fingerprint follows the code of the function's own package, which ours is not.
        self.__module__ = ""

    def __call__(self, *frames: pl.LazyFrame | pl.DataFrame) -> pl.LazyFrame:
        lazy = [frame.lazy() for frame in frames]
        return built_once((self.text, repr(self.logic)), lazy, lambda: self._lowered(lazy))

    def _frame_of(self, frames: Sequence[pl.LazyFrame], name: Name) -> pl.LazyFrame | PlainView:
        table = self._tables[str(name).lower()]
        if not isinstance(table, int):
            return PlainView(table.text, partial(table._frame_of, frames), table._columns)
        if table >= len(frames):
            raise DeclarationError(
                f"{self.query.origin}: no frame was passed for {name}. Pass one for each of "
                "the dataset's `inputs`, in their order."
            )
        return frames[table]

    def _lowered(self, frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
        with self.query.blamed():
            rows = lower(self.text, partial(self._frame_of, frames), self.query.dialect)
            if not self._columns:
                return rows
            given = rows.collect_schema().names()
            # By place, since Polars would take a name such as * for a pattern.
            places = {
                new: given.index(match_name(old, given, "column")) for old, new in self._columns
            }
            return rows.select(pl.nth(place).alias(new) for new, place in places.items())

    @cached_property
    def logic(self) -> object:
        tokens = sqlglot.tokenize(self.text, self.query.dialect)
        # One token can be two words, as GROUP BY is, so a keyword goes by its usual spelling.
        written = ((self.text[it.start : it.end + 1], it.text) for it in tokens)
        words = " ".join(
            raw if re.search("['\"`]", raw) else usual for raw, usual in written
        ).rstrip("; ")
        tables = {k: v if isinstance(v, int) else v.logic for k, v in self._tables.items()}
        return [words, self.query.dialect, tables, [*self._columns]]
