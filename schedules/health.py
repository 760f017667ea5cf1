"""Every table's asset check: for a failed refresh, small files, dead rows and lagging consumers."""

import dagster as dg

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.optimize.packing import plan_compaction
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.state.consumers import consumer_holds
from lakehouse_assets.maintenance.health import URGENT, diagnose
from lakehouse_assets.model.properties import FILE_RETENTION
from lakehouse_assets.resources.asset_metadata import best_effort, code_span
from lakehouse_assets.schedules.history import asset_key, check_history
from lakehouse_assets.storage import clock

HEALTH = "lakehouse_health"


def health_spec(table: str) -> dg.AssetCheckSpec:
    return dg.AssetCheckSpec(
        HEALTH,
        asset=asset_key(table),
        description="Its last refresh succeeded, it has few small files and dead rows, and no "
        "consumer is further behind than its files are kept.",
    )


def health_result(snapshot: Snapshot) -> dg.AssetCheckResult:
    findings: list[str] = ["Its files or its consumers could not be examined."]
    figures: dict[str, float] = {}
    with best_effort():
        findings, figures = _examine(snapshot)
    return dg.AssetCheckResult(
        asset_key=asset_key(snapshot.name),
        check_name=HEALTH,
        passed=not findings,
        severity=dg.AssetCheckSeverity.WARN,
        description="The table needs attention." if findings else "The table is healthy.",
        metadata={**({"findings": " ".join(findings)} if findings else {}), **figures},
    )


def failure_result(table: str, reason: str) -> dg.AssetCheckResult:
    """An asset's overview shows its checks, but of its events only the last materialisation."""
    return dg.AssetCheckResult(
        asset_key=asset_key(table),
        check_name=HEALTH,
        passed=False,
        severity=dg.AssetCheckSeverity.ERROR,
        description=f"Its last refresh failed: {code_span(reason)}",
        metadata={"cause": reason},
    )


def shows_failure(instance: dg.DagsterInstance, table: str) -> bool:
    """Whether the check's latest result is a `failure_result`, which only a refresh may clear."""
    _, last, _ = check_history(instance, dg.AssetCheckKey(asset_key(table), HEALTH))
    return last is not None and not last.passed and last.severity == dg.AssetCheckSeverity.ERROR


def _examine(snapshot: Snapshot) -> tuple[list[str], dict[str, float]]:
    log, kept = snapshot.log, retention.stated(snapshot.metadata, FILE_RETENTION)
    lags = {
        hold: max(clock.now_ms() - log.commit_time_ms(log.commit(hold.version + 1)), 0)
        for hold in consumer_holds(snapshot)
    }
    findings = [
        *diagnose(snapshot, URGENT).findings.values(),
        *(hold.reason for hold, lag in lags.items() if lag > retention.in_ms(kept)),
    ]
    merges = (batch for batch in plan_compaction(snapshot, snapshot.files) if batch.layout)
    return findings, {
        "files": len(snapshot.files),
        "small_files": sum(len(batch.files) for batch in merges),
        "dead_rows": sum(file.dead_rows for file in snapshot.files),
        "consumer_lag_hours": round(max(lags.values(), default=0) / 3_600_000, 2),
    }


def evaluation(result: dg.AssetCheckResult) -> dg.AssetCheckEvaluation:
    """A check's result as an event that a sensor can report without a run."""
    assert result.asset_key is not None
    assert result.check_name is not None
    return dg.AssetCheckEvaluation(
        result.asset_key,
        result.check_name,
        result.passed,
        result.metadata,
        severity=result.severity,
        description=result.description,
    )
