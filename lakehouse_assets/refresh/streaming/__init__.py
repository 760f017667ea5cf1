"""Refreshing a streaming table: new input rows go through its function and its write mode."""
