"""sqlglot's Databricks dialect, made stricter and kept from rewriting calls.

sqlglot rewrites function calls for other engines, and drops arguments on the way. Here a call stays
a name with its arguments, and `functions.py` gives it its meaning.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from sqlglot import exp
from sqlglot.dialects.databricks import Databricks
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.databricks import DatabricksParser
from sqlglot.tokenizer_core import Token, TokenType

from lakehouse_assets.expressions.errors import SqlError

T = TypeVar("T")

_TYPE_WORDS = re.compile(
    "BOOLEAN|BYTE|TINYINT|SHORT|SMALLINT|INT|INTEGER|LONG|BIGINT|FLOAT|REAL|DOUBLE|DEC|DECIMAL"
    "|NUMERIC|STRING|CHAR|VARCHAR|BINARY|DATE|TIMESTAMP|TIMESTAMP_LTZ|TIMESTAMP_NTZ|ARRAY|MAP"
    "|STRUCT|INTERVAL|NULL|UNION|RANGE|UNKNOWN"
)
_OWN_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTR", "SUBSTRING", "TRIM")


class Spark(Databricks):
    class Tokenizer(Databricks.Tokenizer):
        COMMANDS: ClassVar[set[TokenType]] = set()
        # Other engines' type names would be read with a guessed meaning: INT8 as one byte.
        KEYWORDS: ClassVar[dict[str, TokenType]] = {
            word: kind
            for word, kind in Databricks.Tokenizer.KEYWORDS.items()
            if kind != TokenType.COMMAND
            and (kind not in DatabricksParser.TYPE_TOKENS or _TYPE_WORDS.fullmatch(word))
        }


class Parser(DatabricksParser):
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DatabricksParser.FUNCTION_PARSERS[name] for name in _OWN_SYNTAX
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: DatabricksParser.NO_PAREN_FUNCTION_PARSERS[name] for name in ("ANY", "CASE")
    }
    UNARY_PARSERS: ClassVar[dict[TokenType, Any]] = {
        **DatabricksParser.UNARY_PARSERS,
        # sqlglot would drop it, though it makes a number of text.
        TokenType.PLUS: lambda self: self.expression(exp.Pos(this=self._parse_unary())),
    }
    ADD_JOIN_ON_TRUE = False

    def _make_error(self, message: str, token: Any = None) -> ParseError:
        token = token or self._curr
        error = ParseError(message)
        error.errors = [{"start": token.start if token else len(self.sql.rstrip())}]
        return error

    def _parse_csv(
        self, parse_method: Callable[[], T | None], sep: TokenType = TokenType.COMMA
    ) -> list[T]:
        def item() -> T | None:
            follows_comma = self._prev and self._prev.token_type == sep
            found = parse_method()
            if found is None and (follows_comma or self._match(sep, advance=False)):
                self.raise_error("Expected another item of the list")
            return found

        return super()._parse_csv(item, sep)

    def _parse_types(self, *args: Any, **options: Any) -> exp.Expr | None:
        """sqlglot would try array(NULL, 1) as a type, and fail at its second item."""
        is_call = self._next and self._next.token_type == TokenType.L_PAREN
        if is_call and self._curr.token_type in (TokenType.ARRAY, TokenType.MAP, TokenType.STRUCT):
            return None
        return super()._parse_types(*args, **options)

    def _parse_disjunction(self) -> exp.Expr | None:
        is_needed = self._prev and self._prev.token_type in (TokenType.ON, TokenType.WHERE)
        found = super()._parse_disjunction()
        if found is None and is_needed:
            self.raise_error("Expected a condition")
        return found

    def _parse_projections(self) -> tuple[list[exp.Expr], list[exp.Expr] | None]:
        found = super()._parse_projections()
        if not found[0]:
            self.raise_error("Expected a column or an expression")
        return found

    def _parse_bracket(self, this: exp.Expr | None = None) -> exp.Expr | None:
        """Parse an index. sqlglot would take array(1)[0] for another engine's ARRAY[0]."""
        while this is not None and self._match(TokenType.L_BRACKET):
            index = self._parse_disjunction()
            if index is None or not self._match(TokenType.R_BRACKET):
                self.raise_error("Expected an index, then ]")
            this = exp.Bracket(this=this, expressions=[index])
        return this

    def _parse_colon_as_variant_extract(self, this: exp.Expr | None) -> exp.Expr | None:
        """Parse `column:path`, and a cast after it. Only a name in brackets keeps its case."""
        if not self._match(TokenType.COLON):
            return this
        steps: list[exp.Expr] = [exp.JSONPathRoot()]
        while True:
            if self._match(TokenType.L_BRACKET):
                steps.append(exp.JSONPathSubscript(this=self._parse_path_subscript()))
            elif len(steps) == 1 or self._match(TokenType.DOT):
                token = self._curr
                is_word = token.token_type != TokenType.STRING and token.text.isidentifier()
                if not (token and (is_word or token.token_type == TokenType.IDENTIFIER)):
                    self.raise_error("Expected the name of a JSON field")
                self._advance()
                steps.append(exp.JSONPathKey(this=token.text))
            else:
                break
        path = exp.JSONPath(expressions=steps)
        return self._parse_column_ops(
            exp.JSONExtract(this=this, expression=path, variant_extract=True)
        )

    def _parse_path_subscript(self) -> exp.Expr | str | int:
        token = self._curr
        is_index = token.token_type == TokenType.NUMBER and token.text.isdecimal()
        if not (is_index or token.token_type in (TokenType.STAR, TokenType.STRING)):
            self.raise_error("Expected an index, * or a name in quotes")
        self._advance()
        if not self._match(TokenType.R_BRACKET):
            self.raise_error("Expected ]")
        if token.token_type == TokenType.STAR:
            return exp.JSONPathWildcard()
        return int(token.text) if is_index else str(token.text)

    def _parse_extract(self) -> exp.Extract:
        """Parse EXTRACT as written. sqlglot would turn some fields into function calls."""
        field = self._parse_var_or_string(upper=True)
        if field is None or not self._match(TokenType.FROM):
            self.raise_error("Expected a field, then FROM")
        return exp.Extract(this=field, expression=self._parse_bitwise())

    def _parse_describe(self) -> exp.Describe:
        """Parse DESCRIBE as a subquery. The statement is parsed in `describes.py`."""
        if not self._match_texts(("HISTORY", "DETAIL")):
            self.raise_error("Expected HISTORY or DETAIL")
        return exp.Describe(style=self._prev.text.upper(), this=self._parse_table_parts())


