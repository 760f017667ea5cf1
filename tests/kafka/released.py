"""Tables as the first release left them."""

from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from lakehouse_assets.refresh.bronze.staging import Staging
from lakehouse_assets.refresh.streaming.inputs.set_aside import SetAside


@contextmanager
def as_first_released():
    """Its cursors had only offsets, and silver got every message."""
    commit = Staging.commit

    def without_later_keys(self, cursor, *rest, **options):
        kept = replace(cursor, last_messages={}, caught_up_at=None, stale_keys=())
        return commit(self, kept, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Staging, "commit", without_later_keys)
        patch.setattr(SetAside, "of", lambda *_: SetAside())
        yield
