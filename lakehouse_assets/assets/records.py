"""What Dagster has recorded of assets, and whether a new materialisation would add to it."""

from functools import cache
from time import time

import dagster as dg

from lakehouse_assets.resources.asset_metadata import DATA_VERSION_TAG
from lakehouse_assets.schedules.history import last_failure


class Records:
    """The latest materialisations, each read once."""

    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        self._latest = cache(instance.get_latest_materialization_event)

    def run_of(self, key: dg.AssetKey) -> str | None:
        return last.run_id if (last := self._latest(key)) else None

    def time(self, key: dg.AssetKey) -> float:
        return last.timestamp if (last := self._latest(key)) else 0.0

    def is_current(self, spec: dg.AssetSpec, data_version: str | None) -> bool:
        """Whether Dagster has this data version, and shows the asset as not stale or failed."""
        last = self._latest(spec.key)
        if last is None or last.asset_materialization is None:
            return False
        tags = last.asset_materialization.tags or {}
        wanted = {DATA_VERSION_TAG: data_version, "dagster/code_version": spec.code_version}
        if any(value and tags.get(tag) != value for tag, value in wanted.items()):
            return False
        for parent in (it.asset_key for it in spec.deps):
            read = tags.get(f"dagster/input_data_version/{parent.to_user_string()}")
            if read is None or not self._is_still(parent, read, last.timestamp):
                return False
        failure = last_failure(self._instance, ".".join(spec.key.path))
        has_failed = failure is not None and failure.at > last.timestamp
        return not has_failed and not _is_ageing(spec.freshness_policy, time() - last.timestamp)

    def has_followed(self, spec: dg.AssetSpec) -> bool:
        """Whether it has run since each parent's last materialisation, as `eager()` demands.

        Data versions cannot tell: one that follows from a code version stays the same.
        """
        last = self._latest(spec.key)
        tags = (last and last.asset_materialization and last.asset_materialization.tags) or {}
        return all(
            tags.get(f"dagster/input_event_pointer/{parent.to_user_string()}") == str(it.storage_id)
            for parent in (dep.asset_key for dep in spec.deps)
            for it in self._instance.fetch_materializations(parent, limit=1).records
        )

    def _is_still(self, key: dg.AssetKey, version: str, since: float) -> bool:
        entry = self._latest(key)
        if entry is None:
            observed = self._instance.fetch_observations(key, limit=1).records
            entry = observed[0].event_log_entry if observed else None
        if entry is None or not (event := entry.asset_materialization or entry.asset_observation):
            return True
        if event.partition is not None:  # Dagster hashes their versions, so any later event counts.
            return entry.timestamp < since
        return (event.tags or {}).get(DATA_VERSION_TAG, "INITIAL") == version


def _is_ageing(policy: dg.FreshnessPolicy | None, seconds: float) -> bool:
    """Whether the policy could be broken by the next run, if runs come as often as it demands."""
    window = getattr(policy, "warn_window", None) or getattr(policy, "fail_window", None)
    if window is None:
        return policy is not None  # One with a cron line wants a materialisation in each period.
    return bool(seconds > window.to_timedelta().total_seconds() / 2)
