"""Deciding what a table needs, and carrying that out."""
