"""The retry policy: a bounded number of attempts, with exponential backoff and full jitter."""

import random
import time
from collections.abc import Iterator

_FIRST_PAUSE_SECONDS, _GROWTH, _LONGEST_PAUSE_SECONDS = 0.005, 1.5, 0.5
# Not the shared generator, which a program may have seeded alike in every process.
_jitter = random.SystemRandom()


def attempts(count: int = 12) -> Iterator[bool]:
    """Yield whether each attempt is the last, and pause before each retry."""
    for number in range(count):
        if number:
            longest = min(_FIRST_PAUSE_SECONDS * _GROWTH**number, _LONGEST_PAUSE_SECONDS)
            time.sleep(_jitter.uniform(0, longest))
        yield number == count - 1
