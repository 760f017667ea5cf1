"""The `metaData` action: a table's id, schema, partition columns and properties."""

import copy
import json
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import polars as pl

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.partitions import check_partitioning
from lakehouse_assets.delta.protocol.schema import (
    FIELD_ID,
    PHYSICAL_NAME,
    Column,
    merged_fields,
    nested_fields,
    new_fields,
    read_columns,
)
from lakehouse_assets.errors import DeclarationError, UnsupportedTableError
from lakehouse_assets.model.properties import COLUMN_MAPPING, COMMIT_TIMESTAMPS
from lakehouse_assets.storage import clock

MAX_COLUMN_ID = "delta.columnMapping.maxColumnId"


@dataclass(frozen=True)
class Metadata:
    table: str
    action: Json

    @classmethod
    def new(
        cls,
        table: str,
        schema: Mapping[str, Any],
        partition_by: Sequence[str],
        properties: Mapping[str, str],
    ) -> Self:
        return cls.blank(table, properties).with_schema(schema, partition_by)

    @classmethod
    def blank(cls, table: str, properties: Mapping[str, str]) -> Self:
        """The metadata of a new table, with no schema yet."""
        action = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "configuration": {COMMIT_TIMESTAMPS: "true", **properties},
            "createdTime": clock.now_ms(),
        }
        return cls(table, action)

    @property
    def id(self) -> str:
        return str(self.action["id"])

    @property
    def properties(self) -> Mapping[str, str]:
        return self.action.get("configuration") or {}

    @property
    def partition_by(self) -> tuple[str, ...]:
        return tuple(self.action.get("partitionColumns") or ())

    @cached_property
    def mapping(self) -> str:
        """The column mapping mode. The property counts only if the columns have physical names."""
        fields = self.struct["fields"] if "schemaString" in self.action else ()
        is_mapped = all(PHYSICAL_NAME in (field.get("metadata") or {}) for field in fields)
        return self.properties.get(COLUMN_MAPPING, "none").lower() if is_mapped else "none"

    @cached_property
    def struct(self) -> Json:
        if (text := self.action.get("schemaString")) is None:
            raise UnsupportedTableError(
                f"{self.table}: this version has no schema. Read a later one, or give the table "
                "its columns with the engine that made it."
            )
        return dict(json.loads(text))

    @cached_property
    def columns(self) -> dict[str, Column]:
        return read_columns(self.table, self.struct["fields"], mapped=self.mapping != "none")

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    @cached_property
    def logical_names(self) -> dict[str, str]:
        """Each column's name, by its physical name."""
        return {column.physical_name: name for name, column in self.columns.items()}

    def is_on(self, switch: str) -> bool:
        return self.properties.get(switch, "").lower() == "true"

    def with_properties(self, properties: Mapping[str, str]) -> Self:
        changed = self._with(configuration={**self.properties, **properties})
        wanted = properties.get(COLUMN_MAPPING, self.mapping).lower()
        if wanted == self.mapping:
            return changed
        if (self.mapping, wanted) != ("none", "name"):
            raise DeclarationError(
                f'{self.table}: {COLUMN_MAPPING} cannot go from "{self.mapping}" to '
                f'"{wanted}", since the files would no longer be read rightly. An '
                'existing table can only be given "name", for good.'
            )
        # The files that exist hold each column under the name that it has now.
        return changed._mapped(self.struct["fields"], lambda field: str(field["name"]))

    def without_properties(self, keys: Collection[str]) -> Self:
        return self._with(configuration={k: v for k, v in self.properties.items() if k not in keys})

    def with_schema(self, schema: Mapping[str, Any], partition_by: Sequence[str]) -> Self:
        return self.with_fields(new_fields(self.table, schema)).partitioned_by(partition_by)

    def partitioned_by(self, columns: Sequence[str]) -> Self:
        check_partitioning(self.table, self.schema, columns)
        return self._with(partitionColumns=list(columns))

    def with_description(self, description: str | None) -> Self:
        if description == self.action.get("description"):
            return self
        return self._with(description=description)

    def with_added_columns(self, schema: Mapping[str, Any]) -> Self:
        fields = merged_fields(self.table, self.struct["fields"], schema)
        return self if fields == self.struct["fields"] else self.with_fields(fields)

    def with_fields(self, fields: Sequence[Json]) -> Self:
        """Replace the schema. With column mapping, each new field gets a fresh physical name."""
        if self.mapping == "none":
            return self._with(schemaString=json.dumps({"type": "struct", "fields": list(fields)}))
        return self._mapped(fields, lambda _: f"col-{uuid.uuid4()}")

    def _mapped(self, fields: Sequence[Json], physical_name: Callable[[Json], str]) -> Self:
        struct = {"type": "struct", "fields": copy.deepcopy(list(fields))}
        last_id = int(self.properties.get(MAX_COLUMN_ID, 0))
        for field in nested_fields(struct):
            meta = field["metadata"] = field.get("metadata") or {}
            if FIELD_ID not in meta:
                last_id += 1
                meta |= {FIELD_ID: last_id, PHYSICAL_NAME: physical_name(field)}
        mapped = self._with(schemaString=json.dumps(struct))
        return mapped.with_properties({MAX_COLUMN_ID: str(last_id)})

    def _with(self, **changes: Any) -> Self:
        return type(self)(self.table, {**self.action, **changes})
