"""When a view's self-check is due: the comparison of our reading of its plan with Polars."""

from collections.abc import Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.release import VERSION
from lakehouse_assets.state.kinds import SelfCheck

_FILES_SAMPLED = 4


def self_check_for(
    fingerprint: str, inputs: Sequence[Snapshot], stored: SelfCheck | None
) -> SelfCheck:
    """What is stored once the self-check has passed for this function and these inputs.

    It is due again when an empty input gets rows to sample, but not when a sampled one is emptied.
    """
    schemas = [list(each.metadata.schema.items()) for each in inputs]
    plan = digest_of([fingerprint, pl.__version__, VERSION])
    if stored and stored == SelfCheck(plan=plan, inputs=digest_of([(it, True) for it in schemas])):
        return stored
    shapes = [(schema, bool(it.files)) for schema, it in zip(schemas, inputs, strict=True)]
    return SelfCheck(plan=plan, inputs=digest_of(shapes))


def known_result(wanted: SelfCheck, stored: SelfCheck | None) -> SelfCheck | None:
    """None if the check is due. A misreading stands even where another sample might not show it."""
    if stored and stored.misread and stored.plan == wanted.plan:
        return replace(wanted, misread=stored.misread)
    return wanted if stored == wanted else None


def few_files(snapshot: Snapshot) -> pl.LazyFrame:
    """A scan of a few files from all over the table, to sample from."""
    files = snapshot.files
    return reader(snapshot).scan(files[:: -max(len(files) // _FILES_SAMPLED, 1)])
