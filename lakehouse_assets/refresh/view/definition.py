"""Digests of a view's definition, and whether it has changed since the table was built."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.schema import Column, nested_fields, physical_name
from lakehouse_assets.delta.state.files import Standing
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.fingerprint.dependencies import Dependencies
from lakehouse_assets.ivm.query import (
    FINGERPRINTED_BY,
    Function,
    Query,
    Then,
    digests_for,
    read_query,
)
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.steps.scanned_files import stamps
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.storage import clock

_RECHECK_MS = 60 * 60 * 1000
_OF_THE_PLAN = ("reads", "gives")


def steady_query(function: Function, read: Callable[[], Query], stored: object) -> Query:
    """Read the function's plan. One that differs at every call is fingerprinted by its code."""
    query = read()
    if stored in (query.fingerprint, query.as_written) or query.fingerprint == read().fingerprint:
        return query
    code = digests_for(function, normalized=True).of_value(function)
    again = read()  # In case the call itself changes what the code holds.
    is_steady = code == digests_for(function, normalized=True).of_value(function)
    fingerprint = digest_of(["differs at every call", code if is_steady else None])
    outside = Dependencies(unseen="differs at every call, as with datetime.now()")
    return replace(again, fingerprint=fingerprint, as_written=fingerprint, outside=outside)


