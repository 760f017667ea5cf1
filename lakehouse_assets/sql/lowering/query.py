"""`lh.query`: one SQL query over frames, as a Polars plan."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial

import polars as pl
from sqlglot import exp

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.expressions.duckdb_dialect.parser import parsed_query
from lakehouse_assets.expressions.errors import SqlError, caret_at, suggest
from lakehouse_assets.expressions.lowering.columns import as_result
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.ivm.query import built_once
from lakehouse_assets.sql.analyzer.clauses.labels import distinct_labels
from lakehouse_assets.sql.analyzer.clauses.sources import table_name
from lakehouse_assets.sql.lowering.analyzer import FrameAnalyzer, FrameOf, SteadyNames
from lakehouse_assets.sql.lowering.frames import Input, lowered
from lakehouse_assets.sql.lowering.rewrites import Rewriter
from lakehouse_assets.sql.plan.nodes import Scan
from lakehouse_assets.sql.script import Statement, statements

DIALECTS = ("spark", "duckdb")


def query(
    text: str, /, *, dialect: str = "spark", **frames: pl.LazyFrame | pl.DataFrame
) -> pl.LazyFrame:
    """A SQL query over frames, each named by its keyword in any case.

    The result is an ordinary lazy frame. In a view it is kept up incrementally, as Polars' own
    methods are. `dialect` is "spark", with the meaning of Spark's ANSI mode, or "duckdb".
    """
    tables = _by_name(frames)

    def frame_of(name: Name) -> pl.LazyFrame:
        if (frame := tables.get(str(name).lower())) is not None:
            return frame
        advice = f"Pass it as in lh.query(text, {name.parts[-1]}=frame)."
        if frames:
            advice = suggest(name.parts[-1], frames, "tables")
        raise SqlError(f'There is no table "{name}". {advice}', name.at)

    key = repr((text, dialect, *tables))
    return built_once(key, [*tables.values()], lambda: lower(text, frame_of, dialect))


def lower(text: str, frame_of: FrameOf, dialect: str = "spark") -> pl.LazyFrame:
    """The query's plan. `frame_of` gives a table's frame, or raises `SqlError`."""
    with parsed(text, dialect) as node, closing(SteadyNames()) as engine:
        analyzer = FrameAnalyzer(engine, node, frame_of)
        analyzer.is_duckdb = dialect == "duckdb"
        rows = analyzer.planned(node, Scope())
        plan = Rewriter(engine.new_name, partial(_is_twin, analyzer.inputs)).rewritten(rows.plan)
        shown = [field.value for field in rows.fields]
        frame = lowered(plan, [each.sql for each in shown], analyzer.inputs, engine.new_name)
        labels = distinct_labels([field.name for field in rows.fields])
        return frame.select(as_result(it).alias(n) for it, n in zip(shown, labels, strict=True))


def _is_twin(inputs: Mapping[str, Input], one: Scan, other: Scan) -> bool:
    ours, theirs = inputs.get(one.name), inputs.get(other.name)
    return ours is not None and theirs is not None and ours.frame is theirs.frame


def tables_read(text: str, dialect: str = "spark") -> list[Name]:
    """The tables that a query names, each once, in the order written."""
    with parsed(text, dialect) as node:
        found: dict[str, Name] = {}
        start = 0 if dialect == "duckdb" else statements(text.removeprefix("\ufeff"))[0].offset
        for name in sorted(_tables(node, frozenset()), key=lambda each: each.at or 0):
            found.setdefault(str(name).lower(), Name(name.parts, start + (name.at or 0)))
        return list(found.values())


def _tables(node: exp.Expr, hidden: frozenset[str]) -> Iterator[Name]:
    clause = node.args.get("with_")
    for common in clause.expressions if clause else ():
        before, hidden = hidden, hidden | {common.alias.lower()}
        yield from _tables(
            common.this, hidden if clause and clause.args.get("recursive") else before
        )

    def has_with(each: exp.Expr) -> bool:
        return each is not node and bool(each.args.get("with_"))

    for each in node.walk(prune=lambda it: it is clause or has_with(it)):
        if has_with(each):
            yield from _tables(each, hidden)
        elif isinstance(each, exp.Table) and isinstance(each.this, exp.Identifier):
            yield from [table_name(each)] if each.db or each.name.lower() not in hidden else ()


@contextmanager
def parsed(text: str, dialect: str) -> Iterator[exp.Expr]:
    """Parse the text's one query. An error, also of the block, is given its line and column."""
    if not isinstance(text, str):
        raise DeclarationError(
            'Pass SQL as text, and its tables by name: lh.query("...", t=frame).'
        )
    check_dialect(dialect)
    if re.search("[\ud800-\udfff]", text):
        raise SqlError("The text is not valid Unicode. Check its encoding.")
    text, start = text.removeprefix("\ufeff"), 0
    try:
        if dialect == "duckdb":
            yield parsed_query(text)
            return
        statement = _only_statement(text)
        start, words = statement.offset, Words(statement.text)
        if not (words.sees_query() or words.sees("TABLE")):
            raise SqlError("Expected a query, which starts with SELECT, WITH or VALUES.", 0)
        node = words.query()
        words.end()
        yield node
    except RecursionError:
        raise SqlError("The query is nested too deeply. Do it in steps.") from None
    except SqlError as error:
        error.args = (f"{error}\n{caret_at(text, start + (error.at or 0))}",)
        raise


def check_dialect(dialect: str) -> None:
    if dialect not in DIALECTS:
        raise DeclarationError(f"dialect is {' or '.join(map(repr, DIALECTS))}, not {dialect!r}.")


def _only_statement(text: str) -> Statement:
    if not (found := statements(text)):
        raise SqlError("The text holds no query.")
    if (unclosed := found[-1].unclosed) is not None:
        at = found[-1].offset + unclosed
        raise SqlError("Syntax error: this quote or comment is never closed.", at)
    if found[1:]:
        raise SqlError("Expected one query, and this is another.", found[1].offset)
    return found[0]


def _by_name(frames: Mapping[str, object]) -> dict[str, pl.LazyFrame]:
    found = {}
    for name, frame in frames.items():
        if not isinstance(frame, pl.LazyFrame | pl.DataFrame):
            raise DeclarationError(
                f"lh.query: {name}= is a {type(frame).__name__}. Pass a Polars frame, such as an "
                "argument of the dataset's function."
            )
        if name.lower() in found:
            raise DeclarationError(f'lh.query: "{name}" is passed twice. Names ignore case.')
        found[name.lower()] = frame.lazy()
    return found
