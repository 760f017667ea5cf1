"""Bringing tables up to date: decide, then carry out."""
