"""Bringing tables up to date.

Each table's step is decided from pinned snapshots, then carried out in one commit.
"""
