"""A table's transaction log, as one self-contained page."""
