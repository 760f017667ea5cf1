"""The pending work of a source that cannot look ahead, and so is due once in each round of time."""

_START = "round "


def round_at(now_ms: int, seconds: float) -> str:
    return f"{_START}{now_ms / 1000 // seconds:.0f}"


def is_round(work: str | None) -> bool:
    """Such work is still pending after a run that did it."""
    return work is not None and work.startswith(_START)
