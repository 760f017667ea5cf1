"""What a table's stored state says about a version: its key, and how far it had read its inputs."""

from contextlib import suppress

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.state.files import STATE_APP, MissingStateError, read_state, standing
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.model.writes import VALID_FROM
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.state.tables import NoState, TableState


def state_at(log: Log, version: int) -> TableState | None:
    """The state in force at a version. None if it was vacuumed, or the version has expired."""
    if version < 0:
        return NoState()
    with suppress(FileNotFoundError, MissingStateError, HistoryError):
        for transaction in log.commit(version).of_kind("txn"):
            if transaction["appId"] == STATE_APP:
                return read_state(log, transaction["version"]).content
        return standing(load_snapshot(log, version)).content
    return None


def latest_state(snapshot: Snapshot) -> TableState:
    with suppress(MissingStateError):
        return standing(snapshot).content
    return NoState()


def declared_key(snapshot: Snapshot) -> tuple[str, ...]:
    match latest_state(snapshot):
        case StreamingState(write=write):
            return write.keys
        case ViewState(keys=keys):
            return keys
    return ()


def row_key(snapshot: Snapshot) -> tuple[str, ...]:
    """The columns that tell rows apart, if any are known to."""
    state = latest_state(snapshot)
    keeps_history = isinstance(state, StreamingState) and state.write.kind.keeps_history
    return (*declared_key(snapshot), *[VALID_FROM] * keeps_history)
