"""Choosing the files in a table's folder that a vacuum may delete. Nothing here does I/O."""

import re
from collections.abc import Collection, Iterable, Sequence
from urllib.parse import unquote

from lakehouse_assets.delta.iceberg.folder import ROOT as ICEBERG_FOLDER
from lakehouse_assets.delta.log.files import FOLDER
from lakehouse_assets.delta.state.consumers import CONSUMERS
from lakehouse_assets.delta.state.expiry_note import EXPIRED
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.storage.store_protocol import StoredFile

_CHANGES = "_change_data"
_DATA = re.compile(r"[^._].*\.parquet|deletion_vector_.*\.bin")
# What a killed writer leaves of a file that it was putting in place: delta-rs, and we.
_DRAFT = re.compile(r".+\.(parquet|json|bin)#\d+|_last_checkpoint#\d+|\..+\.[0-9a-f]{32}\.tmp")


def removable(
    stored: Sequence[StoredFile],
    *,
    needed: Collection[str],
    named: Collection[str],
    orphans_until_ms: int,
    partition_columns: Collection[str],
    knows_state: bool,
) -> list[StoredFile]:
    """The files that are `named` by a commit but not `needed`, and old ones that none names.

    Without `knows_state`, no state file is removed.
    """
    present = {file.path for file in stored}
    # The log may spell a path otherwise: absolutely, say, or through a link.
    unplaced = {bare_name(path) for path in needed if path not in present}
    nested = tuple({p.partition(f"/{FOLDER}/")[0] + "/" for p in present if f"/{FOLDER}/" in p})
    used = {path.rpartition("/")[0] for path in named}

    def is_removable(file: StoredFile) -> bool:
        folder, _, name = file.path.rpartition("/")
        parts = folder.split("/") if folder else []
        if file.path in needed or bare_name(name) in unplaced or file.path.startswith(nested):
            return False
        is_old, is_draft = file.modified_ms <= orphans_until_ms, bool(_DRAFT.fullmatch(name))
        if parts[:1] in ([FOLDER], [ICEBERG_FOLDER]):
            return is_old and is_draft
        if parts[:1] == [STATE_FOLDER]:
            if len(parts) == 1 or folder in (CONSUMERS, EXPIRED):
                return is_old and is_draft
            return knows_state and (is_old or file.path in named)
        inner = parts[1:] if parts[:1] == [_CHANGES] else parts
        if any(_is_hidden(part, partition_columns) for part in inner):
            return False
        if file.path in named:
            return True
        is_ours = folder in used or all("=" in part for part in inner)
        return is_old and is_ours and (is_draft or bool(_DATA.fullmatch(name)))

    return [file for file in stored if is_removable(file)]


def _is_hidden(folder: str, partition_columns: Iterable[str]) -> bool:
    column, is_partition, _ = unquote(folder).partition("=")
    return folder.startswith(("_", ".")) and not (is_partition and column in partition_columns)


def bare_name(path: str) -> str:
    return unquote(path.rpartition("/")[2]).casefold()
