"""sqlglot's DuckDB dialect, kept from rewriting calls, types and intervals."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

from lakehouse_assets.expressions.duckdb_dialect.shorthands import spelled_out
from lakehouse_assets.expressions.errors import SqlError, syntax_error

_OWN_SYNTAX = ("CAST", "TRY_CAST", "POSITION", "SUBSTRING", "TRIM")
_STARTS = ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "PIVOT", "UNPIVOT", "(")
_UNIT = re.compile(
    r"(?i)(year|quarter|month|week|day|hour|minute|(milli|micro)?second|decade)s?"
    r"|century|centuries|millennium|millennia"
)


def _arrow(kind: type[exp.Expr]) -> Callable[..., exp.Expr]:
    return lambda _, document, path: kind(this=document, expression=path)


class _Parser(DuckDBParser):
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        **{name: DuckDBParser.FUNCTION_PARSERS[name] for name in _OWN_SYNTAX},
        "EXTRACT": lambda self: self._parse_extract(),
    }
    JSON_OPERATORS: ClassVar[dict[TokenType, Any]] = {
        TokenType.ARROW: _arrow(exp.JSONExtract),
        TokenType.DARROW: _arrow(exp.JSONExtractScalar),
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DuckDBParser.NO_PAREN_FUNCTION_PARSERS[name] for name in ("ANY", "CASE", "MAP")
    }
    TYPE_LITERAL_PARSERS: ClassVar[dict[Any, Any]] = {}
    ADD_JOIN_ON_TRUE = False

    def query(self, text: str, tokens: list[Token]) -> exp.Expr:
        self.sql, self._chunks = text, [tokens]
        self._advance_chunk()
        if self._match_set((TokenType.PIVOT, TokenType.UNPIVOT), advance=False):
            found = self._parse_statement()
        elif self._match(TokenType.L_PAREN, advance=False):
            first = self._parse_select(table=True)
            found = self._parse_query_modifiers(self._parse_set_operations(first))
        else:
            found = self._parse_select()
        if found is None or self._curr:
            self.raise_error("The query should end here, or this clause is not supported")
        assert found is not None
        return found

    def _make_error(self, message: str, token: Any = None) -> ParseError:
        token = token or self._curr
        error = ParseError(message)
        error.errors = [{"start": token.start if token else len(self.sql.rstrip())}]
        return error

    def _as_written(self, parse: Callable[[], exp.Expr | None]) -> exp.Expr | None:
        """Parse, and note the node's text, less its comments."""
        start = self._index
        if (found := parse()) is not None:
            tokens = self._tokens[start : self._index]
            gaps = (" " * (one.end + 1 < other.start) for one, other in zip(tokens, tokens[1:]))  # noqa: B905, RUF007
            words = (self.sql[each.start : each.end + 1] for each in tokens)
            found.meta["written"] = "".join(map(str.__add__, words, [*gaps, ""]))
        return found

    def _parse_types(self, *args: Any, **options: Any) -> exp.Expr | None:
        parse = super()._parse_types
        return self._as_written(lambda: parse(*args, **options))

    def _parse_expression(self) -> exp.Expr | None:
        return self._as_written(super()._parse_expression)

    def _parse_extract(self) -> exp.Extract:
        field = self._parse_var_or_string(upper=True)
        if field is None or not self._match(TokenType.FROM):
            self.raise_error("Expected a field, then FROM")
        return exp.Extract(this=field, expression=self._parse_disjunction())

    def _parse_interval(self, *_: Any, **__: Any) -> exp.Interval | None:
        amounts = (TokenType.STRING, TokenType.NUMBER, TokenType.L_PAREN)
        if not (self._next and self._next.token_type in amounts):
            return None
        if not self._match(TokenType.INTERVAL):
            return None
        found = exp.Interval(this=self._parse_primary())
        unit = self._curr
        if unit.token_type != TokenType.IDENTIFIER and _UNIT.fullmatch(unit.text):
            found.set("unit", exp.var(unit.text))
            self._advance()
        return found

    def _parse_in(self, this: exp.Expr | None, alias: bool = False) -> exp.In:
        if self._curr.token_type == TokenType.L_PAREN:
            return super()._parse_in(this, alias)
        return exp.In(this=this, field=self._parse_bitwise())  # A list, a map or text.

    def _parse_lambda(self, alias: bool = False) -> exp.Expr | None:
        """sqlglot would take the argument `document -> 'key'` for a lambda."""
        kinds = [each.token_type for each in self._tokens[self._index + 1 : self._index + 3]]
        if kinds == [TokenType.ARROW, TokenType.STRING]:
            return self._parse_disjunction()
        return super()._parse_lambda(alias)

    def _parse_unnest(self, with_alias: bool = True) -> None:
        """Leave it a call, as other functions in FROM are."""


def parsed_query(text: str) -> exp.Expr:
    """The text's one query, with DuckDB's shorthands spelled out as the analyzer knows them."""
    dialect = DuckDB()
    try:
        tokens = dialect.tokenize(text)
    except TokenError as error:
        raise SqlError(
            "Syntax error: a quote or comment is never closed.", error.start or 0
        ) from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise SqlError("The text holds no query.")
    ends = (place for place, each in enumerate(tokens) if each.token_type == TokenType.SEMICOLON)
    if (end := next(ends, None)) is not None:
        raise SqlError("Expected one query, and this is another.", tokens[end + 1].start)
    if tokens[0].text.upper() not in _STARTS:
        raise SqlError("Expected a query, which starts with SELECT, FROM or WITH.", tokens[0].start)
    try:
        return spelled_out(_Parser(dialect=dialect).query(text, tokens))
    except ParseError as error:
        raise syntax_error(error, 0) from None
