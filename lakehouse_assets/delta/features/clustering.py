"""Liquid clustering: reading, validating and storing a table's clustering columns."""

import json
from collections.abc import Mapping, Sequence

from lakehouse_assets.delta.features.table_features import writer_features
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.statistics import is_bounded
from lakehouse_assets.errors import DataError, DeclarationError, UnsupportedTableError

FEATURES = ("clustering", "domainMetadata")
_DOMAIN = "delta.clustering"

Keys = tuple[tuple[str, ...], ...]
"""Each clustering column, as its path of physical names."""


def stored_keys(domains: Mapping[str, str]) -> Keys:
    # The protocol's example has plain names. Spark writes paths, and reads nothing else.
    listed = json.loads(domains.get(_DOMAIN) or "{}").get("clusteringColumns") or ()
    return tuple((key,) if isinstance(key, str) else tuple(key) for key in listed)


def domain_action(keys: Keys) -> Json:
    configuration = json.dumps({"clusteringColumns": keys})
    return {"domainMetadata": {"domain": _DOMAIN, "configuration": configuration, "removed": False}}


def logical_names(metadata: Metadata, keys: Keys) -> tuple[str, ...]:
    names = metadata.logical_names
    return tuple(".".join([names.get(top, top), *inner]) for top, *inner in keys)


def keys_for(metadata: Metadata, columns: Sequence[str]) -> Keys:
    if columns and metadata.partition_by:
        raise DeclarationError(
            f"{metadata.table}: it is partitioned, and cluster_by excludes partition_by. Keep one "
            "of them; a partitioned table can be optimized with zorder_by."
        )
    check_orderable(metadata, columns, "cluster_by")
    return tuple((metadata.columns[name].physical_name,) for name in columns)


def check_orderable(metadata: Metadata, columns: Sequence[str], option: str) -> None:
    for name in columns:
        if name not in metadata.schema:
            raise DataError(
                f'{metadata.table}: {option} names "{name}", which is not among the columns '
                f"{metadata.schema.names()}."
            )
        if name in metadata.partition_by:
            raise DeclarationError(
                f'{metadata.table}: {option} names the partition column "{name}", which has one '
                "value in each file already. Leave it out."
            )
        if not is_bounded(metadata.schema[name]):
            raise DataError(
                f'{metadata.table}: {option} names "{name}", but files cannot be skipped by a '
                f"{metadata.schema[name]}. Use text, a number, a date or a timestamp."
            )


def check_table(metadata: Metadata, protocol: Json, keys: Keys) -> None:
    """Raise if the partitioning or the columns are at odds with the clustering columns."""
    table = metadata.table
    if metadata.partition_by and "clustering" in writer_features(protocol):
        raise DeclarationError(
            f"{table}: a table that has been clustered cannot be partitioned. Use cluster_by, or "
            "make a new table."
        )
    present = metadata.logical_names
    for key, name in zip(keys, logical_names(metadata, keys), strict=True):
        if len(key) > 1:
            raise UnsupportedTableError(
                f'{table}: it is clustered by the nested field "{name}", for which we write no '
                "statistics. Cluster it by whole columns, or write with the engine that made it."
            )
        if key[0] not in present:
            raise DataError(
                f"{table}: this would remove a column that the table is clustered by. Change the "
                "clustering columns first."
            )
