"""Ordering a bronze input's files, as increments or as snapshots."""
