"""Columns that were renamed, dropped, added or retyped since a table's last refresh."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.reshaping import reshape
from lakehouse_assets.delta.protocol.schema import (
    Column,
    nested_fields,
    physical_name,
    read_columns,
)
from lakehouse_assets.delta.protocol.schema_enforcement import missing_parts
from lakehouse_assets.delta.protocol.widening import overlaid
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.properties import COLUMN_MAPPING
from lakehouse_assets.refresh.steps.decisions import reset_advice


@dataclass(frozen=True)
class Alteration:
    """The difference between two lists of Delta fields, matched by physical name."""

    before: Sequence[Json]
    after: Sequence[Json]

    @property
    def undone(self) -> "Alteration":
        return Alteration(self.after, self.before)

    @cached_property
    def is_none(self) -> bool:
        return self.keeps_names and not self.retypes

    @cached_property
    def keeps_names(self) -> bool:
        return _names(self.before) == _names(self.after)

    @cached_property
    def retypes(self) -> bool:
        return any(overlaid(new.dtype, old.dtype) != new.dtype for old, new in self._pairs)

    @cached_property
    def only_adds(self) -> bool:
        return _names(self.before) <= _names(self.after)

    @cached_property
    def drops(self) -> bool:
        old, new = ({path for path, _ in _names(it)} for it in (self.before, self.after))
        return not old <= new

    @cached_property
    def schema_before(self) -> pl.Schema:
        return pl.Schema({it.name: it.dtype for it in _columns(self.before).values()})

    def renamed(self, name: str) -> str:
        return next((new.name for old, new in self._pairs if old.name == name), name)

    def applied(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows with the earlier columns, under the later names. Other columns stay as they are."""
        kept = {it.name: it for it in rows if it.name not in self.schema_before}
        for old, new in self._pairs:
            if old.name in rows.columns:
                kept[new.name] = _reshaped(rows[old.name], old, new)
        return pl.DataFrame(kept)

    @cached_property
    def _pairs(self) -> list[tuple[Column, Column]]:
        old, new = _columns(self.before), _columns(self.after)
        return [(old[name], column) for name, column in new.items() if name in old]


def _columns(fields: Sequence[Json]) -> dict[str, Column]:
    return {it.physical_name: it for it in read_columns("", fields, mapped=True).values()}


def _names(fields: Sequence[Json]) -> set[tuple[tuple[str, ...], str]]:
    """The physical path and the logical name of each column and struct field."""
    return set(_walk({"fields": fields}, ()))


def _walk(kind: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(kind, dict):
        for field in kind.get("fields", ()):
            own = (*path, physical_name(field, mapped=True))
            yield own, field["name"]
            yield from _walk(field["type"], own)
        for part in ("elementType", "keyType", "valueType"):
            yield from _walk(kind.get(part), (*path, part))


def _reshaped(values: pl.Series, old: Column, new: Column) -> pl.Series:
    before, after = old.field["type"], new.field["type"]
    if not nested_fields(before) or set(_walk(before, ())) == set(_walk(after, ())):
        return values
    stored = reshape(values.to_arrow(), before, source="none", target="name")
    return pl.Series(reshape(stored, after, source="name", target="none")).cast(new.dtype)


def absent(given: Mapping[str, pl.DataType], wanted: Mapping[str, pl.DataType]) -> list[str]:
    """The columns and struct fields of `wanted` that `given` lacks."""
    return list(missing_parts(pl.Struct(given), pl.Struct(wanted)))


@dataclass(frozen=True)
class Mismatch:
    """The difference between a table's columns and those that its function now gives."""

    metadata: Metadata
    given: Mapping[str, pl.DataType]

    @cached_property
    def lost(self) -> list[str]:
        return absent(self.given, self.metadata.schema)

    @cached_property
    def gained(self) -> list[str]:
        return absent(self.metadata.schema, self.given)

    def is_rename(self, excused: Collection[str]) -> bool:
        return bool(self.gained) and not set(self.lost) <= set(excused)

    def renaming(self) -> Iterator[str]:
        for old, new in zip(self.lost, self.gained, strict=False):
            name = self._path(new, self.given)[-1]
            yield f"RENAME COLUMN {'.'.join(self._path(old, self.metadata.schema))} TO {name}"

    def dropping(self) -> Iterator[str]:
        for old in self.lost:
            yield f"DROP COLUMN {'.'.join(self._path(old, self.metadata.schema))}"

    def statements(self, clauses: Iterator[str]) -> Iterator[str]:
        start = f"ALTER TABLE {self.metadata.table}"
        if self.metadata.mapping == "none":
            yield f"{start} SET TBLPROPERTIES ('{COLUMN_MAPPING}' = 'name')"
        yield from (f"{start} {clause}" for clause in clauses)

    @staticmethod
    def _path(name: str, schema: Collection[str]) -> list[str]:
        parts = [name] if name in schema else name.split(".")
        return ["`" + part.replace("`", "``") + "`" for part in parts]


def listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def renamed_error(table: str, mismatches: Sequence[Mismatch]) -> DeclarationError:
    """The error for an apparent rename in the table, in its quarantine table, or in both."""
    first = mismatches[0]
    renames = "; ".join(it for each in mismatches for it in each.statements(each.renaming()))
    drops = "; ".join(it for each in mismatches for it in each.statements(each.dropping()))
    return DeclarationError(
        f"{table}: its function gives {listed(first.gained)} and not {listed(first.lost)}, so the "
        f"rows that {first.metadata.table} holds would be null in what is new. Give the function "
        f"the table's names, or do one of these.\n"
        f"If it is a rename: {renames}\n"
        f"If the old values are to go: {drops}\n"
        "If both are to stay, each null in some rows: ALTER TABLE ... ADD COLUMN the new one.\n"
        + reset_advice(table)
    )


def dropped_error(table: str, names: Sequence[str]) -> DeclarationError:
    return DeclarationError(
        f"{table}: {listed(names)} was dropped from it, but its function still gives that, so "
        "the rows that it holds would be null there. Take it out of the function, or accept "
        f"those nulls with ALTER TABLE ... ADD COLUMN. {reset_advice(table)}"
    )
