"""The source's size thresholds, with values at which a table of a few rows crosses them.

The fault harness and the random-plan test run under `forced()`, and so take the paths of large
tables: spills, slices and indexes.
"""

import importlib
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import lakehouse_assets.lakehouse  # noqa: F401  It loads the modules that import a threshold.

# By path within the package, in alphabetical order.
LIMITS = {
    "delta.index.indexed_file._MANY_PAGES": 8,
    "delta.index.pages._BYTES_AT_ONCE": 200,
    "delta.operations.keyed_state._BYTES_HELD": 200,
    "delta.operations.sorted_runs._FEWEST_PAGES": 2,
    "delta.operations.sorted_runs._PAGE_ROWS": 2,
    "delta.operations.state_parts._PAGE_ROWS": 2,
    "delta.operations.state_parts._ROWS_WORTH_INDEXING": 3,
    "delta.optimize.auto_compaction._FEWEST_FILES": 3,
    "delta.scan.footprints._BYTES_WORTH_A_FOOTER": 0,
    "delta.scan.handover._MOST_BYTES": 1000,
    "delta.scan.index_search._FEW_ROWS": 4,
    "delta.scan.index_search._KEYS_WORTH_THREADS": 2,
    "delta.scan.index_search._MOST_SHARE": 1,
    "delta.scan.row_groups._BYTES_WORTH_SKIPPING": 0,
    "delta.scan.scanning._BYTES_AT_ONCE": 8000,
    "delta.scan.small_files._FEWEST_TOGETHER": 2,
    "delta.scan.small_files._SMALL_ROWS": 10,
    "delta.scan.small_files._VALUES_TOGETHER": 100,
    "delta.transaction.encoding._PAGE_ROWS": 2,
    "delta.transaction.encoding._ROWS_WORTH_INDEXING": 3,
    "delta.transaction.pending_deletes._BYTES_WORTH_STREAMING": 0,
    "delta.transaction.pending_deletes._ROWS_WORTH_REWRITING": 4,
    "delta.transaction.rebasing._ROWS_WORTH_SEARCHING": 2,
    "delta.transaction.staging._MOST_BYTES_UNDER_WAY": 1,
    "delta.transaction.writing._REWRITTEN_FILE_BYTES": 2500,
    "explorer.trace.feed._FIRST_ROWS": 2,
    "explorer.trace.feed._VALUES_HELD": 0,
    "ingest.files.disk._ENTRIES_AT_ONCE": 2,
    "ingest.formats.json.reader._WORTH_A_PATTERN": 1,
    "ingest.postgres.pgoutput._CHUNK_BYTES": 200,
    "ingest.postgres.session._BLOCK_BYTES": 64,
    "ingest.schema.nested._VALUES_WORTH_CUTTING": 1,
    "ivm.algebra.multisets._MOST_ROWS_PAIRED": 20,
    "ivm.algebra.small_frames._FEW_VALUES": 20,
    "ivm.arrangements.ranking._BLOCK_VALUES": 1,
    "ivm.arrangements.reserve._SPARE_ROWS": 1,
    "ivm.change_rules.lookups._MOST_BYTES": 4000,
    "ivm.streaming.pieces._FIRST_ROWS": 16,
    "memory.budget.FILE_BYTES": 4000,
    "memory.budget.REARRANGED_BYTES": 6000,
    "memory.budget.SLICE_BYTES": 3000,
    "refresh.bronze.database.comparison._DIGESTS_IN_A_QUERY": 1,
    "refresh.bronze.database.comparison._DIGESTS_IN_A_SCAN": 3,
    "refresh.bronze.database.digests._PART_ROWS": 4,
    "refresh.bronze.database.digests._SPARE_PARTS": 2,
    "refresh.bronze.database.ranges.RANGE_ROWS": 3,
    "refresh.bronze.files.survey._MANY_TOUCHED": 1,
    "refresh.bronze.postgres.loading._MESSAGES_A_COMMIT": 5,
    "refresh.streaming.inputs.lookups._BYTES_WORTH_SEARCHING": 0,
    "refresh.streaming.inputs.new_rows._FEW_VALUES": 0,
    "refresh.view.arrangements._FEWEST_ROWS": 4,
    "refresh.view.increment._BYTES_SOONER_SCANNED": 0,
}


@contextmanager
def forced():
    """Holds in this process only: a child enters it again. A path that is gone raises."""
    with ExitStack() as stack:
        for path, tiny in LIMITS.items():
            home, _, name = f"lakehouse_assets.{path}".rpartition(".")
            for module in _holders(importlib.import_module(home), name):
                stack.enter_context(patch.object(module, name, tiny))
        yield


def _holders(home, name):
    """`from home import NAME` makes a copy, and only a public name is imported."""
    value = getattr(home, name)
    if name.startswith("_"):
        return [home]
    ours = [it for key, it in list(sys.modules.items()) if key.startswith("lakehouse_assets.")]
    return [module for module in ours if vars(module).get(name) is value]
