"""Comparing a branch's tables with the original's."""
