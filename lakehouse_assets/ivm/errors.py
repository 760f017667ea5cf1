"""The errors that make a refresh fall back from incremental to a rebuild."""


class Unprovable(Exception):  # noqa: N818
    """A change cannot be derived safely. The message names the operation, and any fix."""


class Unreadable(Unprovable):
    """The plan's format is unknown to us, or we misread it. The function is not at fault."""
