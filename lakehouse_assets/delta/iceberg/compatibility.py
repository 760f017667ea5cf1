"""Refusing the tables and files that Iceberg readers would misread."""

from collections import Counter
from collections.abc import Iterable
from importlib.util import find_spec

from lakehouse_assets.delta.footers import read_footer
from lakehouse_assets.delta.iceberg.schema import full_names, shape_of
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import OUR_DATA_FILE, DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import TYPE_CHANGES, mentions_type, nested_fields
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.properties import DELETION_VECTORS, ICEBERG


class UnfitError(DeclarationError):
    """Iceberg readers would get other rows than Delta's."""


def check_table(metadata: Metadata) -> None:
    if not metadata.is_on(ICEBERG):
        return
    if find_spec("pyiceberg") is None:
        raise DeclarationError(
            f"{metadata.table}: Iceberg metadata needs pyiceberg. "
            f"Run pip install 'lakehouse-assets[iceberg]', or set {ICEBERG} to false."
        )
    if metadata.is_on(DELETION_VECTORS):
        raise UnfitError(
            f"{metadata.table}: {ICEBERG} excludes deletion vectors, since Iceberg readers would "
            f"see the deleted rows. Set it or {DELETION_VECTORS} to false."
        )
    meta = (field.get("metadata") or {} for field in nested_fields(metadata.struct))
    obstacles = {
        "column mapping": metadata.mapping != "none",
        "a column of the type void": mentions_type(metadata.struct, "void"),
        "a column whose type was widened": any(TYPE_CHANGES in each for each in meta),
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise UnfitError(
            f"{metadata.table}: {ICEBERG} excludes {obstacle}, which Iceberg readers would "
            "misread. Set it to false, or copy the rows into a new table."
        )
    for name, count in Counter(full_names(shape_of(metadata, None).schema)).items():
        if count > 1:
            raise UnfitError(
                f'{metadata.table}: Iceberg would call two fields "{name}". Rename the one with '
                f"a dot in its name, or set {ICEBERG} to false."
            )


def check_files(snapshot: Snapshot, files: Iterable[DataFile]) -> None:
    """Refuse files with field ids or with names in another case: readers map by exact name."""
    names = set(snapshot.metadata.schema)
    folded = {name.lower() for name in names}
    for file in files:
        if OUR_DATA_FILE.fullmatch(file.path):
            continue
        for field in read_footer(snapshot.log, file).arrow:
            is_numbered = b"PARQUET:field_id" in (field.metadata or {})
            if is_numbered or (field.name not in names and field.name.lower() in folded):
                raise UnfitError(
                    f'{snapshot.name}: {file.path} has the column "{field.name}" with a field id '
                    "or in another case, which Iceberg readers would misread. Overwrite the "
                    "table with a scan of itself."
                )
