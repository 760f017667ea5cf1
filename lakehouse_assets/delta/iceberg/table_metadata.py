"""Building the Iceberg metadata file of one Delta version. It stands alone, with one snapshot."""

import json
import secrets

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.iceberg import folder
from lakehouse_assets.delta.iceberg.schema import shape_of
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.storage import clock

_PROPERTIES = {
    folder.FORMAT_KEY: folder.FORMAT,
    # The files are Delta's, so no Iceberg engine may clean them up.
    "gc.enabled": "false",
    # Bounds can be wider than the values. Otherwise Spark answers min and max from them.
    "write.metadata.metrics.default": "counts",
}


def stage_document(snapshot: Snapshot, earlier: Json | None) -> Json:
    """Write the manifests, and return the table metadata that names them."""
    from lakehouse_assets.delta.iceberg.manifests import write_manifests

    log, shape = snapshot.log, shape_of(snapshot.metadata, earlier)
    snapshot_id, now = secrets.randbits(52) + 1, clock.now_ms()
    # A vacuum that runs meanwhile may delete the manifests of any version before the last.
    follows = earlier and earlier["last-sequence-number"] == snapshot.version
    earlier_list = folder.avro_names(earlier)[0] if earlier and follows else None
    names = write_manifests(snapshot, shape, snapshot_id, earlier_list)
    summary = {
        "operation": "overwrite",
        "delta-version": snapshot.version,
        "total-records": sum(stored_rows(log, file) for file in snapshot.files),
        "total-data-files": len(snapshot.files),
        "total-files-size": sum(file.size for file in snapshot.files),
        "total-delete-files": 0,
        "total-position-deletes": 0,
        "total-equality-deletes": 0,
    }
    return {
        "format-version": 2,
        "table-uuid": snapshot.metadata.id,
        "location": folder.location(log),
        "last-sequence-number": snapshot.version + 1,
        "last-updated-ms": now,
        "last-column-id": shape.last_column_id,
        "current-schema-id": shape.schema["schema-id"],
        "schemas": [shape.schema],
        "last-partition-id": shape.last_partition_id,
        "default-spec-id": shape.spec["spec-id"],
        "partition-specs": [shape.spec],
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {
            **_PROPERTIES,
            "schema.name-mapping.default": json.dumps(shape.name_mapping),
            folder.FILES_KEY: " ".join(names),
            folder.CONTENT_KEY: folder.content_digest(snapshot),
        },
        "current-snapshot-id": snapshot_id,
        "refs": {"main": {"snapshot-id": snapshot_id, "type": "branch"}},
        "snapshots": [
            {
                "snapshot-id": snapshot_id,
                "sequence-number": snapshot.version + 1,
                "timestamp-ms": now,
                "schema-id": shape.schema["schema-id"],
                "manifest-list": log.store.url(f"{folder.FOLDER}/{names[0]}"),
                "summary": {key: str(value) for key, value in summary.items()},
            }
        ],
        "snapshot-log": [{"snapshot-id": snapshot_id, "timestamp-ms": now}],
    }
