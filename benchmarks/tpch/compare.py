"""Each TPC-H view's incremental refresh beside its rebuild: time, and bytes read."""

import argparse
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import lakehouse_assets as lh
from benchmarks import harness
from benchmarks.tpch import lake as tpch
from lakehouse_assets.delta.index.pages import PagedColumn
from lakehouse_assets.ivm.polars_plan.format.codec import PLACEHOLDER


def build(folder, scale, share):
    lake = lh.Lakehouse(folder)
    tpch.create(lake, scale)
    lake.refresh(tpch.VIEWS)
    tpch.change_orders(lake, share)


def refresh_each(folder, strategy):
    # When it is made to read this way, Polars wants even a placeholder's file to exist.
    os.chdir(folder)
    for number in range(len(tpch.TABLES)):
        Path(f"{PLACEHOLDER}{number}").mkdir()
        Path(f"{PLACEHOLDER}{number}/none.parquet").write_text("none")
    lake, results = lh.Lakehouse(folder), []
    for view in tpch.VIEWS:
        with _counting_pages() as mapped:
            before = _bytes_read()
            report = lake.refresh(view, strategy=strategy)[view.name]
            results.append((report, _bytes_read() - before + sum(mapped)))
    lake.verify(tpch.VIEWS)
    return results


@contextmanager
def _counting_pages():
    """A lookup takes its pages from a mapped file, which the kernel does not count as reading."""
    sizes, spliced = [], PagedColumn._spliced

    def counted(column, chosen):
        sizes.append(len(content := spliced(column, chosen)))
        return content

    with patch.object(PagedColumn, "_spliced", counted):
        yield sizes


def _bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--share", type=float, default=0.001)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "lake")
        harness.in_fresh_process(build, folder, options.scale, options.share)
        # Polars then reads files instead of mapping them, so the kernel counts the bytes.
        os.environ["POLARS_FORCE_ASYNC"] = "1"
        runs = [
            harness.in_fresh_process(refresh_each, harness.fresh_copy(folder), strategy)
            for strategy in ("incremental", "rebuild")
        ]
    lines = []
    for view, (report, read), (rebuilt, reread) in zip(tpch.VIEWS, *runs, strict=True):
        assert report.mode in ("incremental", "skip"), report.reason
        if report.mode == "incremental":
            lines.append(
                [
                    view.name.removeprefix("gold."),
                    *(f"{count / 1e6:.1f}" for count in (read, reread)),
                    *(f"{each.seconds:.2f}" for each in (report, rebuilt)),
                    f"{rebuilt.seconds / report.seconds:.1f}",
                ]
            )
    header = ["Query", "MB read", "Rebuild's MB", "Seconds", "Rebuild's seconds", "Times as fast"]
    harness.print_table(header, lines)
    print(f"The least is {min(float(line[-1]) for line in lines)} times as fast. The target is 1.")


if __name__ == "__main__":
    main()
