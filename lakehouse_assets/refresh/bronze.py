"""A bronze table's step: load the files that it has not loaded, each exactly once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lakehouse_assets.algebra.query import digests_for
from lakehouse_assets.delta.schema import stored_schema
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.landing import LandedFile, find_files
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import Decision
from lakehouse_assets.refresh.ledger import Hints, Ledger, deliveries
from lakehouse_assets.refresh.load import WAYS_TO_RETYPE, LeftOutError, Load
from lakehouse_assets.refresh.step import Done, Step
from lakehouse_assets.refresh.target import Target

_FILES_A_COMMIT = 2000
_BYTES_A_COMMIT = 2 << 30


def bronze_step(target: Target, landing: str, options: Mapping[str, str] | None) -> Step:
    return BronzeStep(target, landing, options)


class BronzeStep:
    def __init__(self, target: Target, landing: str, options: Mapping[str, str] | None) -> None:
        assert target.dataset.source is not None
        self._target, self._source = target, target.dataset.source
        stored, snapshot = target.standing.content, target.snapshot
        if snapshot and snapshot.files and stored.get("kind") != "bronze":
            raise DeclarationError(
                f"{target.name}: a table lies there that was not loaded as bronze. "
                "Move it away, or give this dataset another name."
            )
        if target.has_other_partitioning:
            raise DeclarationError(
                f"{target.name}: partition_by cannot change on a bronze table. Change it back, "
                "or give this dataset another name."
            )
        self._check_types()
        files = find_files(self._source, landing, options)
        self._hints = Hints(target.log)
        ledger = Ledger(target.log, stored.get("ledger", ()))
        unloaded = ledger.unloaded(files, self._hints)
        self._declared = digests_for(find_files).of_value(vars(self._source)) if unloaded else ""
        faults = {file: self._hints.fault(file, self._declared) for file in unloaded}
        self._pending = [file for file in unloaded if not faults[file]]
        self._rewritten = ledger.digests(self._pending)
        if self._pending:
            self.decision = Decision("incremental", self._count(self._pending))
        elif files:
            self.decision = Decision("skip", "No file is new.")
        else:
            pattern = self._source.pattern
            place = "" if is_url(pattern) or Path(pattern).is_absolute() else f" in {landing}"
            self.decision = Decision("skip", f"Waiting for files that match {pattern}{place}.")
        self.inputs: Sequence[Input] = ()
        self.operators: tuple[str, ...] = ()
        self.warnings = list(filter(None, faults.values()))
        self.checks: Mapping[str, Check] = {}
        self.follows_changes = True
        self.work: object = self._declared, [(file.name, file.stamp) for file in self._pending]

    def save_hints(self) -> None:
        self._hints.save()

    def carry_out(self) -> Done:
        target, rows = self._target, 0
        loaded: list[LandedFile] = []
        queue = self._numbered()
        while queue:
            batch = list(_one_commit(queue))
            with ExitStack() as cleanup:
                load = Load(target, cleanup)
                if (spoiler := self._stage(load, batch)) is not None:
                    queue.remove(spoiler)
                    continue
                queue = queue[len(batch) :]
                files = [file for file, _ in batch if file.name in load.entries]
                if (done := load.commit(self._count(files))) is not None:
                    target = replace(target, snapshot=done.snapshot)
                    loaded, rows = loaded + files, rows + done.rows_added
                    self.warnings += load.warnings()
        self.save_hints()
        nothing = Decision("skip", "No new file has rows that can be loaded yet.")
        decision = Decision("incremental", self._count(loaded)) if loaded else nothing
        return Done(decision, target.snapshot, rows)

    def _check_types(self) -> None:
        target = self._target
        if target.snapshot is None or not self._source.schema:
            return
        stored = target.snapshot.metadata.schema
        for name, dtype in stored_schema(target.name, self._source.schema).items():
            if stored.get(name, dtype) != dtype and not dtype.is_nested():
                raise DeclarationError(
                    f'{target.name}: schema says that "{name}" is {dtype}, but the table holds '
                    f"{stored[name]}. {WAYS_TO_RETYPE}"
                )

    def _count(self, files: Sequence[LandedFile]) -> str:
        names = " to ".join(dict.fromkeys(file.name for file in [*files[:1], *files[-1:]]))
        again = sum(file.name in self._rewritten for file in files)
        note = f" {again:,} of them replaced a file whose earlier rows stay." if again else ""
        return f"{len(files):,} new file{'s' * (len(files) != 1)}: {names}.{note}"

    def _stage(
        self, load: Load, batch: Sequence[tuple[LandedFile, int]]
    ) -> tuple[LandedFile, int] | None:
        """Gives the file, if any, that was left out after some of its rows had been staged."""
        for file, delivery in batch:
            try:
                load.add(file, delivery)
            except LeftOutError as left_out:
                if left_out.warning not in self.warnings:
                    self.warnings.append(left_out.warning)
                if left_out.is_bad:
                    self._hints.fault(file, self._declared, left_out.warning)
                if left_out.is_staged:
                    return file, delivery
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
