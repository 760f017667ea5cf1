"""A table's identity, columns, partitioning and properties."""

import copy
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import polars as pl

from lakehouse_assets.delta import clock
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.partitions import check_partitioning
from lakehouse_assets.delta.schema import (
    FIELD_ID,
    PHYSICAL_NAME,
    Column,
    merged_fields,
    nested_fields,
    new_fields,
    read_columns,
)
from lakehouse_assets.model.properties import COLUMN_MAPPING, COMMIT_TIMESTAMPS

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
        action = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "configuration": {COMMIT_TIMESTAMPS: "true", **properties},
            "createdTime": clock.now_ms(),
        }
        return cls(table, action).with_schema(schema, partition_by)

    @property
    def id(self) -> str:
        return str(self.action["id"])

    @property
    def properties(self) -> Mapping[str, str]:
        return self.action.get("configuration") or {}

    @property
    def partition_by(self) -> tuple[str, ...]:
        return tuple(self.action.get("partitionColumns") or ())

    @property
    def mapping(self) -> str:
        return self.properties.get(COLUMN_MAPPING, "none").lower()

    @cached_property
    def struct(self) -> Json:
        return dict(json.loads(self.action["schemaString"]))

    @cached_property
    def columns(self) -> dict[str, Column]:
        return read_columns(self.table, self.struct["fields"], mapped=self.mapping != "none")

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    def is_on(self, switch: str) -> bool:
        return self.properties.get(switch, "").lower() == "true"

    def with_properties(self, properties: Mapping[str, str]) -> Self:
        return self._with(configuration={**self.properties, **properties})

    def with_schema(self, schema: Mapping[str, Any], partition_by: Sequence[str]) -> Self:
        changed = self._with_fields(new_fields(self.table, schema))
        check_partitioning(self.table, changed.schema, partition_by)
        return changed._with(partitionColumns=list(partition_by))

    def with_added_columns(self, schema: Mapping[str, Any]) -> Self:
        fields = merged_fields(self.table, self.struct["fields"], schema)
        return self if fields == self.struct["fields"] else self._with_fields(fields)

    def _with_fields(self, fields: Sequence[Json]) -> Self:
        struct = {"type": "struct", "fields": copy.deepcopy(list(fields))}
        if self.mapping == "none":
            return self._with(schemaString=json.dumps(struct))
        last_id = int(self.properties.get(MAX_COLUMN_ID, 0))
        for field in nested_fields(struct):
            if FIELD_ID not in field["metadata"]:
                last_id += 1
                field["metadata"] |= {FIELD_ID: last_id, PHYSICAL_NAME: f"col-{uuid.uuid4()}"}
        mapped = self._with(schemaString=json.dumps(struct))
        return mapped.with_properties({MAX_COLUMN_ID: str(last_id)})

    def _with(self, **changes: Any) -> Self:
        return type(self)(self.table, {**self.action, **changes})
