"""A streaming table's step: decide whether there is anything new, then load it and commit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.query import digests_for
from lakehouse_assets.ivm.streaming.arrival import ParsedFunction
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh.expectations.screen import Screen, standing_checks
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.engine import announced, unannounced
from lakehouse_assets.refresh.steps.step import Done, Hooks, committed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import on_spark
from lakehouse_assets.refresh.streaming.declaration import has_grown, stored_state
from lakehouse_assets.refresh.streaming.feed_reading import FeedReading
from lakehouse_assets.refresh.streaming.feeds.flows import (
    check_not_swapped,
    flows_of,
    former_feeds,
)
from lakehouse_assets.refresh.streaming.feeds.function import Find, check_feeds, declared
from lakehouse_assets.refresh.streaming.feeds.turns import turns_to_keep, with_turns
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Sequencing
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.half_rows import repair_for
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.order import ORDER
from lakehouse_assets.refresh.streaming.inputs.row_function import row_by_row
from lakehouse_assets.refresh.streaming.intake import Intake
from lakehouse_assets.refresh.streaming.modes.mode import Fields
from lakehouse_assets.refresh.streaming.signature import signature
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.state.streaming import StreamingState

Erased = Callable[[Target, Snapshot], pl.Expr | None]
"""For an erasure: selects its own deletes in a streaming table's feed, to allow them."""


