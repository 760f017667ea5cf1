"""Digests of the user's Python code and of all that it depends on."""
