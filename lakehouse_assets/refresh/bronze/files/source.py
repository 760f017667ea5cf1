"""`lh.Files`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from lakehouse_assets.ingest.files.landing import find_files, signature
from lakehouse_assets.ingest.files.read import read_file
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.model.sources.source import Originals
from lakehouse_assets.refresh.bronze.files.step import NO_SKIPPED_FILES, FilesStep
from lakehouse_assets.refresh.bronze.files.watch import glance
from lakehouse_assets.refresh.steps.target import Target

_ASSET_KINDS = {
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("json", "jsonl", "ndjson", "debezium"), "json"),
    "xlsx": "excel",
    "parquet": "parquet",
}


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Files(FileOptions):
    """The files that match a glob, each loaded once.

    `pattern` lies under the landing folder, or is an absolute path or an object-store URL.
    `schema` types some columns; the others stay as received. The options from `separator` on
    settle what a file leaves ambiguous, and the error that needs one names it.
    """

    noun = "files"
    types_values_alone = False
    has_delivery_log = is_searchable = True

    @property
    def address(self) -> tuple[str, str]:
        return "pattern", self.pattern

    @property
    def asset_kind(self) -> str:
        ending = PurePosixPath(self.pattern.lower().removesuffix(".gz")).suffix[1:]
        return _ASSET_KINDS.get(self.format or ending, "file")

    @property
    def checks(self) -> Mapping[str, str]:
        own = {NO_SKIPPED_FILES: "No landed file is left out because it cannot be read."}
        return {**super().checks, **(own if self.skip_bad_files else {})}

    def step(self, target: Target, landing: str, options: Mapping[str, str] | None) -> FilesStep:
        return FilesStep(target, self, landing, options)

    def glance(self, target: Target, landing: str, options: Mapping[str, str] | None) -> str | None:
        return glance(target, self, landing, options)

    def signature(self, landing: str) -> int | None:
        return signature(self, landing)

    def originals(self, landing: str, options: Mapping[str, str] | None) -> Originals:
        files = find_files(self, landing, options)
        return {it.name: partial(read_file, self, it) for it in files}
