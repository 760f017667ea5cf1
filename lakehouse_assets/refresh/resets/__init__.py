"""Refusing a reset that would lose rows for good, unless it is forced."""
