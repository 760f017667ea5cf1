"""Applying a table's expectations to its new rows, and publishing the quarantine."""
