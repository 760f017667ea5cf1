"""The compiler of a statement's queries, whose tables are the lakehouse's."""

from sqlglot import exp

from lakehouse_assets.expressions.errors import start_of
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.sql.analyzer.clauses.analyzer import Planned
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.sql.analyzer.sources import stored_rows
from lakehouse_assets.sql.analyzer.summaries import commits, detail
from lakehouse_assets.sql.analyzer.table_functions import table_changes


class StatementCompiler(Compiler):
    """Compiles the queries and expressions of one statement."""

    def planned(self, node: exp.Expr, scope: Scope) -> Planned:
        if not isinstance(node, exp.Describe):
            return super().planned(node, scope)
        log = self.context.table(Name(tuple(it.name for it in node.this.parts), start_of(node)))
        return self.frame((detail if node.text("style") == "DETAIL" else commits)(log).lazy())

    def table(self, name: Name, version: exp.Expr | None, scope: Scope) -> Planned:
        is_duckdb, self.is_duckdb = self.is_duckdb, False  # A view's text is in Spark's dialect.
        rows = stored_rows(self, name, version, scope)
        self.is_duckdb = is_duckdb
        return rows

    def table_function(self, call: exp.Expr) -> Planned:
        if (name := call.name.lower()) in ("table_changes", "table_changes_by_path"):
            return table_changes(self, call, by_path=name.endswith("path"))
        return super().table_function(call)
