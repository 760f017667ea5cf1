"""The actions of a Delta log: data files and commits, as immutable values."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import msgspec

Json = dict[str, Any]
OUR_DATA_FILE = re.compile(r"(.*/)?part-\d{5}-[0-9a-f-]{36}\.\w+\.parquet")
"""Matches the path of a data file that we wrote."""

_FILE_FIELDS = (
    "path",
    "partitionValues",
    "size",
    "stats",
    "tags",
    "deletionVector",
    "baseRowId",
    "defaultRowCommitVersion",
)
_MERGED_ROWS = ("numTargetRowsInserted", "numTargetRowsUpdated", "numTargetRowsDeleted")
_DECODE, _DECODE_EXACTLY = msgspec.json.decode, msgspec.json.Decoder(float_hook=Decimal).decode


def parse_json(text: str | bytes, *, exactly: bool = False) -> Any:
    """As `json.loads`, but several times quicker. With `exactly`, a fraction is a `Decimal`."""
    try:
        return _DECODE_EXACTLY(text) if exactly else _DECODE(text)
    except (msgspec.DecodeError, UnicodeError):  # It refuses NaN, and half a surrogate pair.
        return json.loads(text, parse_float=Decimal if exactly else None)


@dataclass(frozen=True, eq=False)
class DataFile:
    """An `add`, `remove` or `cdc` action, kept whole so that it can be committed again."""

    action: Mapping[str, Any]

    @cached_property
    def path(self) -> str:
        return unquote(self.action["path"])

    @property
    def size(self) -> int:
        return int(self.action.get("size") or 0)

    @property
    def partition_values(self) -> Mapping[str, str | None]:
        return self.action.get("partitionValues") or {}

    @property
    def vector(self) -> Json | None:
        return self.action.get("deletionVector")

    @property
    def changes_data(self) -> bool:
        return bool(self.action.get("dataChange", True))

    @cached_property
    def identity(self) -> tuple[str, str]:
        """A logical file is a path together with its deletion vector."""
        if (vector := self.vector) is None:
            return self.path, ""
        offset = vector.get("offset") or 0
        return self.path, f"{vector['storageType']}{vector['pathOrInlineDv']}@{offset}"

    @cached_property
    def statistics(self) -> Json:
        try:
            return dict(parse_json(self.action.get("stats") or "{}", exactly=True))
        except (ValueError, TypeError):
            return {}

    @property
    def stored_rows(self) -> int | None:
        return self.statistics.get("numRecords")

    @property
    def dead_rows(self) -> int:
        return int(self.vector["cardinality"]) if self.vector else 0

    @property
    def tags(self) -> Mapping[str, str]:
        return self.action.get("tags") or {}

    def added(self, *, changes_data: bool = True) -> Json:
        kept = self._fields(*_FILE_FIELDS, "modificationTime", "clusteringProvider")
        return {"add": {"partitionValues": {}, **kept, "dataChange": changes_data}}

    def removed(self, timestamp: int, *, changes_data: bool = True) -> Json:
        extras = {
            "deletionTimestamp": timestamp,
            "dataChange": changes_data,
            "extendedFileMetadata": True,
        }
        return {"remove": {"partitionValues": {}, **self._fields(*_FILE_FIELDS), **extras}}

    def _fields(self, *names: str) -> Json:
        return {name: self.action[name] for name in names if self.action.get(name) is not None}


@dataclass(frozen=True)
class Commit:
    version: int
    actions: Sequence[Json]

    def of_kind(self, kind: str) -> list[Json]:
        return list(self._by_kind.get(kind, ()))

    def files(self, kind: str) -> list[DataFile]:
        return list(self._files[kind])

    @cached_property
    def _by_kind(self) -> dict[str, list[Json]]:
        found: dict[str, list[Json]] = {}
        for action in self.actions:
            for kind, content in action.items():
                if content is not None:
                    found.setdefault(kind, []).append(content)
        return found

    @cached_property
    def _files(self) -> dict[str, list[DataFile]]:
        return {kind: [*map(DataFile, self.of_kind(kind))] for kind in ("add", "remove", "cdc")}

    @cached_property
    def info(self) -> Json:
        return next(iter(self.of_kind("commitInfo")), {})

    @property
    def operation(self) -> str:
        return str(self.info.get("operation") or "unnamed operation")

    @property
    def parameters(self) -> Json:
        return self.info.get("operationParameters") or {}

    @cached_property
    def changes_data(self) -> bool:
        # Spark's MERGE may copy files although no row changes. Its own feed goes by these counts.
        metrics = self.info.get("operationMetrics")
        counts = [metrics.get(name) for name in _MERGED_ROWS] if isinstance(metrics, dict) else []
        if self.operation == "MERGE" and counts == ["0", "0", "0"]:
            return False
        return any(file.changes_data for file in self.files("add") + self.files("remove"))

    @property
    def is_compaction(self) -> bool:
        """Whether it only moves rows into other files, with no change of data or metadata."""
        redefines = any(self.of_kind(kind) for kind in ("metaData", "protocol", "domainMetadata"))
        return bool(self.of_kind("remove")) and not (redefines or self.changes_data)

    def __str__(self) -> str:
        return f"version {self.version} ({self.operation})"
