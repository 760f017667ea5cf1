"""The one way to change a table: stage files, check for conflicts, and commit."""
