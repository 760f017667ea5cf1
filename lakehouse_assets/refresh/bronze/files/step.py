"""Loading landed files into a bronze table, each exactly once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from lakehouse_assets.errors import BadFileError, StorageError
from lakehouse_assets.ingest.files.landing import near_miss
from lakehouse_assets.ivm.query import digests_for
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.refresh.bronze.files.load import LeftOutError, Load
from lakehouse_assets.refresh.bronze.files.mending import HalfRowsError, mend
from lakehouse_assets.refresh.bronze.files.recognition import Arrival
from lakehouse_assets.refresh.bronze.files.settling import settled
from lakehouse_assets.refresh.bronze.files.survey import Survey, Task
from lakehouse_assets.refresh.bronze.files.watch import keep_watch
from lakehouse_assets.refresh.bronze.step import BronzeStep
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.progress import Progress
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.sources import FilesCursor
from lakehouse_assets.storage import clock

NO_SKIPPED_FILES = "no_skipped_files"
_FILES_A_COMMIT = 2000
_BYTES_A_COMMIT = 2 << 30
_FILES_LISTED = 100
_FAULTS_NAMED = 20


class FilesStep(BronzeStep[FileOptions]):
    _row_address = ("_file", "_row")

    def __init__(
        self, target: Target, source: FileOptions, landing: str, options: Mapping[str, str] | None
    ) -> None:
        super().__init__(target, source, FilesCursor)
        self._landing, self._began = landing, clock.now_ms()
        self._survey = survey = Survey(target, source, landing, options)
        files, self._hints, arrivals = survey.files, survey.hints, survey.findings.arrivals
        survey.check_unambiguous()
        self._declared = digests_for(Survey).of_value(vars(self._source)) if arrivals else ""
        faults = {it.file: self._hints.fault(it.file, self._declared) for it in arrivals}
        self._pending = settled(target.name, source, [it for it in arrivals if not faults[it.file]])
        self._skipped = {file.name: fault for file, fault in faults.items() if fault}
        self._waiting = set(faults)
        self._mended: set[Task] = set()
        self._news = self._other_news()
        if self._pending or self._news:
            reason = _count(self._pending) if self._pending else self._news
            self.decision = Decision("incremental", reason)
        elif files:
            self.decision = Decision("skip", "No file is new.")
        else:
            pattern = self._source.pattern
            place = "" if is_url(pattern) or Path(pattern).is_absolute() else f" in {landing}"
            reason = f"Waiting for files that match {pattern}{place}.{near_miss(source, landing)}"
            self.decision = Decision("skip", reason)
        self.warnings = [*self._skipped.values(), *_odd_keys(target.name, survey.listing.odd)]
        self.warnings += survey.barred.warnings(target.name)
        stamps = [(it.file.name, it.file.stamp) for it in self._pending]
        self.work = self._declared, stamps, self._news

    def skipped(self) -> None:
        """Save the hints, or each sensor tick would read every touched file again."""
        try:
            self._save_hints()
        except OSError as error:
            self.warnings.append(f"{self._target.name}: its hints were not saved: {error}")

    def _save_hints(self) -> None:
        if all(file.name in self._skipped for file in self._waiting):
            listing = self._survey.listing
            keep_watch(self._hints, self._target, self._source, self._landing, listing, self._began)
        self._hints.save()

    def _checks(self) -> Mapping[str, Check]:
        if not self._source.skip_bad_files:
            return {}
        prefix, found = f"{self._target.name}: skipped ", len(self._survey.files)
        listed = tuple(
            {"file": name, "cause": fault.removeprefix(f"{prefix}{name}: ")}
            for name, fault in sorted(self._skipped.items())[:_FILES_LISTED]
        )
        check = Check(action="drop", checked=found, failed=len(self._skipped), sample=listed)
        return {NO_SKIPPED_FILES: check}

    def _load(self) -> Decision:
        survey = self._survey
        self._corrections = survey.corrections()
        loaded: list[Task] = []
        queue = survey.tasks(self._pending)
        self._first = queue[0].delivery if queue else 0
        if survey.findings.moved or not queue:
            # First, so that a mend finds the ledger as it is meant to be.
            with self._staging() as staging:
                self._commit(Load(self._source, staging, self._first, survey.beside), self._news)
        with Progress(self._target.name, len(queue), "files") as progress:
            while queue:
                progress.reach(progress.total - len(queue), self._tally.rows, announce=bool(loaded))
                try:
                    loaded += self._load_some(queue, progress)
                except HalfRowsError as half:
                    self._mend(half, queue)
        self._save_hints()
        if (removed := self._removed) or loaded:
            note = f" It deleted {removed:,} row(s) that were read half written." * bool(removed)
            return Decision("incremental", ((_count(loaded) if loaded else "") + note).strip())
        nothing = "No new file has rows that can be loaded yet."
        return Decision("skip", nothing if self._pending else self._news)

    def _other_news(self) -> str:
        """The reason for a commit with no rows, or an empty string."""
        content = self._target.standing.content
        if moved := len(self._survey.findings.moved):
            return f"{moved:,} file(s) that it has loaded were moved or copied."
        if content and self._survey.cursor.order != self._source.order:
            return "The order of its files is declared anew."
        if content and self._survey.new_markers(self._waiting):
            return "A folder is marked as complete."
        return ""

    def _load_some(self, queue: list[Task], progress: Progress) -> list[Task]:
        """Load one commit's tasks from the queue, and give those that made a delivery."""
        batch = list(_one_commit(queue))
        with self._staging() as staging:
            load = Load(self._source, staging, self._first, self._survey.beside)
            staging.events.whole_files = _whole_files(queue)
            for at, task in enumerate(batch):
                try:
                    load.add(task, progress.add_rows, is_mended=task in self._mended)
                except HalfRowsError:
                    if not at:
                        raise
                    batch = batch[:at]  # Its rows are deleted in a commit of their own.
                    break
                except BadFileError as error:
                    others = list(islice(self._faults(batch[at + 1 :]), _FAULTS_NAMED))
                    if not others:
                        raise
                    raise _together([error, *others]) from ExceptionGroup("files", [error, *others])
                except LeftOutError as left_out:
                    self._leave_out(task, left_out)
                    # Its later deliveries would build on this one.
                    queue[:] = [it for it in queue if it.file != task.file]
                    if left_out.is_staged:
                        return []
                progress.reach(progress.done + 1, progress.rows)
            queue[:] = [it for it in queue if it.delivery > batch[-1].delivery]
            made = [task for task in batch if task.delivery in load.deliveries]
            self._waiting -= {
                it.file for it in batch if it.file.name in load.entries and not it.upto
            }
            reason = _count(made) if made else "A file has grown, but by no row."
            return made if load.entries and self._commit(load, reason) else []

    def _faults(self, tasks: Sequence[Task]) -> Iterator[BadFileError]:
        """Try these too, and commit nothing, so that one failure names all the bad files."""
        left, is_over = iter(tasks), not tasks
        while not is_over:
            # A file that failed may have left rows in its staging.
            with self._staging() as staging, suppress(HalfRowsError, LeftOutError):
                load = Load(self._source, staging, self._first, self._survey.beside)
                staging.events.whole_files = _whole_files(tasks)
                try:
                    for task in left:
                        load.add(task, lambda _: None, is_mended=False)
                    is_over = True
                except BadFileError as error:
                    yield error
                except StorageError:
                    return

    def _commit(self, load: Load, reason: str) -> bool:
        survey = self._survey
        markers = survey.new_markers(self._waiting)
        seen = None if self._waiting else survey.markers_seen
        if is_committed := load.commit(reason, *self._corrections, markers, seen):
            self._corrections = [], set()
        return is_committed

    def _mend(self, half: HalfRowsError, queue: list[Task]) -> None:
        """Delete the half rows of the queue's first task, which is then tried again."""
        snapshot, removed = mend(self._target, half)
        self._target = replace(self._target, snapshot=snapshot)
        self._removed += removed
        queue[0] = half.task._replace(base=half.base)
        if not half.is_void:
            self._mended.add(queue[0])

    def _leave_out(self, task: Task, left_out: LeftOutError) -> None:
        if left_out.warning not in self.warnings:
            self.warnings.append(left_out.warning)
        if left_out.is_bad:
            self._hints.fault(task.file, self._declared, left_out.warning)
            self._skipped[task.file.name] = left_out.warning


