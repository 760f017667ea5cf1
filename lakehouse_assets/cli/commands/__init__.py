"""One module for each `lakehouse` command."""
