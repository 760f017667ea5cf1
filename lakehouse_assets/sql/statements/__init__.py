"""The table of all statements, and those that define, describe and maintain tables."""
