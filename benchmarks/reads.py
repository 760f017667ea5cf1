"""Counting the bytes that a refresh, or any other work of this process, reads."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from lakehouse_assets.delta.index.pages import PagedColumn
from lakehouse_assets.ivm.polars_plan.format.codec import PLACEHOLDER

_MOST_INPUTS = 32


@contextmanager
def unmapped():
    """In processes started meanwhile, Polars reads files and maps none, which is slower."""
    with patch.dict(os.environ, POLARS_FORCE_ASYNC="1"):
        yield


def with_placeholders(folder):
    """When it reads that way, Polars wants even a placeholder's file to exist."""
    os.chdir(folder)
    for number in range(_MOST_INPUTS):
        Path(f"{PLACEHOLDER}{number}").mkdir()
        Path(f"{PLACEHOLDER}{number}/none.parquet").write_text("none")


def counted(work, *arguments, **options):
    """The work's result, and the bytes that the kernel counts, with those of a lookup's pages."""
    pages, spliced = [], PagedColumn._spliced

    def noted(column, chosen):
        pages.append(len(content := spliced(column, chosen)))
        return content

    with patch.object(PagedColumn, "_spliced", noted):
        before = _bytes_read()
        result = work(*arguments, **options)
        return result, _bytes_read() - before + sum(pages)


def _bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])
