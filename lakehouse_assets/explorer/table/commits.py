"""The page's data for one version: its timeline entry and its commit's raw actions."""

from collections import Counter

from lakehouse_assets.delta.protocol.actions import Commit, Json
from lakehouse_assets.explorer.table.definitions import definition_changes
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.table.replay import Step
from lakehouse_assets.explorer.text import log_pairs, log_text

_LONGEST_ACTION = 6_000


def describe_version(log: PinnedLog, step: Step, most: int) -> Json:
    record: Json = {
        "version": step.version,
        "files": step.files,
        "size": step.size,
        "rows": step.rows,
    }
    if names := log.listing().checkpoints.get(step.version):
        record["checkpoint"] = sorted(names)[:most]
    if step.before is not None and step.before is not step.definition:
        record["redefined"] = definition_changes(step.before, step.definition, most)
    if step.commit is not None:
        record["commit"] = _describe_commit(log, step.commit, step.fates, most)
    return record


def _describe_commit(log: PinnedLog, commit: Commit, fates: Counter[str], most: int) -> Json:
    info = commit.info
    stated_time = info.get("inCommitTimestamp") or info.get("timestamp")
    stated = {
        "user": info.get("userName") or info.get("userId"),
        "engine": info.get("engineInfo") or info.get("clientVersion"),
        "message": info.get("userMetadata"),
    }
    return {
        "operation": log_text(commit.operation, 80),
        "time": log.commit_time_ms(commit),
        "statedTime": stated_time if isinstance(stated_time, int) else None,
        **{key: log_text(value) for key, value in stated.items() if value},
        "parameters": log_pairs(info.get("operationParameters"), most),
        "metrics": log_pairs(info.get("operationMetrics"), most),
        "actions": [list(it) for it in Counter(map(_kind, commit.actions)).items()],
        **{fate: fates[fate] for fate in ("added", "removed", "marked", "restated")},
        "changesData": commit.changes_data,
    }


def raw_actions(log: PinnedLog, commit: Commit, most_of_a_kind: int) -> Json:
    lines, kept = _lines(log, commit), []
    seen: Counter[str] = Counter()
    for kind, line in lines:
        seen[kind] += 1
        if seen[kind] <= most_of_a_kind:
            kept.append([kind, _text(line)])
    return {"lines": kept, "leftOut": len(lines) - len(kept)}


def action_page(log: PinnedLog, commit: Commit, offset: int, size: int) -> Json:
    lines = _lines(log, commit)
    page = [[kind, _text(line)] for kind, line in lines[offset : offset + size]]
    return {"lines": page, "total": len(lines), "pageSize": size}


def _lines(log: PinnedLog, commit: Commit) -> list[tuple[str, bytes]]:
    """The commit's JSON lines as written, since parsing them would round their numbers."""
    stored = log.stored_commit(commit.version).split(b"\n")
    return list(zip(map(_kind, commit.actions), filter(bytes.strip, stored), strict=True))


def _text(line: bytes) -> str:
    return log_text(line.decode(errors="replace").strip(), _LONGEST_ACTION)


def _kind(action: Json) -> str:
    return log_text(next((kind for kind, it in action.items() if it is not None), "empty"), 80)
