"""CREATE, DROP and SHOW for views: temporary ones, and plain ones, which last."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

import msgspec
import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.operations.converting import check_vacant
from lakehouse_assets.delta.operations.dropping import drop_plain_view
from lakehouse_assets.delta.state.views import VIEW_FILE, is_plain_view
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.expressions.errors import SqlError, start_of, suggest, unsupported
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing.scope import CommonTable, Scope
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.properties import MATERIALIZED_VIEW
from lakehouse_assets.sql.analyzer.clauses.labels import distinct_labels
from lakehouse_assets.sql.analyzer.context import Context, naming_table
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.tables import exists, is_taken
from lakehouse_assets.sql.lowering.query import tables_read
from lakehouse_assets.sql.models.materialized import StoredViews
from lakehouse_assets.state.views import ViewDefinition


@dataclass
class Heading:
    """What comes before a view's AS."""

    name: Name
    may_exist: bool
    columns: list[str] = field(default_factory=list)
    comments: dict[str, str] = field(default_factory=dict)
    comment: str | None = None

    @classmethod
    def read(cls, words: Words, *, replaces: bool) -> "Heading":
        def column() -> None:
            heading.columns.append(name := words.identifier())
            if words.accept("COMMENT"):
                heading.comments[name] = words.text()
            if not words.sees(",", ")"):
                raise words.expected("a comma or ). A view's columns have their query's types")

        may_exist = not replaces and words.accept("IF NOT EXISTS")
        heading = cls(words.name(), may_exist)
        if words.sees("("):
            words.enclosed(column)
        heading.comment = words.text() if words.accept("COMMENT") else None
        return heading

    def located(self, context: Context) -> Log:
        if context.tables.is_path(self.name):
            raise SqlError("A view has a name, such as sales.revenue, not a path.", self.name.at)
        return context.tables.located(self.name)


@dataclass(frozen=True)
class Body:
    """What comes after it."""

    query: exp.Expr
    text: str
    at: int

    @classmethod
    def read(cls, words: Words) -> "Body":
        words.expect("AS")
        at, query = words.at, words.query()
        words.end()
        if (parameter := query.find(exp.Placeholder)) is not None:
            raise unsupported("A parameter in a view", start_of(parameter) or at)
        return cls(query, words.since(at), at)

    def labels(self, context: Context, columns: Sequence[str]) -> list[str]:
        """Check the query, and give the names of its columns."""
        scope = Scope(schema=context.tables.schema)
        labels = [it.name for it in StatementCompiler(context).query(self.query, scope).fields]
        if columns and len(columns) != len(labels):
            raise SqlError(f"{len(columns)} name(s) for {len(labels)} column(s).", self.at)
        return labels

    def lasting(self, context: Context, heading: Heading) -> ViewDefinition:
        """The definition to store, which must mean the same in every other process."""
        labels = self.labels(context, heading.columns)
        names = heading.columns or labels
        for place, column in enumerate(names):
            if column.lower() in map(str.lower, names[:place]):
                raise SqlError(f'There are two columns "{column}". Rename one.', self.at)
        for name in tables_read(self.text):
            at, last = self.at + (name.at or 0), name.parts[-1]
            if str(name).lower() in context.views:
                raise SqlError(f'"{name}" is temporary, so a view that lasts cannot read it.', at)
            if context.tables.is_path(name) and not (is_url(last) or PurePath(last).is_absolute()):
                raise SqlError("A view that lasts needs the table's whole path.", at)
        return ViewDefinition(
            query=self.text,
            schema=context.tables.schema,
            catalog=context.tables.catalog_name,
            columns=tuple(zip(distinct_labels(labels), names, strict=True)),
            comment=heading.comment,
            comments=heading.comments,
        )


def create_temporary_view(
    words: Words, context: Context, *, replaces: bool = False
) -> pl.DataFrame:
    heading, body = Heading.read(words, replaces=replaces), Body.read(words)
    name, at = str(heading.name).lower(), heading.name.at
    if heading.name.parts[1:]:
        raise SqlError("A temporary view's name has no schema.", at)
    if name in context.views and not replaces:
        if heading.may_exist:
            return pl.DataFrame()
        raise SqlError(f'The view "{name}" exists already. Use OR REPLACE.', at)
    body.labels(context, heading.columns)
    scope = Scope(schema=context.tables.schema)
    context.views[name] = CommonTable(body.query, heading.columns, scope)
    return pl.DataFrame()


def create_view(words: Words, context: Context, *, replaces: bool = False) -> pl.DataFrame:
    heading, body = Heading.read(words, replaces=replaces), Body.read(words)
    log = heading.located(context)
    with naming_table(log):
        if heading.may_exist and is_taken(log):
            return pl.DataFrame()
        if exists(log):
            raise DeclarationError(f"a {kind_of(log)} has that name. Drop it, or use another.")
        check_vacant(log)
        definition = body.lasting(context, heading)
        # Following its names refuses a circle.
        StoredViews(context.tables.catalog).defined(log.name, definition, None)
        try:
            store = log.store.replace if replaces else log.store.create
            store(VIEW_FILE, msgspec.json.encode(definition))
        except FileExistsError:
            if not heading.may_exist:
                raise DeclarationError(
                    "the view exists already. Use IF NOT EXISTS, OR REPLACE, or another name."
                ) from None
    return pl.DataFrame()


def drop_view(words: Words, context: Context) -> pl.DataFrame:
    may_lack, name = words.accept("IF EXISTS"), words.name()
    words.end()
    if context.views.pop(str(name).lower(), None):
        return pl.DataFrame()
    log = context.tables.located(name)
    with naming_table(log):
        if is_plain_view(log) and not context.tables.is_path(name):
            drop_plain_view(context.tables.catalog, log)
            return pl.DataFrame()
        if exists(log):
            kind = kind_of(log)
            raise SqlError(f"it is a {kind}. Use DROP {kind.upper()}.", name.at)
    if not may_lack:
        advice = suggest(str(name), [*context.views, *context.tables.views()], "views")
        raise SqlError(f'There is no view "{name}". {advice}', name.at)
    return pl.DataFrame()


def kind_of(log: Log) -> str:
    is_view = MATERIALIZED_VIEW in load_snapshot(log).metadata.properties
    return "materialized view" if is_view else "table"
