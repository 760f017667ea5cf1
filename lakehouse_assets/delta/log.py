"""The files in a table's `_delta_log` folder."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow.parquet as pq

from lakehouse_assets.delta.actions import Commit, DataFile, Json
from lakehouse_assets.delta.store import Store
from lakehouse_assets.errors import StorageError

FOLDER = "_delta_log"
SIDECARS = f"{FOLDER}/_sidecars"
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[\w-]{36})?\.(parquet|json)")
_SNAPSHOT_ACTIONS = ("add", "metaData", "protocol", "txn", "domainMetadata")


@dataclass(frozen=True)
class Listing:
    commits: frozenset[int]
    checkpoints: Mapping[int, Sequence[str]]

    @property
    def latest(self) -> int:
        """-1 where there is no table."""
        return max(max(self.commits, default=-1), max(self.checkpoints, default=-1))

    @property
    def oldest_commit(self) -> int:
        """Where the unbroken run of commit files up to the latest starts."""
        version = self.latest
        while version in self.commits:
            version -= 1
        return version + 1

    @property
    def oldest_snapshot(self) -> int:
        """The oldest version that can be put together."""
        oldest = self.oldest_commit
        if oldest == 0:
            return 0
        return min((at for at in self.checkpoints if at >= oldest - 1), default=self.latest)


@dataclass(frozen=True)
class Log:
    name: str
    """The table, as messages name it."""
    store: Store

    def listing(self) -> Listing:
        commits = set()
        pieces: dict[tuple[int, int, str], list[str]] = defaultdict(list)
        for name in self.store.names(FOLDER):
            if len(name) == 25 and name.endswith(".json") and name[:20].isdigit():
                commits.add(int(name[:20]))
            elif match := _CHECKPOINT.fullmatch(name):
                pieces[int(match[1]), int(match[2] or 1), "" if match[2] else name].append(name)
        whole = {at: names for (at, count, _), names in pieces.items() if len(names) == count}
        return Listing(frozenset(commits), whole)

    def commit(self, version: int) -> Commit:
        """Raises `FileNotFoundError` if the commit has expired."""
        return Commit(version, self._read_json(commit_path(version)))

    def commit_time_ms(self, commit: Commit) -> int:
        stamp = commit.info.get("inCommitTimestamp")
        return int(stamp) if stamp else self.store.modified_ms(commit_path(commit.version))

    def checkpoint(
        self, names: Sequence[str], kinds: Sequence[str] = _SNAPSHOT_ACTIONS
    ) -> Iterator[Json]:
        for name in names:
            for action in self._read_actions(f"{FOLDER}/{name}", [*kinds, "sidecar"]):
                if sidecar := action.get("sidecar"):
                    yield from self._read_parquet(_sidecar_path(sidecar), kinds)
                else:
                    yield action

    def sidecars(self, name: str) -> list[str]:
        actions = self._read_actions(f"{FOLDER}/{name}", ["sidecar"])
        return [_sidecar_path(action["sidecar"]) for action in actions]

    def _read_actions(self, path: str, kinds: Sequence[str]) -> list[Json]:
        if path.endswith(".json"):
            return [each for each in self._read_json(path) if any(map(each.get, kinds))]
        return self._read_parquet(path, kinds)

    def _read_json(self, path: str) -> list[Json]:
        lines = self.store.read(path).split(b"\n")
        try:
            actions = [dict(json.loads(line)) for line in lines if line.strip()]
        except (ValueError, TypeError):
            actions = []
        if not actions:
            raise StorageError(
                f"{self.name}: {path} is empty or is not valid JSON. A writer that does not sync "
                "to disk can leave this after a power cut. Restore the file from a backup or, if "
                "it is the newest commit, remove it to give that commit up."
            )
        return actions

    def _read_parquet(self, path: str, kinds: Sequence[str]) -> list[Json]:
        with self.store.open(path) as source:
            file = pq.ParquetFile(source)
            leaves = [file.schema.column(index).path for index in range(len(file.schema))]
            fields = dict.fromkeys(".".join(leaf.split(".")[:2]) for leaf in leaves)
            wanted = [
                field
                for field in fields
                if field.split(".")[0] in kinds and not field.endswith("_parsed")
            ]
            table = file.read(wanted, use_threads=False)
        return [
            {kind: action}
            for kind in table.column_names
            for chunk in table[kind].chunks
            for action in chunk.to_pylist(maps_as_pydicts="lossy")
            if action is not None
        ]


def _sidecar_path(sidecar: Json) -> str:
    return f"{SIDECARS}/{DataFile(sidecar).path.rsplit('/', 1)[-1]}"


def commit_path(version: int) -> str:
    return f"{FOLDER}/{version:020}.json"
