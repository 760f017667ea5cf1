"""The files in a table's Iceberg folder.

Each is named for the Delta version that it was written for, and only the hint ever changes.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, files_digest
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import UnsupportedTableError

# Other engines' vacuums empty any folder whose name has no underscore in front.
ROOT = "_iceberg"
FOLDER = f"{ROOT}/metadata"
HINT = "version-hint.text"
FORMAT = "1"
FORMAT_KEY = "lakehouse.format"
FILES_KEY = "lakehouse.files"
"""The snapshot's Avro files, manifest list first, so that a vacuum need not read any."""
CONTENT_KEY = "lakehouse.content"

_DOCUMENT = re.compile(r"v(\d+)\.metadata\.json")
_AVRO = re.compile(r"(\d+)-[\w-]+\.avro")


def document_name(version: int) -> str:
    return f"v{version}.metadata.json"


def location(log: Log) -> str:
    return log.store.url(ROOT)


def content_digest(snapshot: Snapshot) -> str:
    """A digest that tells apart two versions with one number, as after restoring a backup."""
    metadata = snapshot.metadata
    content = [metadata.id, metadata.struct, metadata.partition_by, files_digest(snapshot.files)]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def avro_names(document: Json) -> list[str]:
    return str(document["properties"][FILES_KEY]).split()


@dataclass(frozen=True)
class Folder:
    """One listing of a table's Iceberg metadata folder."""

    log: Log
    names: frozenset[str]

    @classmethod
    def of(cls, log: Log) -> "Folder":
        return cls(log, frozenset(log.store.names(FOLDER)))

    @property
    def versions(self) -> list[int]:
        return sorted(int(match[1]) for match in map(_DOCUMENT.fullmatch, self.names) if match)

    @property
    def newest(self) -> int:
        """The latest published version, or -1."""
        return max(self.versions, default=-1)

    def avro_until(self, version: float) -> list[str]:
        matches = map(_AVRO.fullmatch, sorted(self.names))
        return [match[0] for match in matches if match and int(match[1]) <= version]

    def everything(self) -> list[str]:
        """All files, each before those that it names, so that deleting them can stop anywhere."""
        documents = map(document_name, self.versions)
        return [*({HINT} & self.names), *documents, *self.avro_until(float("inf"))]

    def hint(self) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.log.store.read(f"{FOLDER}/{HINT}")
        return None

    def document(self, version: int, table: Snapshot) -> Json | None:
        """A version's metadata. None if it is damaged, or is another table's or location's."""
        content = self.log.store.read(f"{FOLDER}/{document_name(version)}")
        try:
            document = dict(json.loads(content))
            found = document["properties"][FORMAT_KEY]
            owner = document["table-uuid"], document["location"]
        except (ValueError, TypeError, KeyError):
            return None
        if found != FORMAT:
            raise UnsupportedTableError(
                f"{self.log.name}: its Iceberg metadata has format {found}, and this release knows "
                f"format {FORMAT}. Upgrade lakehouse-assets."
            )
        return document if owner == (table.metadata.id, location(self.log)) else None

    def delete(self, names: Iterable[str]) -> None:
        """The hint and the documents go before the manifests, so that none names a missing one."""
        for _, alike in groupby(names, lambda name: name.rpartition(".")[2]):
            self.log.store.delete_all([f"{FOLDER}/{name}" for name in alike])
