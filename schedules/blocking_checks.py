"""Honouring the user's blocking asset checks across runs. Dagster does so only within one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.asset_metadata import best_effort
from lakehouse_assets.schedules.choice import Attempt
from lakehouse_assets.schedules.history import asset_key, check_history, parent_keys
from lakehouse_assets.schedules.jobs.verifying import VERIFY


@dataclass(frozen=True)
class Gate:
    """A blocking check that has failed, or whose run has not evaluated it yet."""

    check: dg.AssetCheckKey
    downstream: tuple[str, ...]
    failed_at: float | None
    is_under_way: bool

    @property
    def name(self) -> str:
        return f"{self.check.name} on {'.'.join(self.check.asset_key.path)}"

    def retry(self, work: str, last: Attempt | None, now: float) -> tuple[Attempt, bool]:
        """Whether to evaluate the check again: after a backoff, or at once if `work` changed."""
        assert self.failed_at is not None
        if last is None or (last.work != work and last.at < self.failed_at):
            last = Attempt(work, 1, self.failed_at)
        last = last._replace(at=max(last.at, self.failed_at))
        if self.is_under_way or (last.work == work and now < last.retry_at):
            return last, False
        return Attempt(work, last.tries + 1 if last.work == work else 1, now), True


class Checks:
    """The code location's checks on the tables, and on what they read."""

    def __init__(self, location: dg.RepositoryDefinition | None, tables: Sequence[Dataset]) -> None:
        self._tables = tables
        self._assets = location.assets_defs_by_key if location else {}
        self._standalone = location.asset_checks_defs_by_key if location else {}
        self._own = {asset_key(name) for it in tables for name in (it.name, it.quarantine) if name}
        keys = self._own | {key for it in tables for key in parent_keys(it)}
        # Also another asset's step may hold a check, as dbt's holds the tests of its sources.
        owners = {id(it): it for it in (*self._assets.values(), *self._standalone.values())}
        self._specs: Mapping[dg.AssetCheckKey, dg.AssetCheckSpec] = {
            spec.key: spec
            for it in owners.values()
            for spec in it.check_specs
            if spec.asset_key in keys
        }

    def gates(self, instance: dg.DagsterInstance, unfinished: Collection[str]) -> Iterator[Gate]:
        """The checks that block tables now. `unfinished` has the ids of the runs under way."""
        for key, spec in self._specs.items():
            if spec.blocking and (downstream := self._downstream(key.asset_key)):
                planned, last, at = check_history(instance, key)
                failed = last and not last.passed and last.severity == dg.AssetCheckSeverity.ERROR
                is_under_way = any(run in unfinished for run in planned)
                if failed or is_under_way:
                    yield Gate(key, downstream, at if failed else None, is_under_way)

    def can_run(self, check: dg.AssetCheckKey) -> bool:
        """Whether a sensor may request the check. Those of a user's asset run with that asset."""
        if check.asset_key not in self._own:
            with best_effort():  # `node_def` raises for an asset that is only described.
                if self._assets[check.asset_key].node_def is not None:
                    return False
        return check in self._standalone and self._specs[check].partitions_def is None

    def for_run(
        self, assets: Collection[dg.AssetKey], retries: Collection[dg.AssetCheckKey]
    ) -> list[dg.AssetCheckKey] | None:
        """The assets' checks, and those that block their inputs, which anyone may have written.

        None if that is no more than Dagster selects with the assets.
        """
        read = {
            key for it in self._tables if asset_key(it.name) in assets for key in parent_keys(it)
        }
        usual = {key for key in self._specs if key.asset_key in assets and key.name != VERIFY}
        wanted = usual | set(retries)
        wanted |= {
            key
            for key, spec in self._specs.items()
            if spec.blocking and key.asset_key in read and self.can_run(key)
        }
        steps = [self._standalone[key] for key in wanted if key in self._standalone]
        wanted |= {spec.key for it in steps if not it.can_subset for spec in it.check_specs}
        return None if wanted == usual else sorted(wanted)

    def _downstream(self, key: dg.AssetKey) -> tuple[str, ...]:
        reached, downstream = {key}, []
        for table in self._tables:
            if reached.intersection(parent_keys(table)):
                downstream.append(table.name)
                reached |= {asset_key(name) for name in (table.name, table.quarantine) if name}
        return tuple(downstream)
