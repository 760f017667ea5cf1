"""Landed files into rows."""