def tokens_of(text: str) -> list[Token]:
    try:
        return list(_with_versions_spelled_out(_with_doubled_quotes(text, Spark().tokenize(text))))
    except TokenError as error:
        raise SqlError("Syntax error: a literal cannot be read.", error.start or 0) from None


def _with_doubled_quotes(text: str, tokens: list[Token]) -> list[Token]:
    """Read 'O''Brien' as O'Brien, as Spark now does. sqlglot reads it as OBrien."""
    found: list[Token] = []
    for token in tokens:
        last = found[-1] if found else token
        touches = token.start == last.end + 1 and text[last.end] == text[token.start]
        if touches and last.token_type == token.token_type == TokenType.STRING:
            last.text, last.end = last.text + text[last.end] + token.text, token.end
        else:
            found.append(token)
    return found


def _with_versions_spelled_out(tokens: list[Token]) -> Iterator[Token]:
    """Expand `t@v2` into an AS OF clause. sqlglot would take `@v2` for an alias."""
    stream = iter(tokens)
    for token in stream:
        if token.token_type != TokenType.PARAMETER or token.text != "@":
            yield token
            continue
        suffix = next(stream, token)
        if (clause := as_of_clause(suffix.text)) is None:
            raise SqlError("Syntax error: write t@v2, or t@yyyyMMddHHmmssSSS.", token.start)
        for part in Spark().tokenize(clause):
            yield Token(part.token_type, part.text, token.line, token.col, token.start, suffix.end)


def as_of_clause(suffix: str) -> str | None:
    if re.fullmatch(r"[vV]\d+", suffix):
        return f"VERSION AS OF {suffix[1:]}"
    if parts := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(\d{3})", suffix):
        return "TIMESTAMP AS OF '{}-{}-{} {}:{}:{}.{}'".format(*parts.groups())
    return None
