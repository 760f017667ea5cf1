"""A bronze table's step: load the files that it has not loaded, each exactly once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from lakehouse_assets.algebra.query import digests_for
from lakehouse_assets.ingest.landing import LandedFile, find_files, near_miss
from lakehouse_assets.model.kafka import Kafka
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.source_schema import NOTHING_RESCUED
from lakehouse_assets.model.sources import NO_SKIPPED_FILES, Files
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import Decision
from lakehouse_assets.refresh.kafka import KafkaStep
from lakehouse_assets.refresh.ledger import Hints, Ledger, deliveries
from lakehouse_assets.refresh.load import LeftOutError, Load
from lakehouse_assets.refresh.progress import Progress
from lakehouse_assets.refresh.rescued import Tally, rescued_check
from lakehouse_assets.refresh.staging import Staging, check_table
from lakehouse_assets.refresh.step import Done, Step
from lakehouse_assets.refresh.target import Target

_FILES_A_COMMIT = 2000
_BYTES_A_COMMIT = 2 << 30
_FILES_LISTED = 100


def bronze_step(target: Target, landing: str, options: Mapping[str, str] | None) -> Step:
    source = target.dataset.source
    assert source is not None
    check_table(target, source)
    if isinstance(source, Kafka):
        return KafkaStep(target, source)
    return BronzeStep(target, source, landing, options)


class BronzeStep:
    def __init__(
        self, target: Target, source: Files, landing: str, options: Mapping[str, str] | None
    ) -> None:
        self._target, self._source = target, source
        files = find_files(self._source, landing, options)
        self._hints = Hints(target.log)
        ledger = Ledger(target.log, target.standing.content.get("ledger", ()))
        unloaded = ledger.unloaded(files, self._hints)
        self._declared = digests_for(find_files).of_value(vars(self._source)) if unloaded else ""
        faults = {file: self._hints.fault(file, self._declared) for file in unloaded}
        self._pending = [file for file in unloaded if not faults[file]]
        self._found = len(files)
        self._skipped = {file.name: fault for file, fault in faults.items() if fault}
        self._rewritten = ledger.digests(self._pending)
        if self._pending:
            self.decision = Decision("incremental", self._count(self._pending))
        elif files:
            self.decision = Decision("skip", "No file is new.")
        else:
            pattern = self._source.pattern
            place = "" if is_url(pattern) or Path(pattern).is_absolute() else f" in {landing}"
            reason = f"Waiting for files that match {pattern}{place}.{near_miss(source, landing)}"
            self.decision = Decision("skip", reason)
        self.inputs: Sequence[Input] = ()
        self.operators: tuple[str, ...] = ()
        self.warnings = list(self._skipped.values())
        self.follows_changes = True
        self.work: object = self._declared, [(file.name, file.stamp) for file in self._pending]

    @cached_property
    def checks(self) -> Mapping[str, Check]:
        """Read on request, since a sensor has no use for them."""
        checks = {NOTHING_RESCUED: rescued_check(self._target, ("_file", "_row"))}
        if self._source.skip_bad_files:
            prefix = f"{self._target.name}: skipped "
            listed = [
                {"file": name, "cause": fault.removeprefix(f"{prefix}{name}: ")}
                for name, fault in sorted(self._skipped.items())[:_FILES_LISTED]
            ]
            checks[NO_SKIPPED_FILES] = Check(
                action="drop", checked=self._found, failed=len(self._skipped), sample=tuple(listed)
            )
        return checks

    def save_hints(self) -> None:
        self._hints.save()

    def carry_out(self) -> Done:
        before, tally = self._target.snapshot, Tally()
        loaded: list[LandedFile] = []
        queue = self._numbered()
        with Progress(self._target.name, len(queue), "files") as progress:
            while queue:
                batch = list(_one_commit(queue))
                progress.reach(progress.total - len(queue), tally.rows, announce=bool(loaded))
                with Staging(self._target, tally) as staging:
                    load = Load(self._source, staging)
                    if (spoiler := self._stage(load, batch, progress)) is not None:
                        queue.remove(spoiler)
                        continue
                    queue = queue[len(batch) :]
                    files = [file for file, _ in batch if file.name in load.entries]
                    if (done := load.commit(self._count(files))) is not None:
                        self._target = replace(self._target, snapshot=done.snapshot)
                        loaded, tally = loaded + files, staging.tally
        self.save_hints()
        vars(self).pop("checks", None)
        self.warnings += tally.warnings(self._target, self.checks, before)
        nothing = Decision("skip", "No new file has rows that can be loaded yet.")
        decision = Decision("incremental", self._count(loaded)) if loaded else nothing
        return Done(decision, self._target.snapshot, tally.rows)

    def _count(self, files: Sequence[LandedFile]) -> str:
        names = " to ".join(dict.fromkeys(file.name for file in [*files[:1], *files[-1:]]))
        again = sum(file.name in self._rewritten for file in files)
        note = f" {again:,} of them replaced a file whose earlier rows stay." if again else ""
        return f"{len(files):,} new file{'s' * (len(files) != 1)}: {names}.{note}"

    def _stage(
        self, load: Load, batch: Sequence[tuple[LandedFile, int]], progress: Progress
    ) -> tuple[LandedFile, int] | None:
        """Gives the file, if any, that was left out after some of its rows had been staged."""
        for file, delivery in batch:
            try:
                load.add(file, delivery, progress.add_rows)
            except LeftOutError as left_out:
                if left_out.warning not in self.warnings:
                    self.warnings.append(left_out.warning)
                if left_out.is_bad:
                    self._hints.fault(file, self._declared, left_out.warning)
                    self._skipped[file.name] = left_out.warning
                if left_out.is_staged:
                    return file, delivery
            progress.reach(progress.done + 1, progress.rows)
        return None

    def _numbered(self) -> list[tuple[LandedFile, int]]:
        """A file that a restore took out keeps its number, so that consumers know it again."""
        last, set_aside = deliveries(self._target.log, self._target.standing)
        numbered = []
        for file in self._pending:
            hashed, number = set_aside.get(file.name, (None, 0))
            if hashed is None or hashed != self._hints.digest(file):
                number = last = last + 1
            numbered.append((file, number))
        return sorted(numbered, key=lambda pair: pair[1])


def _one_commit(queue: Sequence[tuple[LandedFile, int]]) -> Iterator[tuple[LandedFile, int]]:
    size = 0
    for file, delivery in queue[:_FILES_A_COMMIT]:
        if size >= _BYTES_A_COMMIT:
            return
        size += file.size
        yield file, delivery
