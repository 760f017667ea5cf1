"""The reason why a change cannot be worked out."""


class Unprovable(Exception):  # noqa: N818
    """Its text names the operation and, where there is one, the way to make it provable."""


class Unreadable(Unprovable):
    """The fault is ours: this Polars writes a plan in a form that we do not know, or misread."""
