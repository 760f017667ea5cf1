"""Parses the columns, constraints and properties that CREATE and ALTER share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from lakehouse_assets.delta.features.table_features import (
    protocol_for,
    reader_features,
    writer_features,
)
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import BOUNDED_TEXT, new_fields
from lakehouse_assets.delta.state.files import STATE_APP
from lakehouse_assets.delta.state.views import check_not_materialized
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.expressions.analyzer.calls import is_aggregated, reads_the_clock
from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.functions.scalar import is_random
from lakehouse_assets.expressions.parser.dialect import tokens_of
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.model.properties import CONSTRAINT_PREFIX, check_properties
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.queries import StatementCompiler

_PROTOCOL = {f"delta.{key}".lower(): key for key in ("minReaderVersion", "minWriterVersion")}


@dataclass
class TableOptions:
    """The clauses that follow the columns of a table or a materialized view, in any order."""

    partition_by: list[Name] = field(default_factory=list)
    cluster_by: list[Name] = field(default_factory=list)
    comment: str | None = None
    properties: dict[str, str] = field(default_factory=dict)

    def read(
        self,
        words: Words,
        partition_column: Callable[[], Name],
        others: Mapping[str, Callable[[], None]] | None = None,
    ) -> None:
        """`others` read what follows the first words of further clauses."""
        left = ["USING", "PARTITIONED BY", "CLUSTER BY", "COMMENT", "TBLPROPERTIES"]
        left += others or ()
        while words.sees(*left):
            left.remove(option := words.expect(*left))
            if option == "USING" and not words.accept("DELTA"):
                raise unsupported("A format other than DELTA", words.at)
            if option == "PARTITIONED BY":
                self.partition_by = words.enclosed(partition_column)
            elif option == "CLUSTER BY":
                words.refuse("AUTO", advice="Name the columns.")
                self.cluster_by = words.enclosed(words.name)
            elif option == "COMMENT":
                self.comment = words.text()
            elif option == "TBLPROPERTIES":
                self.properties = read_properties(words)
            elif others and option in others:
                others[option]()


@dataclass(frozen=True)
class ColumnDefinition:
    name: Name
    dtype: types.Type
    is_nullable: bool
    metadata: Json

    def field(self, table: str) -> Json:
        (field,) = new_fields(table, {self.name.parts[-1]: self.dtype})
        return field | {"nullable": self.is_nullable, "metadata": field["metadata"] | self.metadata}


@dataclass(frozen=True)
class Check:
    name: str
    condition: exp.Expr
    text: str

    def property_for(self, context: Context, metadata: Metadata) -> dict[str, str]:
        node, key = self.condition, CONSTRAINT_PREFIX + self.name
        varies = is_random(node) or reads_the_clock(node) or is_aggregated(node)
        if varies or node.find(exp.Query, exp.Placeholder):
            raise SqlError("A constraint depends on the row's own values, and nothing else.", node)
        if any(each.lower() == key for each in metadata.properties):
            raise SqlError(f'There is a constraint "{self.name}" already. Drop it first.')
        compiler = StatementCompiler(context)
        compiler.condition(node, Scope([compiler.new_field(*it) for it in metadata.schema.items()]))
        return {key: self.text}


def read_column(words: Words, name: Name | None = None) -> ColumnDefinition:
    name, written = name or words.name(), words.data_type()
    metadata: Json = {}
    length = "".join(each.name for each in written.expressions[:1] if not written.expressions[1:])
    if written.this == exp.DataType.Type.VARCHAR and length.isdigit():
        dtype, metadata[BOUNDED_TEXT] = pl.String(), f"varchar({int(length)})"
    else:
        dtype = types.parsed_type(written)
    is_nullable = True
    while words.sees("NOT NULL", "COMMENT"):
        if words.expect("NOT NULL", "COMMENT") == "COMMENT":
            metadata["comment"] = words.text()
        else:
            is_nullable = False
    words.refuse("GENERATED", "DEFAULT", "PRIMARY KEY", "REFERENCES", "UNIQUE", "COLLATE", "MASK")
    words.refuse("CHECK", "CONSTRAINT", advice="Use ALTER TABLE ... ADD CONSTRAINT.")
    return ColumnDefinition(name, dtype, is_nullable, metadata)


def read_check(words: Words) -> Check:
    name = words.identifier().lower()
    words.refuse("PRIMARY KEY", "FOREIGN KEY", "UNIQUE", advice="Only CHECK constraints are.")
    words.expect("CHECK")
    words.expect("(")
    start, condition = words.at, words.value()
    text = words.since(start)
    words.expect(")")
    # In a stored constraint, other engines read "x" as a column, and 'a''b' in two ways.
    for token in reversed(tokens_of(text)):
        if token.token_type == TokenType.STRING:
            quoted = exp.Literal.string(token.text).sql("databricks")
            text = text[: token.start] + quoted + text[token.end + 1 :]
    return Check(name, condition, text)


def read_key(words: Words) -> str:
    return words.text() if words.sees_text() else str(words.name())


def read_properties(words: Words) -> dict[str, str]:
    def pair() -> tuple[str, str]:
        key = read_key(words)
        words.accept("=")
        if words.sees(",", ")", ":"):
            raise words.expected("the property's value, written out")
        return key, words.text() if words.sees_text() else "-" * words.accept("-") + words.token()

    at, pairs = words.at, words.enclosed(pair)
    if len({key.lower() for key, _ in pairs}) < len(pairs):
        raise SqlError("A property is given twice.", at)
    return dict(pairs)


def stored_properties(table: str, given: dict[str, str]) -> dict[str, str]:
    return check_properties(table, {k: v for k, v in given.items() if k.lower() not in _PROTOCOL})


def check_protocol(given: dict[str, str], metadata: Metadata, current: Json | None) -> None:
    """Accept minReaderVersion and minWriterVersion only if the table's features reach them."""
    protocol = protocol_for(metadata, current)
    for key, value in given.items():
        known = _PROTOCOL.get(key.lower())
        if known and not (value.isdigit() and int(value) <= protocol[known]):
            raise SqlError(
                f"{key} would be {protocol[known]}, not {value}: the protocol follows the table's "
                "features. Turn on the feature that you want, and leave this out."
            )


def note_upgrade(context: Context, table: str, before: Json, after: Json) -> str | None:
    if not (added := writer_features(after) - writer_features(before)):
        return None
    who = "Readers and writers" if added & reader_features(after) else "Writers"
    context.notes.append(
        f"{table}: the protocol was upgraded for {', '.join(sorted(added))}. This is one-way. "
        f"{who} that lack the feature can no longer use the table."
    )
    return context.notes[-1]


def check_not_a_dataset(snapshot: Snapshot, what: str) -> None:
    """Refuse to change a table that a pipeline maintains, whose state would no longer match."""
    check_not_materialized(snapshot, what)
    if STATE_APP in snapshot.transactions:
        raise DeclarationError(
            f"{snapshot.name}: a pipeline keeps this table, so {what} is up to its declaration. "
            f'Change that, and refresh with reset=["{snapshot.name}"] if it has write=. A bronze '
            "table keeps its columns: rename or drop them in the function that reads it."
        )