def _whole_files(tasks: Sequence[Task]) -> set[str]:
    return {it.file.name for it in tasks if not (it.base and it.base.rows)}


def _together(faults: Sequence[BadFileError]) -> BadFileError:
    more = ["More files cannot be loaded."] * (len(faults) > _FAULTS_NAMED)
    return BadFileError("\n".join([*map(str, faults[:_FAULTS_NAMED]), *more]))


def _count(files: Sequence[Arrival | Task]) -> str:
    names = " to ".join(dict.fromkeys(it.file.name for it in [*files[:1], *files[-1:]]))
    reason = f"{len(files):,} new file{'s' * (len(files) != 1)}: {names}."
    if grown := sum(it.base is not None for it in files):
        reason += f" {grown:,} of them had been loaded in part, and add only their new rows."
    if again := sum(it.replaced is not None for it in files):
        reason += f" {again:,} of them replaced a file whose earlier rows stay."
    return reason


def _odd_keys(table: str, urls: Sequence[str]) -> Iterator[str]:
    if urls:
        more = f" and {len(urls) - 5:,} more" if urls[5:] else ""
        yield (
            f"{table}: {', '.join(map(repr, urls[:5]))}{more} cannot be loaded, since its key has "
            "an empty part, a dot as a part or a control character. Copy it to a plain key, and "
            "delete it."
        )


def _one_commit(queue: Sequence[Task]) -> Iterator[Task]:
    size, names = 0, set()
    for task in queue[:_FILES_A_COMMIT]:
        if size >= _BYTES_A_COMMIT or task.file.name in names:
            return
        size += task.file.size
        names.add(task.file.name)
        yield task
