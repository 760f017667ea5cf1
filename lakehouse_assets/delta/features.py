"""The protocol: which tables we may read or write, and what a table's settings need."""

from collections.abc import Iterable

from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.schema import mentions_type, nested_fields
from lakehouse_assets.errors import UnsupportedTableError
from lakehouse_assets.model import properties

_READABLE = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # A column of this type is refused when the schema is read.
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
}
_WRITABLE = _READABLE | {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "clustering",
    "domainMetadata",
    "inCommitTimestamp",
    "invariants",
}
# Old protocol versions imply these, but they bind a writer only where a column uses them.
_COLUMN_FEATURES = {
    "generatedColumns": "delta.generationExpression",
    "identityColumns": "delta.identity.start",
    "allowColumnDefaults": "CURRENT_DEFAULT",
}
_IMPLIED_FROM_WRITER_VERSION = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}


def check_readable(table: str, protocol: Json) -> None:
    version = protocol["minReaderVersion"]
    unknown = sorted(set(protocol.get("readerFeatures") or ()) - _READABLE)
    if version > 3 or unknown:
        needs = f"the feature {', '.join(unknown)}" if unknown else f"reader version {version}"
        raise UnsupportedTableError(
            f"{table}: reading it needs {needs}, which is not supported. "
            "Use an engine that has it, such as Spark."
        )


def check_writable(protocol: Json, metadata: Metadata) -> None:
    unknown = writer_features(protocol) - _WRITABLE - set(_COLUMN_FEATURES)
    for field in nested_fields(metadata.struct):
        marks = field.get("metadata") or {}
        unknown |= {feature for feature, mark in _COLUMN_FEATURES.items() if mark in marks}
    version = protocol["minWriterVersion"]
    if version > 7 or unknown:
        needs = f"the feature {', '.join(sorted(unknown))}" if unknown else f"version {version}"
        raise UnsupportedTableError(
            f"{metadata.table}: writing to it needs {needs}, which is not supported. "
            "It can still be read; write to it with the engine that made it."
        )
    for field in metadata.struct["fields"]:
        if field["type"] != "void" and mentions_type(field["type"], "void"):
            raise UnsupportedTableError(
                f'{metadata.table}: column "{field["name"]}" has the type void inside it, which '
                "no data file may hold. Give it another type with the engine that made the table."
            )


def writer_features(protocol: Json) -> set[str]:
    version = protocol["minWriterVersion"]
    if version >= 7:
        return set(protocol.get("writerFeatures") or ())
    return {name for name, since in _IMPLIED_FROM_WRITER_VERSION.items() if version >= since}


def reader_features(protocol: Json) -> set[str]:
    return writer_features(protocol) & _READABLE


def protocol_for(metadata: Metadata, current: Json | None, also: Iterable[str] = ()) -> Json:
    """The current protocol if it is enough for `metadata`, else the least upgrade of it."""
    fields = nested_fields(metadata.struct)
    wanted = {
        "appendOnly": metadata.is_on(properties.APPEND_ONLY),
        "changeDataFeed": metadata.is_on(properties.CHANGE_FEED),
        "columnMapping": metadata.mapping != "none",
        "deletionVectors": metadata.is_on(properties.DELETION_VECTORS),
        "inCommitTimestamp": metadata.is_on(properties.COMMIT_TIMESTAMPS),
        "timestampNtz": mentions_type(metadata.struct, "timestamp_ntz"),
        "invariants": any(not field.get("nullable", True) for field in fields),
        "checkConstraints": any(
            key.startswith(properties.CONSTRAINT_PREFIX) for key in metadata.properties
        ),
    }
    had = writer_features(current) if current else set()
    features = had | set(also) | {name for name, needed in wanted.items() if needed}
    if current and features == had:
        return current
    for_readers = sorted(features & _READABLE)
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": sorted(features)}
    if for_readers or (current and current["minReaderVersion"] == 3):
        return protocol | {"minReaderVersion": 3, "readerFeatures": for_readers}
    return protocol
