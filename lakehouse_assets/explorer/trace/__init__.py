"""Follows one key: through its table's versions, back to landed files, and on to consumers."""
