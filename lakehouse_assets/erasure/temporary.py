"""What we have left of the tables in this machine's temporary folder."""

import json
import shutil
from collections.abc import Collection
from contextlib import suppress

from lakehouse_assets.storage.scratch import own_folders, remove_abandoned


def remove_temporary_copies(locations: Collection[str]) -> None:
    """The explorer's pages that show any of these tables, and what killed processes left."""
    # A page's data is JSON with no `<`.
    spelled = [json.dumps(it).replace("<", "\\u003c").encode() for it in locations]
    for folder in own_folders("explore"):
        with suppress(FileNotFoundError):
            page = (folder / "page.html").read_bytes()
            if any(it in page for it in spelled):
                shutil.rmtree(folder)
    remove_abandoned()
