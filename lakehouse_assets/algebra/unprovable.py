"""The reason why a change cannot be worked out."""


class Unprovable(Exception):  # noqa: N818
    """Its text names the operation and, where there is one, the way to make it provable."""
