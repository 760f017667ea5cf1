"""Sorted copies of what an operator needs of its input, which spare it a search of that input."""
