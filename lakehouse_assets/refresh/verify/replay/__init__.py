"""Replaying a streaming table's input, with each write mode stated again in plain terms."""