class StreamingStep(Hooks):
    """Creating it decides, and writes nothing. `carry_out` does what was decided.

    `start` is the reason for starting the table over, if there is one.
    """

    operators: tuple[str, ...] = ()
    follows_changes = True

    def __init__(
        self,
        target: Target,
        inputs: Sequence[Snapshot],
        find: Find,
        *,
        start: str | None,
        erased: Erased | None,
        cluster: Cluster,
    ) -> None:
        dataset = target.dataset
        if dataset.engine == "spark":
            on_spark.check_distributable(dataset)
        check_feeds(dataset, inputs)
        stored = stored_state(target, reset=bool(start))
        self._cluster = cluster if dataset.engine == "spark" and not stored else None
        flows = flows_of(target, inputs, stored)
        check_not_swapped(target.name, flows, stored)
        self._erased = [erased(it.target, it.source) if erased else None for it in flows]
        mends = [it.stored.input.mend if it.stored else 0 for it in flows]
        read = [
            Input(it.source, it.stored.input if it.stored else None, it.target.dataset.reads_feed)
            for it in flows
        ]
        if repair := repair_for(flows, read, stored):
            stored, read = None, [replace(it, stored=None) for it in read]
            flows = flows_of(target, inputs, None)

        self._target, self._stored, self._pinned = target, stored, inputs
        self._former, self._turns = former_feeds(flows, stored), None
        if len(flows) > 1 and dataset.by_key and not stored:
            before = StreamingState.of(target.standing_or_blank.content)
            self._turns = turns_to_keep(flows_of(target, inputs, before), before)
        grew = len(flows) > 1 and any(map(has_grown, read))
        self._feeds = [
            FeedReading(flow, first, find, mend=mend, grew=grew)
            for flow, first, mend in zip(flows, read, mends, strict=True)
        ]
        # What concerns the whole table is the same for each feed that it has read before.
        self._declared = next(it.declared for it in self._feeds if it.flow.stored or not stored)
        has_snapshots = dataset.by_key and dataset.by_key.snapshot
        self._snapshots = Snapshots(dataset, inputs[0], stored) if has_snapshots else None

        self.inputs: Sequence[Input] = read
        self.warnings = self._declared.warnings
        rules = Rules(target.name, dataset.expect)
        self.checks: Mapping[str, Check] = standing_checks(rules, stored)
        decision = Decision("rebuild", repair) if repair else self._decide(start)
        self.decision = announced(decision) if self._cluster else decision

    @property
    def work(self) -> object:
        # Unlike the fingerprint, the code is the same even if the function reads the clock.
        dataset = declared(self._target.dataset)
        assert dataset.function is not None
        logic = [dataset.function, dataset.write, dataset.expect]
        return digests_for(dataset.function).of_value(logic), [it.version for it in self._pinned]

    def _decide(self, start: str | None) -> Decision:
        if (stored := self._stored) is None:
            return Decision("rebuild", start or "This is its first load.")
        decisions = [it.decision() for it in self._feeds]
        reasons = [it.reason for it in decisions if it.mode != "skip"]
        gone = (it.input.name for it in self._former if not it.is_former)
        reasons += [f"It no longer reads {name}, whose rows stay." for name in gone]
        if reasons:
            return Decision("incremental", " ".join(reasons))
        if self._snapshots and self._snapshots.has_new:
            return Decision("incremental", f"The snapshots of {self._pinned[0].name} have changed.")
        if stored.is_half_way:
            return Decision("incremental", "It finishes a retraction.")
        has_parts = stored.events or stored.tombstones or stored.origins or stored.erased
        if has_parts and not self._declared.altered.only_adds:
            return Decision("incremental", "Its state follows its altered columns.")
        return Decision("skip", " ".join(it.reason for it in decisions))

    def carry_out(self) -> Done:
        with row_by_row(self._target.name):
            if self._cluster:
                try:
                    return self._load_on_spark(self._cluster)
                except on_spark.OneMachineError as obstacle:
                    self.decision = unannounced(self.decision)
                    self.warnings.append(
                        f"{self._target.name}: it was loaded without Spark, since {obstacle}"
                    )
            return self._load()

    def _load(self) -> Done:
        pairs = zip(self._feeds, self._erased, strict=True)
        inflows = [feed.read(erased, self.warnings) for feed, erased in pairs]
        notes = "".join(it.new.note for it in inflows)
        self.decision = replace(self.decision, reason=self.decision.reason + notes)
        intake = Intake(self._target, self._stored, inflows, self._declared.altered, self._turns)
        with intake.staged(self._snapshots) as (transaction, own):
            self.warnings += intake.warnings
            return self._commit(transaction, intake.screen, own)

    def _load_on_spark(self, cluster: Cluster) -> Done:
        """Raises `OneMachineError` if the rows cannot be shared out by key."""
        feed, *others = self._feeds
        if others:
            raise on_spark.OneMachineError("it takes its feeds one after the other.")
        target, source, is_bronze = self._target, feed.flow.source, feed.first.by_delivery
        new = new_rows.NewRows(feed.set_aside.without(new_rows.from_snapshot(source).rows))
        function = feed.checked_function(new.rows)
        files = FileInput.of(target.dataset, source, None)
        is_plain = files is None or Increments(files, files.deliveries).is_as_numbered
        if not isinstance(function, ParsedFunction):
            raise on_spark.OneMachineError("Spark runs a function by its plan.")
        if feed.first.history_to_replay:
            raise on_spark.OneMachineError(
                f"only the change feed of {source.name} has its rows' earlier images."
            )
        if files and not is_plain and Sequencing.of(files.write, function).arrival:
            raise on_spark.OneMachineError(
                f"the names of the files of {source.name} do not plainly give their order."
            )
        screen = Screen(target, None)
        feed.note_retained(is_erasing=False)
        feed.checked_upstream(new, function)
        with on_spark.first_load(
            cluster,
            target,
            screen,
            source,
            function,
            is_bronze=is_bronze,
            is_ordered=is_bronze and is_plain,
        ) as (transaction, own):
            return self._commit(transaction, screen, own)

    def _commit(self, transaction: Transaction, screen: Screen, own: Fields) -> Done:
        """`own` has the fields of the state that the load has set."""
        stored, dataset = self._stored, self._target.dataset
        earlier = stored.all_feeds if stored else ()
        feeds = [it.state(own.get("deliveries"), earlier) for it in self._feeds]
        if self._turns:
            kept = zip(feeds, self._turns, strict=True)
            feeds = [structs.replace(feed, turns=turns) for feed, turns in kept]
        feeds += [structs.replace(it, is_former=True) for it in self._former]
        state = StreamingState(
            write=signature(dataset),
            input=feeds[0].input,
            columns=tuple(transaction.metadata.struct["fields"]),
            unfilled=tuple(self._declared.unfilled),
            checks=screen.checks,
            counted_after=self._counted_after(screen),
            was_edited=bool(stored and (stored.was_edited or self._target.standing.edited)),
            quarantine=screen.stage(transaction),
            **self._declared.logic.state,
            **own,
        ).with_feeds(with_turns(feeds, stored) if len(feeds) > 1 else feeds)
        transaction.state = StateDraft(state)
        self.checks = screen.checks
        self.warnings += screen.warnings()
        notes = "".join(dict.fromkeys(it.plan.note for it in self._feeds))
        decision = replace(self.decision, reason=self.decision.reason + notes)
        order = {ORDER: state.row_order.path} if state.row_order else {}
        return committed(transaction, decision, False, **order)

    def _counted_after(self, screen: Screen) -> Mapping[str, int]:
        if (stored := self._stored) is None or not screen.checks:
            return {}
        if not screen.has_counted:
            return stored.counted_after
        return {it.input.id: it.deliveries.last for it in stored.all_feeds if it.deliveries}
