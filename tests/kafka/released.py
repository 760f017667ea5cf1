"""Tables as the first release left them."""

from contextlib import contextmanager

import pytest

from lakehouse_assets.refresh.bronze.staging import Staging
from lakehouse_assets.refresh.streaming.inputs.set_aside import SetAside

_LATER_KEYS = ("last", "caught_up_at", "stale_keys")


@contextmanager
def as_first_released():
    """Its cursors had only offsets, and silver got every message."""
    commit = Staging.commit

    def without_later_keys(self, content, *rest, **options):
        kept = {key: value for key, value in content.items() if key not in _LATER_KEYS}
        return commit(self, kept, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Staging, "commit", without_later_keys)
        patch.setattr(SetAside, "of", lambda *_: SetAside())
        yield
