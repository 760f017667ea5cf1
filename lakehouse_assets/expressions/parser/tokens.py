"""A token reader for one statement. sqlglot parses the queries, expressions and types in it.

The statements around them are parsed by hand, since sqlglot lacks some of Delta's and ignores parts
of others. A statement calls `end` before it does anything.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import TokenType

from lakehouse_assets.expressions.errors import SqlError, syntax_error, unsupported
from lakehouse_assets.expressions.parser.dialect import Parser, Spark, tokens_of

T = TypeVar("T")

_QUOTED = (TokenType.STRING, TokenType.RAW_STRING, TokenType.HEX_STRING, TokenType.IDENTIFIER)
_WORD = re.compile(r"(?!\d+$)\w+")


@dataclass(frozen=True)
class Name:
    parts: tuple[str, ...]
    at: int | None = None

    def __str__(self) -> str:
        return ".".join(self.parts)


class Words(Parser):
    def __init__(self, text: str) -> None:
        super().__init__(dialect=Spark())
        self.sql, self._chunks = text, [tokens_of(text)]
        self._advance_chunk()

    @property
    def at(self) -> int:
        return int(self._curr.start) if self._curr else len(self.sql.rstrip())

    def since(self, start: int) -> str:
        """The statement's text from offset `start` to the last token read."""
        return self.sql[start : self._prev.end + 1]

    def accept(self, phrase: str) -> bool:
        wanted, start = phrase.split(), self._index
        while wanted:
            # One token can be two words, as CLUSTER BY is.
            found = self._curr.text.upper().split() if self._curr else None
            if not found or self._curr.token_type in _QUOTED or wanted[: len(found)] != found:
                self._retreat(start)
                return False
            wanted = wanted[len(found) :]
            self._advance()
        return True

    def sees(self, *phrases: str) -> bool:
        start = self._index
        found = any(self.accept(phrase) for phrase in phrases)
        self._retreat(start)
        return found

    def expect(self, *phrases: str) -> str:
        for phrase in phrases:
            if self.accept(phrase):
                return phrase
        raise self.expected(" or ".join(phrases))

    def expected(self, what: str) -> SqlError:
        return SqlError(f"Syntax error: expected {what}.", self.at)

    def refuse(self, *phrases: str, advice: str = "") -> None:
        for phrase in phrases:
            if self.sees(phrase):
                raise unsupported(phrase, self.at, advice)

    def is_at_end(self) -> bool:
        return not self._curr

    def end(self) -> None:
        if self._curr:
            raise SqlError(
                "Syntax error, or a clause that is not supported: the statement should end here.",
                self.at,
            )

    def identifier(self) -> str:
        token = self._curr
        is_word = token and token.token_type not in _QUOTED and _WORD.fullmatch(token.text)
        if not (is_word or (token and token.token_type == TokenType.IDENTIFIER)):
            raise self.expected("a name")
        self._advance()
        return str(token.text)

    def name(self) -> Name:
        at, parts = self.at, [self.identifier()]
        while self.accept("."):
            parts.append(self.identifier())
        return Name(tuple(parts), at)

    def name_or_path(self) -> Name:
        """Read a table name, or a path in quotes, which Delta's own statements accept."""
        if not self.sees_text():
            return self.name()
        at, path = self.at, self.text()
        return Name(("delta", path if "/" in path or not path else f"./{path}"), at)

    def alias(self, *followers: str) -> str | None:
        if self.accept("AS") or (self._curr and not self.sees(*followers)):
            return self.identifier()
        return None

    def sees_text(self) -> bool:
        return bool(self._curr) and self._curr.token_type in _QUOTED[:2]

    def text(self) -> str:
        if not self.sees_text():
            raise self.expected("text in quotes")
        found = ""
        while self.sees_text():
            found += self._curr.text
            self._advance()
        return found

    def token(self) -> str:
        """Read one token, as it is written."""
        if not self._curr:
            raise self.expected("a value")
        self._advance()
        return str(self._prev.text)

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, item: Callable[[], T]) -> list[T]:
        self.expect("(")
        items = self.separated(item)
        self.expect(")")
        return items

    def listed(self, item: Callable[[], T]) -> list[T]:
        """Read a list whose parentheses are optional."""
        return self.enclosed(item) if self.sees("(") else self.separated(item)

    def value(self) -> exp.Expr:
        return self._parsed(self._parse_disjunction, "an expression")

    def number(self) -> exp.Expr:
        return self._parsed(self._parse_number, "a number")

    def sees_query(self) -> bool:
        return self.sees("SELECT", "WITH", "VALUES", "( SELECT", "( WITH", "( VALUES", "( (")

    def query(self) -> exp.Expr:
        if self.accept("TABLE"):
            return exp.Select(expressions=[exp.Star()], from_=exp.From(this=self.relation()))
        return self._parsed(
            self._parse_enclosed if self.sees("(") else self._parse_select, "a query"
        )

    def _parse_enclosed(self) -> exp.Expr | None:
        """A query that starts in parentheses, and may go on with UNION or ORDER BY after them."""
        first = self._parse_select(table=True, parse_subquery_alias=False)
        return self._parse_query_modifiers(self._parse_set_operations(first))

    def common_tables(self) -> exp.Expr | None:
        """Read a WITH clause, but only if INSERT, UPDATE, DELETE or MERGE follows it."""
        start = self._index
        clause = self._parsed(self._parse_with, "WITH") if self.sees("WITH") else None
        if self.sees("INSERT", "UPDATE", "DELETE", "MERGE"):
            return clause
        self._retreat(start)
        return None

    def relation(self) -> exp.Expr:
        return self._parsed(self._parse_table, "a table or a query")

    def data_type(self) -> exp.Expr:
        return self._parsed(
            lambda: self._parse_types(schema=True, allow_identifiers=False),
            "a type, such as BIGINT, STRING or DECIMAL(10, 2)",
        )

    def _parsed(self, parse: Callable[[], exp.Expr | None], what: str) -> exp.Expr:
        try:
            found = parse()
        except ParseError as error:
            raise syntax_error(error, self.at) from None
        if found is None:
            raise self.expected(what)
        return found