@dataclass(frozen=True, eq=False)
class Definition:
    target: Target
    standing: Standing
    query: Query
    plan: ViewPlan | None
    inputs: Sequence[Snapshot]

    @cached_property
    def columns(self) -> Mapping[int, Sequence[str]]:
        """The columns that the view reads of each input that it uses."""
        return self.plan.source_columns if self.plan else self._all_columns

    @cached_property
    def unseen(self) -> str | None:
        """A dependency that no fingerprint covers, unless `version` vouches for the function."""
        if self.target.dataset.version:
            return None
        return self.query.outside.unseen or self._rules[1].unseen

    @cached_property
    def stored(self) -> ViewState:
        return ViewState.of(self.standing.content) or ViewState()

    @cached_property
    def digests(self) -> ViewState:
        """A state with only the fields that identify the definition."""
        dataset, plan, stored = self.target.dataset, self.plan, self.stored
        fingerprints = [self.query.fingerprint, self.query.as_written]
        layout = plan.state_layout if plan and not self.unseen else None
        # Operator state fits one plan only, even where `version` vouches for the rows.
        # The first release's digest lacks the hidden keys.
        layouts: list[list[object]] = [[layout, self._hidden_keys], [layout]] if layout else []
        plans = [digest_of([each, *it]) for it in layouts for each in fingerprints]
        return ViewState(
            rules=_kept(stored.rules, self._rules[0]),
            fingerprint=dataset.version or _kept(stored.fingerprint, fingerprints) or "",
            fingerprinted_by=FINGERPRINTED_BY,
            outside=digest_of(sorted(self._outside.items())) if self._outside else None,
            reads=self._digest_of_reads(self.columns),
            gives=digest_of(list(plan.root.schema.items())) if plan else None,
            keys=tuple(dataset.keys),
            operators_for=_kept(stored.operators_for, plans),
        )

    @cached_property
    def changed(self) -> str | None:
        """The reason why the stored rows are invalid, if there is one."""
        target, stored = self.target, self.standing.content
        if target.snapshot is None:
            return "This is its first build."
        if not isinstance(stored, ViewState):
            return "No state says that a refresh of this view wrote the table."
        if self.standing.edited:
            return f"Another writer changed the view, in {self.standing.edited}."
        if stored.quarantine and (quarantine := Quarantine.of(target)).is_spoilt:
            return f"Another writer changed or removed {quarantine.table.name}."
        used = ", ".join(sorted(self._outside)) or "what it read before"
        first_release = None if self.query.is_revised else FINGERPRINTED_BY
        is_upgraded = (stored.fingerprinted_by or first_release) != FINGERPRINTED_BY
        or_else = ", or the release of Polars, Python or lakehouse-assets" if is_upgraded else ""
        causes = {
            "rules": f"Its expectations changed{or_else}.",
            "fingerprint": "Its version changed."
            if target.dataset.version
            else f"Its function changed{or_else}.",
            "outside": f"Something that its function uses changed, among: {used}.",
            "reads": "The input columns that it uses changed.",
            "gives": "Its columns changed.",
            "keys": "Its keys changed.",
        }
        for field, cause in causes.items():
            if self._differs(field) and not (field in _OF_THE_PLAN and self._became_readable):
                return cause
        return "Its partitioning changed." if target.has_other_partitioning else None

    def is_new(self, then: Then) -> bool:
        """Whether the table has not been built from this declaration, whatever its inputs did."""
        if not isinstance(self.standing.content, ViewState) or self.target.has_other_partitioning:
            return True
        if any(map(self._differs, ("rules", "outside", "keys"))):
            return True
        return self._differs("fingerprint") and not self._is_same_over_consumed(then)

    def _is_same_over_consumed(self, then: Then) -> bool:
        """Whether the plan differs only for its inputs' new columns or types, as SQL's does."""
        function, cursors = self.target.dataset.function, self.stored.inputs
        assert function is not None
        with suppress(Exception, pl.exceptions.PanicException):  # A new one may need them.
            pairs = zip(self.inputs, cursors, strict=True)
            schemas = [load_snapshot(it.log, at.version).metadata.schema for it, at in pairs]
            return read_query(function, schemas, then).fingerprint == self.stored.fingerprint
        return False

    @property
    def zones(self) -> set[str]:
        """The zones whose day its function or its rules are seen to use."""
        return self.query.outside.zones | self._rules[1].zones

    @property
    def doubt(self) -> str | None:
        """The warning for a view with an `unseen` dependency, which every refresh rebuilds."""
        return self.unseen and (
            f"Its function {self.unseen}, which no fingerprint can follow, so every refresh "
            "rebuilds it. Make what it reads an input, or pass version= to vouch that the same "
            "inputs give the same rows."
        )

    @property
    def state_obstacle(self) -> str | None:
        if self.stored.operators_for == self.digests.operators_for and not self._became_readable:
            return None
        return "its state was made for another plan; this rebuild renews it"

    @cached_property
    def arranged_for(self) -> str:
        """Arrangements go by the numbers of nodes and keys, which a fingerprint leaves open."""
        labels = [node.label for node in self.plan.nodes] if self.plan else []
        return digest_of([self.query.fingerprint, FINGERPRINTED_BY, labels, self._hidden_keys])

    @property
    def is_due(self) -> bool:
        """Whether a view with an `unseen` dependency is old enough for a sensor to refresh it."""
        return clock.now_ms() - self.stored.checked_at >= _RECHECK_MS

    @cached_property
    def _became_readable(self) -> bool:
        """Whether plain Polars built the rows, which hold until an input changes."""
        if self.plan is None or self.stored.gives is not None:
            return False
        return self.stored.reads == self._digest_of_reads(self._all_columns)

    @property
    def _all_columns(self) -> dict[int, list[str]]:
        return {number: each.metadata.schema.names() for number, each in enumerate(self.inputs)}

    def _digest_of_reads(self, columns: Mapping[int, Sequence[str]]) -> str:
        known = [each.metadata.columns for each in self.inputs]
        return digest_of([[_identity(known[n][it]) for it in own] for n, own in columns.items()])

    def _differs(self, field: str) -> bool:
        return bool(getattr(self.stored, field) != getattr(self.digests, field))

    @cached_property
    def _hidden_keys(self) -> str | None:
        function, keys = self.target.dataset.function, self.plan and self.plan.hidden_keys
        assert function is not None
        return digests_for(function, normalized=True).of_value(keys) if keys else None

    @cached_property
    def _rules(self) -> tuple[list[str], Dependencies]:
        dataset = self.target.dataset
        assert dataset.function is not None
        rules = [(rule.name, rule.action, rule.expr) for rule in dataset.expect]
        both = [digests_for(dataset.function, normalized=each) for each in (True, False)]
        return [each.of_value(rules) for each in both if rules], both[0].outside

    @cached_property
    def _outside(self) -> dict[str, object]:
        """Dependencies other than inputs. Scanned files are data, and count despite `version`."""
        outside = self.query.outside
        found: dict[str, object] = {f"the file {path}": stamps(path) for path in outside.files}
        if self.unseen:
            found["what no fingerprint can follow"] = True
        if not self.target.dataset.version:
            found |= outside.values | self._rules[1].values
        return found


def _kept(stored: str | None, equals: Sequence[str]) -> str | None:
    """Of equivalent digests, the stored one if it is among them, and else the first."""
    return stored if stored in equals else next(iter(equals), None)


def _identity(column: Column) -> list[str]:
    """A column's names and type. Physical names show a field that was dropped and added again."""
    fields = nested_fields(column.field["type"])
    inner = [name for it in fields if (name := physical_name(it, mapped=True)) != it["name"]]
    return [column.name, column.physical_name, str(column.dtype), *inner]
