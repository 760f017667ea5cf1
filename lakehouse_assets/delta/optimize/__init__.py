"""Compaction, Z-order and clustering: new files for the same rows."""
