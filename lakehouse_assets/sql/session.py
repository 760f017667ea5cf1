"""Runs SQL scripts. A session keeps its settings, its current schema and its temporary views."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.damage import naming_bad_files, noting_reads
from lakehouse_assets.delta.failures import summary
from lakehouse_assets.errors import DataError, DeclarationError, LakehouseError
from lakehouse_assets.expressions.engine import Database, Engine
from lakehouse_assets.expressions.errors import SqlError, caret_at
from lakehouse_assets.expressions.typing.scope import CommonTable
from lakehouse_assets.model.dataset import RetentionPolicy
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.tables import Tables
from lakehouse_assets.sql.lowering.query import parsed
from lakehouse_assets.sql.script import Statement, statements
from lakehouse_assets.sql.statements import settings
from lakehouse_assets.sql.statements.dispatch import run_statement
from lakehouse_assets.storage.scratch import scratch_folder

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    rows: pl.DataFrame
    notes: list[str]


class Session:
    def __init__(self, catalog: Catalog, retention: RetentionPolicy | None = None) -> None:
        self.tables, self._retention = Tables(catalog), retention
        self._database = Database(lambda: scratch_folder("sql"))
        self._settings = dict(settings.DEFAULTS)
        self._views: dict[str, CommonTable] = {}

    def run(self, text: str, params: Mapping[str, Any] | None = None) -> pl.DataFrame:
        """Run a script, and return its last statement's rows."""
        rows = None
        for result in self.results(text, params):
            rows = result.rows
            for note in result.notes:
                _logger.warning("%s", note)
        if rows is None:
            raise SqlError("The text holds no statement.")
        return rows

    def query(self, text: str, params: Mapping[str, Any] | None, dialect: str) -> pl.DataFrame:
        """Run one query in a dialect."""
        _check_call(text, params)
        with parsed(text, dialect) as node, self._context(params or {}) as context:
            compiler = StatementCompiler(context)
            compiler.is_duckdb = dialect == "duckdb"
            return compiler.rows(compiler.query(node, context.scope))

    def results(self, script: str, params: Mapping[str, Any] | None = None) -> Iterator[Result]:
        """Run a script, yielding each statement's result. The first error ends it."""
        _check_call(script, params)
        if re.search("[\ud800-\udfff]", script):
            raise SqlError("The text is not valid Unicode. Check its encoding.")
        found = statements(script)
        for number, statement in enumerate(found, 1):
            try:
                yield self._run(statement, params or {})
            except LakehouseError as error:
                lines = [str(error)]
                if isinstance(error, SqlError) and error.at is not None:
                    lines.append(caret_at(script, statement.offset + error.at))
                if len(found) > 1:
                    line = script.count("\n", 0, statement.offset) + 1
                    lines.append(_progress(number, len(found), line))
                error.args = ("\n".join(lines),)
                raise

    def _run(self, statement: Statement, params: Mapping[str, Any]) -> Result:
        if statement.unclosed is not None:
            raise SqlError(
                "Syntax error: this quote or comment is never closed.", statement.unclosed
            )
        with self._context(params) as context:
            return Result(run_statement(statement.text, context), context.notes)

    @contextmanager
    def _context(self, params: Mapping[str, Any]) -> Iterator[Context]:
        with closing(Engine(self._database)) as engine:
            lasting = (self.tables, self._settings, self._views, self._retention)
            context = Context(*lasting, params, engine)
            try:
                with noting_reads() as read, naming_bad_files(read):
                    yield context
            except RecursionError:
                raise SqlError("The statement is nested too deeply. Do it in steps.") from None
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
                raise DataError(summary(error)) from error


def _check_call(text: object, params: object) -> None:
    if not isinstance(text, str) or not isinstance(params, Mapping | None):
        raise DeclarationError(
            'Pass SQL as text and its values by name: sql("... id = :id", params={"id": 7}).'
        )


def _progress(failed: int, count: int, line: int) -> str:
    ran = {1: "None ran before it", 2: "Statement 1 ran"}.get(
        failed, f"Statements 1 to {failed - 1} ran"
    )
    rest = "; none after it did" if failed < count else ""
    return f"This was statement {failed} of {count}, on line {line}. {ran}{rest}."
