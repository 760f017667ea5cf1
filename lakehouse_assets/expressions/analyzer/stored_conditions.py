"""Evaluates a condition that a table stores as text, such as a CHECK constraint, on a frame."""

from collections.abc import Callable, Collection
from contextlib import closing

import polars as pl
from sqlglot.tokenizer_core import TokenType

from lakehouse_assets.expressions.analyzer.calls import refuse_aggregates
from lakehouse_assets.expressions.analyzer.operations import ScalarCompiler
from lakehouse_assets.expressions.engine import SHARED, Engine, for_engine
from lakehouse_assets.expressions.parser.dialect import tokens_of
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Scope

_FUNCTIONS_OF_DELTA_RS = {
    "array_length": "array_size",
    "ends_with": "endswith",
    "starts_with": "startswith",
    "strpos": "instr",
}


def evaluate(condition: str, rows: pl.DataFrame, now_ms: Callable[[], int]) -> pl.Series:
    """Evaluate the condition to true, false or null for each row."""
    words = Words(_in_spark_spelling(condition, rows.columns))
    node = refuse_aggregates(words.value())
    words.end()
    with closing(Engine(SHARED)) as engine:
        compiler = ScalarCompiler(engine, now_ms)
        fields = [compiler.new_field(name, dtype) for name, dtype in rows.schema.items()]
        sql = compiler.condition(node, Scope(fields)).sql
        # The first column gives the frame its height, also where the condition names none.
        used = {it.name: it.value.sql for it in fields if it is fields[0] or it.value.sql in sql}
        engine.register(table := engine.new_name(), for_engine(rows.lazy(), used).collect())
        return engine.rows(f"SELECT {sql} FROM {table}", {"holds": types.BOOLEAN}).to_series()


def columns_named(condition: str) -> set[str]:
    """In lower case, every name in a condition that can be a column's or a field's."""
    return {
        token.text.lower()
        for token in tokens_of(condition)
        if condition[token.start] != "'" and condition[token.end + 1 : token.end + 2] != "("
    }


def _in_spark_spelling(condition: str, columns: Collection[str]) -> str:
    """Rewrite delta-rs's function names and double-quoted column names as Spark's."""
    for token in reversed(tokens_of(condition)):
        before, after = condition[: token.start], condition[token.end + 1 :]
        is_quoted = token.token_type == TokenType.STRING and condition[token.start] == '"'
        if is_quoted and (token.text in columns or before.endswith(".")):
            condition = f"{before}`{token.text.replace('`', '``')}`{after}"
        elif token.token_type == TokenType.VAR and after.startswith("("):
            condition = before + _FUNCTIONS_OF_DELTA_RS.get(token.text, token.text) + after
    return condition
