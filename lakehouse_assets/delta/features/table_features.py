"""Table features: which tables we can read and write, and the protocol that a table needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import mentions_type, nested_fields
from lakehouse_assets.errors import UnsupportedTableError
from lakehouse_assets.model import properties


@dataclass(frozen=True, kw_only=True)
class Feature:
    """What a table feature asks of readers and writers, and what makes a table need it."""

    for_readers: bool = False
    """Readers must know it too. Otherwise it binds only writers."""
    implied_from: int | None = None
    """The legacy writer version from which a table has it without listing it."""
    switch: str | None = None
    """The table property that turns it on."""
    needed_by: Callable[[Metadata], bool] | None = None
    """For a feature with no switch: whether a table's schema or properties need it."""
    unwritable_key: str | None = None
    """We cannot write a table in which a column's metadata has this key."""

    def is_needed(self, metadata: Metadata) -> bool:
        if self.switch:
            return metadata.is_on(self.switch)
        return bool(self.needed_by and self.needed_by(metadata))


def _has_check_constraint(metadata: Metadata) -> bool:
    return any(key.startswith(properties.CONSTRAINT_PREFIX) for key in metadata.properties)


def _has_not_null(metadata: Metadata) -> bool:
    return any(not field.get("nullable", True) for field in nested_fields(metadata.struct))


FEATURES = {
    "allowColumnDefaults": Feature(unwritable_key="CURRENT_DEFAULT"),
    "appendOnly": Feature(implied_from=2, switch=properties.APPEND_ONLY),
    "changeDataFeed": Feature(implied_from=4, switch=properties.CHANGE_FEED),
    "checkConstraints": Feature(implied_from=3, needed_by=_has_check_constraint),
    "clustering": Feature(),
    "columnMapping": Feature(
        for_readers=True, implied_from=5, needed_by=lambda it: it.mapping != "none"
    ),
    "deletionVectors": Feature(for_readers=True, switch=properties.DELETION_VECTORS),
    "domainMetadata": Feature(),
    "generatedColumns": Feature(implied_from=4, unwritable_key="delta.generationExpression"),
    "identityColumns": Feature(implied_from=6, unwritable_key="delta.identity.start"),
    "inCommitTimestamp": Feature(switch=properties.COMMIT_TIMESTAMPS),
    "invariants": Feature(implied_from=2, needed_by=_has_not_null),
    "timestampNtz": Feature(
        for_readers=True, needed_by=lambda it: mentions_type(it.struct, "timestamp_ntz")
    ),
    "typeWidening": Feature(for_readers=True),
    "typeWidening-preview": Feature(for_readers=True),
    "v2Checkpoint": Feature(for_readers=True),
    "vacuumProtocolCheck": Feature(for_readers=True),
    # A column of this type is refused when the schema is read.
    "variantShredding": Feature(for_readers=True),
    "variantShredding-preview": Feature(for_readers=True),
    "variantType": Feature(for_readers=True),
    "variantType-preview": Feature(for_readers=True),
}
"""Every feature that we support. A table that needs another is refused."""
_READER_FEATURES = {name for name, feature in FEATURES.items() if feature.for_readers}


def check_readable(table: str, protocol: Json) -> None:
    version = protocol["minReaderVersion"]
    unknown = sorted(set(protocol.get("readerFeatures") or ()) - _READER_FEATURES)
    if version > 3 or unknown:
        needs = f"the feature {', '.join(unknown)}" if unknown else f"reader version {version}"
        raise UnsupportedTableError(
            f"{table}: reading it needs {needs}, which is not supported. "
            "Use an engine that has it, such as Spark."
        )


def check_writable(protocol: Json, metadata: Metadata) -> None:
    unknown = writer_features(protocol) - set(FEATURES)
    for field in nested_fields(metadata.struct):
        meta = field.get("metadata") or {}
        unknown |= {name for name, feature in FEATURES.items() if feature.unwritable_key in meta}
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
    return {name for name, it in FEATURES.items() if it.implied_from and version >= it.implied_from}


def reader_features(protocol: Json) -> set[str]:
    return writer_features(protocol) & _READER_FEATURES


def is_enabled(feature: str, protocol: Json, metadata: Metadata) -> bool:
    """Whether the table turns a feature on and its protocol grants it."""
    return FEATURES[feature].is_needed(metadata) and feature in writer_features(protocol)


def protocol_for(metadata: Metadata, current: Json | None, also: Iterable[str] = ()) -> Json:
    """The current protocol if it is enough for `metadata`, else the least upgrade of it."""
    had = writer_features(current) if current else set()
    features = had | set(also) | {name for name, it in FEATURES.items() if it.is_needed(metadata)}
    if current and features == had:
        return current
    for_readers = sorted(features & _READER_FEATURES)
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": sorted(features)}
    if for_readers or (current and current["minReaderVersion"] == 3):
        return protocol | {"minReaderVersion": 3, "readerFeatures": for_readers}
    return protocol
