"""Looking at a table as an Iceberg reader does."""

from pathlib import Path

import polars as pl
from pyiceberg.table import StaticTable

from tests.tables import bag, by_delta_rs

ON = {"lakehouse.iceberg": "true"}


def folder(table):
    return Path(table.uri, "_iceberg", "metadata")


def opened(table, version=None):
    if version is None:
        return StaticTable.from_metadata(f"{table.uri}/_iceberg")
    return StaticTable.from_metadata(str(folder(table) / f"v{version}.metadata.json"))


def by_iceberg(table, where="true", version=None):
    return pl.DataFrame(opened(table, version).scan(row_filter=where).to_arrow())


def hint(table):
    return int((folder(table) / "version-hint.text").read_text())


def published(table):
    return sorted(int(path.name[1:].split(".")[0]) for path in folder(table).glob("v*.json"))


def assert_same(table):
    found, expected = by_iceberg(table), by_delta_rs(table)
    assert hint(table) == table.version
    assert found.columns == expected.columns
    assert bag(found) == bag(expected)


def named_files(table):
    """Every file that any metadata file leads to. Raises if a manifest is missing."""
    named = set()
    for version in published(table):
        iceberg = opened(table, version)
        for snapshot in iceberg.snapshots():
            named.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(iceberg.io):
                entries = manifest.fetch_manifest_entry(iceberg.io, discard_deleted=False)
                named |= {manifest.manifest_path, *(it.data_file.file_path for it in entries)}
    return set(map(Path, named))


def assert_nothing_dangles(table):
    assert [path for path in named_files(table) if not path.exists()] == []
    if (folder(table) / "version-hint.text").exists():
        assert hint(table) in published(table)
