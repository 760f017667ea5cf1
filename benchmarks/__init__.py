"""Ours beside its peers, in one run. Run a module with `python -m benchmarks.<name>`."""
