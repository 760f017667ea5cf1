"""Deleting the data files and log entries that no version and no consumer needs."""
